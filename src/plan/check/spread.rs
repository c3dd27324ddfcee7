//! Keeps every zone that a channel's reads can lose one that they can lose, while replicas change
//! zones. Reads can lose a zone if some complete route has no node in it.
//!
//! The last route that avoids a zone neither enters it nor ends, until another replica has left that
//! zone. It does not wait for what cannot happen: if no replica is to stay out of the zone, or if two
//! replicas each have to enter the other's.

use std::collections::BTreeMap;

use super::item_set::{Entry, ItemSet, Requirement, Wait};
use crate::model::{Kind, ReplicaId};
use crate::plan::balance::Mobility;
use crate::plan::rules;
use crate::plan::view::{ClusterView, ZoneId, ZoneSet};
use crate::state::placement::{Collection, NodeSet, Reason, Replica};

pub(super) struct Spread<'a> {
    view: &'a ClusterView,
    collection: &'a Collection,
    replicas: Vec<ReplicaZones<'a>>,
    /// For each channel that has been asked about, a footprint for each of `replicas`.
    channels: BTreeMap<u32, Vec<Footprint>>,
}

struct ReplicaZones<'a> {
    replica: &'a Replica,
    rw: NodeSet,
    /// The zones of its rw nodes, which its items may enter at any time.
    open: ZoneSet,
    /// Where the solver would send its readers, and its segments, now.
    for_readers: ZoneSet,
    for_segments: ZoneSet,
}

/// Where one replica has the items of one channel.
#[derive(Default)]
struct Footprint {
    complete: bool,
    /// The zones that serve or load an item.
    used: ZoneSet,
    /// The zones in which an item is to stay.
    kept: ZoneSet,
    /// The items that have yet to start leaving an ro node: their kind and zone, and whether more
    /// than the zone limits where they can go.
    leaving: Vec<(Kind, ZoneId, bool)>,
    /// The open zones that no other route is sure to avoid, and one is meant to.
    exposed: ZoneSet,
}

impl<'a> Spread<'a> {
    /// `None` if no replica is changing zones. Then no route has to wait.
    pub(super) fn of(view: &'a ClusterView, collection: &'a Collection) -> Option<Self> {
        let (zones, all) = (view.zones(), &collection.replicas);
        let is_emptying = |r: &Replica| !r.ro.is_empty() || !r.ro_streaming.is_empty();
        if !zones.are_several() || all.len() < 2 || !all.values().any(|r| is_emptying(r)) {
            return None;
        }
        let replicas = all.values().map(|replica| {
            let rw = replica.rw.union(&replica.rw_streaming);
            let nodes = |kind| rules::candidates(view, collection, kind, Some(replica)).preferred;
            let readers = nodes(Kind::Reader);
            let streaming = readers.intersection(&replica.rw_streaming);
            ReplicaZones {
                replica,
                open: zones.zones_of(&rw),
                for_readers: zones.zones_of(if streaming.is_empty() {
                    &readers
                } else {
                    &streaming
                }),
                for_segments: zones.zones_of(&nodes(Kind::Segment)),
                rw,
            }
        });
        Some(Self {
            view,
            collection,
            replicas: replicas.collect(),
            channels: BTreeMap::new(),
        })
    }

    /// Keeps the set's items out of the zones that they may not enter yet.
    pub(super) fn restrict(&mut self, set: &mut ItemSet) {
        let Some(r) = set.replica.and_then(|id| self.position(id)) else {
            return;
        };
        for entry in &mut set.entries {
            let channel = entry.item.channel();
            self.survey(channel);
            if let Some(needs) = self.requirement(r, &self.channels[&channel], &set.nodes, entry) {
                entry.needs = needs;
            }
        }
    }

    /// Whether a retiring replica's route is the last to avoid a zone that another is meant to avoid.
    pub(super) fn is_still_needed(&mut self, id: ReplicaId, channel: u32) -> bool {
        self.survey(channel);
        let (Some(r), footprints) = (self.position(id), &self.channels[&channel]) else {
            return false;
        };
        let mut avoided = self
            .view
            .zones()
            .ids()
            .filter(|zone| !footprints[r].used.contains(zone));
        footprints[r].complete
            && avoided.any(|zone| {
                let mut successors = self.successors(r, zone).peekable();
                successors.peek().is_some()
                    && !successors.any(|other| self.avoids(other, footprints, zone))
            })
    }

    /// Whether a replica's route avoids a zone that all the other complete routes use.
    pub(super) fn avoids_a_zone_alone(&mut self, id: ReplicaId, channel: u32) -> bool {
        self.survey(channel);
        let (Some(r), footprints) = (self.position(id), &self.channels[&channel]) else {
            return false;
        };
        self.view.zones().ids().any(|zone| {
            let avoids = |other: &usize| {
                footprints[*other].complete && !footprints[*other].used.contains(&zone)
            };
            (0..footprints.len()).filter(avoids).eq([r])
        })
    }

    fn position(&self, id: ReplicaId) -> Option<usize> {
        self.replicas
            .iter()
            .position(|zones| zones.replica.id == id)
    }

    /// The other replicas that have no rw node in the zone, and so will come to avoid it.
    fn successors(&self, r: usize, zone: ZoneId) -> impl Iterator<Item = usize> {
        (0..self.replicas.len()).filter(move |&other| {
            let open = &self.replicas[other].open;
            other != r && !open.is_empty() && !open.contains(&zone)
        })
    }

    /// Whether the replica has a complete route that avoids the zone, and cannot enter it.
    fn avoids(&self, r: usize, footprints: &[Footprint], zone: ZoneId) -> bool {
        footprints[r].complete
            && !footprints[r].used.contains(&zone)
            && !self.replicas[r].open.contains(&zone)
    }

    fn survey(&mut self, channel: u32) {
        if self.channels.contains_key(&channel) {
            return;
        }
        let mut footprints =
            Vec::from_iter(self.replicas.iter().map(|r| self.footprint(r, channel)));
        // With one complete route, the loss of a node is what matters, and nothing waits.
        if footprints
            .iter()
            .filter(|footprint| footprint.complete)
            .count()
            > 1
        {
            for r in 0..footprints.len() {
                let is_exposed = |&&zone: &&ZoneId| {
                    footprints[r].complete
                        && self.successors(r, zone).next().is_some()
                        && !(0..footprints.len()).any(|other| self.avoids(other, &footprints, zone))
                };
                let exposed = self.replicas[r]
                    .open
                    .iter()
                    .filter(is_exposed)
                    .copied()
                    .collect();
                footprints[r].exposed = exposed;
            }
        }
        self.channels.insert(channel, footprints);
    }

    fn footprint(&self, of: &ReplicaZones, channel: u32) -> Footprint {
        let (zones, id) = (self.view.zones(), of.replica.id);
        let route = self
            .view
            .placement()
            .live_route(self.collection, id, channel);
        let mut footprint = Footprint {
            complete: route.is_some(),
            ..Footprint::default()
        };
        let limited = of.rw.intersection_len(zones.limited()) > 0;
        for (item, slot) in self.collection.channel_slots(id, channel) {
            let copies = slot.serving().into_iter().chain(slot.incoming());
            footprint
                .used
                .extend(copies.filter_map(|copy| zones.zone_of(copy.node)));
            if let Some(target) = slot.target()
                && let Some(zone) = zones.zone_of(target.node)
            {
                if of.rw.contains(target.node) {
                    footprint.kept.insert(zone);
                } else {
                    let constrained = limited || slot.failure.is_some();
                    footprint.leaving.push((item.kind(), zone, constrained));
                }
            }
        }
        footprint.leaving.sort_unstable();
        footprint.leaving.dedup();
        footprint
    }

    /// Whether the replica has to move an item of the channel, and may itself have to wait for that.
    fn is_blocked(&self, r: usize, footprint: &Footprint) -> bool {
        let barred =
            |zone: &ZoneId| footprint.exposed.contains(zone) && !footprint.kept.contains(zone);
        footprint.leaving.iter().any(|&(kind, own, constrained)| {
            let zones = match kind {
                Kind::Segment => &self.replicas[r].for_segments,
                Kind::Owner | Kind::Reader => &self.replicas[r].for_readers,
            };
            let others = zones.iter().filter(|&&zone| zone != own);
            match others.filter(|zone| barred(zone)).count() {
                count if count == zones.len() => true,
                count => count > 0 && constrained,
            }
        })
    }

    /// What replaces the entry's requirement, if anything does. `nodes` are the solver's choice.
    fn requirement(
        &self,
        r: usize,
        footprints: &[Footprint],
        nodes: &NodeSet,
        entry: &Entry,
    ) -> Option<Requirement> {
        let (zones, footprint) = (self.view.zones(), &footprints[r]);
        if footprint.exposed.is_empty() {
            return None;
        }
        let (reason, preferred, excluded, wanted) = match &entry.needs {
            // Balancing could take the last item out of a zone that another is let into.
            Requirement::Stay(_)
            | Requirement::AnyNode {
                reason: Reason::Balance,
                ..
            } => return Some(Requirement::Stay(Mobility::Fixed)),
            Requirement::AnyNode {
                reason,
                preferred,
                excluded,
            } => {
                let excluded = NodeSet::from_iter(excluded.iter().copied());
                let wanted = nodes.difference(&excluded);
                (*reason, *preferred, excluded, wanted)
            }
            &Requirement::Node(node, reason) => {
                (reason, None, NodeSet::default(), NodeSet::from_iter([node]))
            }
            _ => return None,
        };
        let own = entry.target.and_then(|node| zones.zone_of(node));
        let barred = footprint.exposed.difference(&footprint.kept).copied();
        let barred: ZoneSet = barred.filter(|&zone| Some(zone) != own).collect();
        let barred_nodes = zones.nodes_of(&barred);
        if wanted.intersection_len(&barred_nodes) == 0 {
            return None;
        }
        // An item that has to leave its node takes any that is safe, rather than wait for the best.
        let must_leave = entry
            .target
            .is_some_and(|node| !self.replicas[r].rw.contains(node));
        let choice = if must_leave { nodes } else { &wanted };
        let safe = choice.difference(&excluded).difference(&barred_nodes);
        let has_room =
            |node| entry.planned() == Some(node) || rules::room(self.view, node) >= entry.rows;
        if safe.iter().any(has_room) {
            return Some(Requirement::AnyNode {
                reason: if must_leave { Reason::Drain } else { reason },
                preferred: preferred.filter(|&node| safe.contains(node)),
                excluded: nodes.difference(&safe).iter().collect(),
            });
        }
        let needed = zones.zones_of(&wanted.intersection(&barred_nodes));
        let mut successors = needed.iter().flat_map(|&zone| self.successors(r, zone));
        let awaited =
            successors.find(|&other| !must_leave || !self.is_blocked(other, &footprints[other]))?;
        Some(Requirement::Wait(Wait::Spread(
            self.replicas[awaited].replica.id,
        )))
    }
}
