//! Plans one collection's standbys: which stay, where the missing ones go, and which are released.

mod even;

use std::cmp::Reverse;

use super::backoff::StandbyBackoff;
use super::tally::{PlannedStandby, Tally, marginal_cost};
use crate::model::Kind;
use crate::plan::rules::{self, Candidates};
use crate::plan::view::{ClusterView, StandbyStatus, StandbyWait, ZoneId};
use crate::state::placement::{
    Assignment, Collection, Item, NodeId, NodeSet, Phase, Reason, Slot, Step,
};

/// Which standbys may move to even out the nodes' counts. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Moves {
    /// Those that have not been started, which costs nothing.
    Pending,
    /// Those on nodes above their band.
    Excess,
    Any,
}

/// What all checks share.
pub(super) struct Context<'a> {
    pub view: &'a ClusterView,
    pub backoff: &'a StandbyBackoff,
    /// The nodes whose workers do not know standbys.
    pub release_1: &'a NodeSet,
}

#[derive(Default)]
pub(super) struct Outcome {
    /// In the order of their channels.
    pub plan: Vec<PlannedStandby>,
    /// Those of `plan` that can be started now.
    pub ready: Vec<PlannedStandby>,
    pub releases: Vec<Step>,
    pub status: StandbyStatus,
    /// Whether it planned to move a standby that had been started.
    pub moved: bool,
}

/// One channel that has an owner, or is about to.
struct Channel<'a> {
    number: u32,
    slot: &'a Slot,
    owner: NodeId,
    standbys: Vec<PlannedStandby>,
    /// Started standbys that are not in the plan, with the reason, the most useful first.
    surplus: Vec<(&'a Assignment, Reason)>,
    /// The nodes that have failed it recently, the latest last.
    failed: &'a [NodeId],
}

pub(super) struct Check<'a> {
    cx: &'a Context<'a>,
    tally: &'a mut Tally,
    collection: &'a Collection,
    wanted: usize,
    candidates: Candidates,
    /// The nodes that may be given a standby, and those of them that are not in back-off.
    eligible: NodeSet,
    preferred: NodeSet,
    has_several_zones: bool,
}

impl<'a> Check<'a> {
    pub fn new(cx: &'a Context<'a>, tally: &'a mut Tally, collection: &'a Collection) -> Self {
        let candidates = rules::candidates(cx.view, collection, Kind::Owner, None);
        let failing = cx.backoff.failing_nodes(cx.view.now()).collect();
        let has_several_zones = cx.view.zones().zones_of(&candidates.allowed).len() > 1;
        Self {
            wanted: collection.info.properties.standbys(),
            eligible: candidates.eligible.difference(cx.release_1),
            preferred: candidates
                .preferred
                .difference(cx.release_1)
                .difference(&failing),
            has_several_zones,
            candidates,
            cx,
            tally,
            collection,
        }
    }

    /// Replaces `before`, the collection's last plan, in the tally.
    pub fn run(mut self, before: &[PlannedStandby], vacant: &'a Slot, moves: Moves) -> Outcome {
        let mut channels = Vec::new();
        let mut outcome = Outcome::default();
        let collection = self.collection;
        let has_owner = |channel| collection.places(Item::Owner { channel });
        let (kept, retired): (Vec<PlannedStandby>, Vec<PlannedStandby>) =
            before.iter().copied().partition(|s| has_owner(s.channel));
        retired
            .iter()
            .for_each(|standby| self.tally.remove(standby));
        let mut rest = &kept[..];
        for number in collection
            .routed_channels()
            .filter(|&channel| has_owner(channel))
        {
            let count = rest.iter().take_while(|s| s.channel == number).count();
            let earlier = rest.split_off(..count).unwrap_or_default();
            earlier
                .iter()
                .for_each(|standby| self.tally.remove(standby));
            let item = Item::Owner { channel: number };
            let slot = self.collection.slots.get(&item).unwrap_or(vacant);
            match self.owner(item, slot) {
                Some(owner) => channels.push(self.keep(number, slot, owner, earlier)),
                None => outcome
                    .releases
                    .extend(self.release_ownerless(number, slot)),
            }
        }
        // One node's channels in a row, so that their standbys go round the other nodes.
        channels.sort_by_key(|channel| channel.owner);
        channels.iter_mut().for_each(|channel| self.fill(channel));
        self.balance(&mut channels, Moves::Pending);
        // Owners that move take their standbys' places, which changes the counts.
        if moves > Moves::Pending && channels.iter().all(|c| c.slot.incoming().is_none()) {
            outcome.moved = self.balance(&mut channels, moves);
        }
        channels.sort_by_key(|channel| channel.number);
        channels
            .iter()
            .for_each(|channel| self.finish(channel, &mut outcome));
        outcome
    }

    /// While an owner is away from a node that is restarting, its standbys are planned as if it were back.
    fn owner(&self, item: Item, slot: &Slot) -> Option<NodeId> {
        let pending = || Some(self.cx.view.moves().get(self.collection.id(), item)?.node);
        let home = slot
            .home
            .map(|home| home.node)
            .filter(|&home| self.is_back_or_reserved(home));
        home.or(slot.target().map(|target| target.node))
            .or_else(pending)
    }

    fn is_back_or_reserved(&self, node: NodeId) -> bool {
        self.candidates.accepting.contains(node) || self.is_away(node)
    }

    fn is_away(&self, node: NodeId) -> bool {
        let view = self.cx.view;
        view.placement().is_away(node)
            && view
                .nodes()
                .get(node)
                .is_some_and(|node| !node.drained && !node.cordoned)
    }

    /// The standbys that a restart has displaced, and that go back to their nodes or wait to.
    fn returning(&self, channel: &Channel) -> Vec<PlannedStandby> {
        let (slot, meta) = (channel.slot, &self.cx.view.placement().meta);
        let homes = slot.standby_homes().iter().copied();
        let homes = homes.filter(|&node| {
            (slot.home.is_some() || meta.expects_back(node)) && self.admits(channel, node)
        });
        let leaving = slot
            .standbys()
            .map(|standby| standby.node)
            .filter(|&node| self.is_away(node) && node != channel.owner);
        let nodes = homes.chain(leaving).filter(|&node| {
            self.is_back_or_reserved(node)
                && !self.cx.release_1.contains(node)
                && !channel.failed.contains(&node)
        });
        let planned = |node| PlannedStandby {
            channel: channel.number,
            owner: channel.owner,
            node,
            pending: Some(Reason::Return),
        };
        nodes.map(planned).collect()
    }

    /// A channel without an owner keeps the standbys that could still become one.
    fn release_ownerless(&self, channel: u32, slot: &Slot) -> Vec<Step> {
        let standbys = slot.standbys().filter_map(|&Assignment { node, .. }| {
            let reason = match self.candidates.allowed.contains(node) {
                true => (self.wanted == 0).then_some(Reason::Unwanted)?,
                false => Reason::Drain,
            };
            Some(Step::DropStandby {
                channel,
                node,
                reason,
            })
        });
        standbys.collect()
    }

    fn zone(&self, node: NodeId) -> Option<ZoneId> {
        self.cx.view.zones().zone_of(node)
    }

    fn breaks_zone_rule(&self, owner: NodeId, node: NodeId) -> bool {
        self.has_several_zones && self.zone(node) == self.zone(owner)
    }

    /// Why a standby has to be replaced, if it does.
    fn unfit(&self, owner: NodeId, standby: &Assignment) -> Option<Reason> {
        if !self.candidates.allowed.contains(standby.node) {
            Some(Reason::Drain)
        } else if self.breaks_zone_rule(owner, standby.node) {
            Some(Reason::OwnersZone)
        } else if standby.phase == Phase::FarBehind {
            Some(Reason::Lagging)
        } else {
            (!self.candidates.accepting.contains(standby.node)).then_some(Reason::Cordoned)
        }
    }

    /// Keeps what still suits of the channel's standbys, and of those that were planned `earlier`.
    fn keep(
        &mut self,
        number: u32,
        slot: &'a Slot,
        owner: NodeId,
        earlier: &[PlannedStandby],
    ) -> Channel<'a> {
        let (id, view) = (self.collection.id(), self.cx.view);
        let recent = |_: &_| self.cx.backoff.failed_recently(id, number, view.now());
        let failure = slot.standby_failure().filter(recent);
        let mut channel = Channel {
            number,
            slot,
            owner,
            standbys: Vec::new(),
            surplus: Vec::new(),
            failed: failure
                .map(|failure| failure.nodes.as_slice())
                .unwrap_or_default(),
        };
        let mut fit = Vec::new();
        for standby in slot.standbys() {
            match self.unfit(owner, standby) {
                Some(reason) => channel.surplus.push((standby, reason)),
                None => fit.push(standby),
            }
        }
        let was_planned = |a: &Assignment| earlier.iter().any(|standby| standby.node == a.node);
        // A new leader has no earlier plan. The newest standby is then the one that replaces another.
        let returning = self.returning(&channel);
        fit.sort_by_key(|a| {
            // One that stood in during a restart is the newest too, and makes way.
            let stood_in = (!returning.is_empty()).then_some(a.id);
            let load = was_planned(a).then(|| self.cost_of_one_more(a.node));
            (
                !was_planned(a),
                stood_in,
                a.phase == Phase::Behind,
                load,
                Reverse(a.id),
            )
        });
        let (planned, unplanned) = fit.split_at(fit.partition_point(|a| was_planned(a)));
        let pending = earlier.iter().filter(|standby| {
            let node = standby.node;
            (standby.pending).is_some_and(|reason| reason != Reason::Balance || self.may_balance())
                && standby.owner == owner
                && returning.iter().all(|other| other.node != node)
                && self.preferred.contains(node)
                && !channel.failed.contains(&node)
                && self.admits(&channel, node)
        });
        let started = |a: &&Assignment| PlannedStandby {
            channel: number,
            owner,
            node: a.node,
            pending: None,
        };
        let all = returning
            .iter()
            .copied()
            .chain(planned.iter().map(started))
            .chain(pending.copied());
        let kept: Vec<_> = all
            .chain(unplanned.iter().map(started))
            .take(self.wanted)
            .collect();
        let reason = if earlier.len() > self.wanted {
            Reason::Unwanted
        } else {
            Reason::Balance
        };
        let others = fit
            .iter()
            .filter(|a| kept.iter().all(|standby| standby.node != a.node));
        channel.surplus.splice(..0, others.map(|&a| (a, reason)));
        kept.iter().for_each(|standby| self.tally.add(standby));
        channel.standbys = kept;
        channel
    }

    fn may_balance(&self) -> bool {
        self.cx.view.balancing_is_on()
    }

    fn cost_of_one_more(&self, node: NodeId) -> u64 {
        marginal_cost(
            self.tally.total(node) + 1,
            self.cx.view.nodes().capacity(node),
        )
    }

    /// Whether the channel could have another standby on `node`.
    fn admits(&self, channel: &Channel, node: NodeId) -> bool {
        node != channel.owner
            && !self.breaks_zone_rule(channel.owner, node)
            && channel.standbys.iter().all(|standby| standby.node != node)
            && channel.slot.standbys().all(|standby| standby.node != node)
    }

    /// Whether a standby other than the one on `except` is in the zone of `node`.
    fn shares_zone(&self, channel: &Channel, node: NodeId, except: NodeId) -> bool {
        let mut others = channel.standbys.iter().filter(|s| s.node != except);
        self.zone(node).is_some() && others.any(|other| self.zone(other.node) == self.zone(node))
    }

    fn has_room(&self, channel: &Channel, node: NodeId) -> bool {
        let item = Item::Owner {
            channel: channel.number,
        };
        let view = self.cx.view;
        let uses = (!view.amounts(node).is_empty()).then(|| view.uses(self.collection, item));
        uses.flatten()
            .is_none_or(|uses| rules::lacks(view, node, &uses).is_none())
    }

    /// Chooses nodes for the channel's missing standbys.
    fn fill(&mut self, channel: &mut Channel) {
        let (id, view) = (self.collection.id(), self.cx.view);
        while channel.standbys.len() < self.wanted
            && !self.cx.backoff.waits(id, channel.number, view.now())
        {
            let replaced = channel.surplus.first().map(|&(_, reason)| reason);
            let homes = channel.slot.standby_homes();
            // A standby that is there is not given up for a node that has failed the channel.
            let nodes = self.eligible.iter().filter(|node| {
                self.admits(channel, *node)
                    && !(replaced.is_some() && channel.failed.contains(node))
            });
            let best = nodes.min_by_key(|&node| {
                let shared = self.tally.shared(channel.owner, node);
                (
                    channel.failed.iter().position(|&failed| failed == node),
                    !self.preferred.contains(node),
                    !homes.contains(&node),
                    !self.has_room(channel, node),
                    self.shares_zone(channel, node, node),
                    marginal_cost(shared + 1, view.nodes().capacity(node)),
                    self.cost_of_one_more(node),
                    view.placement().totals(node).owners,
                )
            });
            let Some(node) = best else { return };
            let reason = match replaced {
                Some(reason) if reason != Reason::Balance => reason,
                _ if !channel.failed.is_empty() => Reason::Retry,
                _ => Reason::Standbys,
            };
            let standby = PlannedStandby {
                channel: channel.number,
                owner: channel.owner,
                node,
                pending: Some(reason),
            };
            self.tally.add(&standby);
            channel.standbys.push(standby);
        }
    }

    fn finish(&self, channel: &Channel, outcome: &mut Outcome) {
        let (number, slot, status) = (channel.number, channel.slot, &mut outcome.status);
        let mut on_their_way = 0;
        for &standby in &channel.standbys {
            let held = slot.on(standby.node);
            let wait = match (standby.pending, held) {
                (Some(_), _) => StandbyWait::Turn(standby.node),
                (None, Some(held)) if held.phase == Phase::Warming => {
                    StandbyWait::Warming(held.node)
                }
                (None, _) => continue,
            };
            on_their_way += 1;
            if self.is_away(standby.node) || self.is_away(channel.owner) {
                status.reserved += 1;
                continue;
            }
            status.add_wait(number, wait);
            // The owner goes first, or a standby that was quicker would take its place.
            if held.is_none() && slot.serving().is_some() {
                outcome.ready.push(standby);
            }
        }
        outcome.plan.extend(&channel.standbys);

        // A standby stays until its replacement is warm. With none, only one that breaks a rule has to go.
        let mut vacancies = self.wanted - channel.standbys.len();
        for &(standby, reason) in &channel.surplus {
            let node = standby.node;
            let is_stopping = self
                .cx
                .view
                .nodes()
                .get(node)
                .is_none_or(|node| node.stopping);
            if on_their_way > 0 && standby.phase.is_warm() && !is_stopping {
                on_their_way -= 1;
            } else if vacancies > 0 && matches!(reason, Reason::Lagging | Reason::Cordoned) {
                vacancies -= 1;
                status.short += 1;
            } else {
                outcome.releases.push(Step::DropStandby {
                    channel: number,
                    node,
                    reason,
                });
            }
        }
        let may_retry = || self.eligible.iter().any(|node| self.admits(channel, node));
        match vacancies {
            0 => {}
            _ if !channel.failed.is_empty() && may_retry() => {
                status.add_wait(number, StandbyWait::BackOff)
            }
            _ => status.short += vacancies,
        }
    }
}
