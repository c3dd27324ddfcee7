//! Finds what has changed since the planner last looked, and wakes the checkers for just that.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use imbl::OrdMap;

use super::Observations;
use super::planner::Planner;
use super::planner_state::Work;
use super::roster::{Pool, Roster};
use crate::model::Kind;
use crate::state::Placement;
use crate::state::placement::{
    Collection, CollectionId, Failure, Item, Node, NodeId, NodeSet, Phase, Pin, Slot, Totals,
};
use crate::state::record::differences;

/// Work is planned for a node that has yet to make its first report, and held for this long.
/// Otherwise the quickest node would get it all, and a restarted one would not get its own back.
const FIRST_REPORT: Duration = Duration::from_secs(1);

impl Planner {
    pub(super) fn catch_up(&mut self, new: &Placement, seen: &Observations) {
        let old = std::mem::replace(&mut self.planner_state.placement, new.clone());
        self.planner_state.now = seen.now;
        self.confirm_issued();
        if old.meta.topology != new.meta.topology || !old.nodes.ptr_eq(&new.nodes) {
            self.topology_changed(&old, new);
        }
        for (&id, old, new) in differences(&old.collections, &new.collections) {
            self.collection_changed(id, old.map(Arc::as_ref), new.map(Arc::as_ref));
        }
        for (name, ..) in differences(&old.dropped, &new.dropped) {
            new.collection_ids
                .get(name)
                .into_iter()
                .for_each(|&id| self.planner_state.wake(id, Work::ALL));
        }
        for (&node, old, new) in differences(&old.holdings, &new.holdings) {
            let [old, new] = [old, new]
                .map(|holdings| holdings.map(|holdings| holdings.totals).unwrap_or_default());
            self.totals_changed(node, old, new);
        }
        self.take_observations(seen);
        while let Some(id) = self.planner_state.backoff.pop_changed(seen.now) {
            self.nodes_changed_for(id);
        }
        while let Some(&(time, id, item)) = self.retries.first()
            && time <= seen.now
        {
            self.retries.pop_first();
            self.planner_state.wake(id, Work::on(item.kind()));
        }
    }

    /// Takes off the agenda what the last decision placed. What it failed to is looked at again.
    fn confirm_issued(&mut self) {
        for (id, item, node) in std::mem::take(&mut self.issued) {
            let slot = self
                .planner_state
                .placement
                .collection(id)
                .and_then(|collection| collection.slots.get(&item));
            let settled_pin = |slot: &&Slot| !matches!(slot.pin, Some(Pin::AwayFrom(_)));
            if slot
                .filter(settled_pin)
                .and_then(Slot::target)
                .is_some_and(|target| target.node == node)
            {
                self.planner_state
                    .agenda
                    .set(&mut self.lanes, id, item, None);
            } else {
                self.planner_state.wake(id, Work::on(item.kind()));
            }
        }
    }

    fn topology_changed(&mut self, old: &Placement, new: &Placement) {
        self.planner_state.roster = Arc::new(Roster::of(new));
        self.planner_state.groups_due = true;
        let rules = |placement: &'_ Placement| {
            let (meta, settings) = (&placement.meta, &placement.meta.settings);
            let switches = (
                meta.window_open,
                meta.owners_on_hold,
                meta.disabled_checkers.clone(),
            );
            (
                switches,
                settings.replicas,
                settings.groups.clone(),
                settings.balancer,
                placement.databases.clone(),
            )
        };
        if rules(old) != rules(new) {
            new.collections
                .keys()
                .for_each(|&id| self.planner_state.wake(id, Work::ALL));
        }
        let mut pools = BTreeSet::new();
        for (&id, old, new) in differences(&old.nodes, &new.nodes) {
            pools.extend(old.into_iter().chain(new).flat_map(|node| Pool::of(node)));
            self.node_changed(id, old.map(Arc::as_ref), new.map(Arc::as_ref));
        }
        self.pools_changed(&pools);
    }

    fn node_changed(&mut self, id: NodeId, old: Option<&Node>, new: Option<&Node>) {
        if old.map(|node| node.since) != new.map(|node| node.since) {
            self.planner_state
                .backoff
                .forgive(id, self.planner_state.now);
            self.awaited
                .insert(id, self.planner_state.now + FIRST_REPORT);
            self.note_death_or_start(id, old, new);
            let failed: Vec<_> = self.planner_state.backoff.failed_on(id).collect();
            for (collection, item) in failed {
                self.planner_state.wake(collection, Work::on(item.kind()));
            }
        }
        // On the first call every collection is new, and woken as such.
        if old.is_some() {
            let placement = self.planner_state.placement.clone();
            for (_, held) in placement.held_by(id) {
                self.planner_state
                    .wake(held.collection, Work::on(held.item.kind()));
            }
        }
    }

    /// A restart is a death and a start at once, unless the node was seen to be down.
    fn note_death_or_start(&mut self, id: NodeId, old: Option<&Node>, new: Option<&Node>) {
        let (crashes, now) = (&mut self.planner_state.crashes, self.planner_state.now);
        let Some((old, new)) = old.zip(new).filter(|(old, new)| old.name() == new.name()) else {
            return crashes.forget(id);
        };
        if old.stopping || new.stopping || new.is_removed() {
            crashes.forget(id);
        } else if old.is_up() && !old.drained {
            crashes.died(id, now);
        }
        if new.is_up() {
            crashes.started(id, now);
        }
    }

    /// The nodes that a collection may use have changed.
    fn nodes_changed_for(&mut self, id: CollectionId) {
        // Balancing moves that have yet to start may have lost their point.
        self.planner_state
            .agenda
            .withdraw(&mut self.lanes, id, |_, intent| intent.is_balancing());
        self.planner_state.wake(id, Work::ALL);
    }

    /// Nodes of these pools have come, gone, or changed in what they may be given.
    fn pools_changed(&mut self, pools: &BTreeSet<Pool>) {
        for id in self.planner_state.restless().collect::<BTreeSet<_>>() {
            self.nodes_changed_for(id);
        }
        for pool in pools {
            self.balancer.nodes_changed(pool);
            match pool {
                Pool::Owners | Pool::Readers(_) => {}
                Pool::Streaming => {
                    let all = self.planner_state.placement.collections.clone();
                    all.keys().for_each(|&id| {
                        self.planner_state.wake(id, Work::REPLICAS | Work::READERS)
                    });
                }
                Pool::Segments(group) => self
                    .balancer
                    .users(group)
                    .for_each(|id| self.planner_state.wake(id, Work::REPLICAS)),
            }
        }
    }

    fn totals_changed(&mut self, node: NodeId, old: Totals, new: Totals) {
        let roster = self.planner_state.roster.clone();
        let Some(node) = roster.node(node) else {
            return;
        };
        let gained_room = node.spec.max_rows.is_some() && new.held_rows < old.held_rows;
        for pool in Pool::of(node) {
            match pool.kind() {
                Kind::Segment if gained_room => self.balancer.nodes_changed(&pool),
                Kind::Segment if (old.rows, old.segments) == (new.rows, new.segments) => {}
                Kind::Reader if old.readers == new.readers => {}
                Kind::Owner if old.owners == new.owners => {}
                _ => self.balancer.totals_changed(pool),
            }
        }
        if gained_room {
            for &(id, kind) in self.planner_state.starved.clone().keys() {
                self.planner_state.wake(id, Work::on(kind));
            }
        }
    }

    fn take_observations(&mut self, seen: &Observations) {
        self.awaited.retain(|_, until| *until > seen.now);
        let unreachable: NodeSet = seen.unreachable.iter().copied().collect();
        let absent: NodeSet = unreachable
            .iter()
            .filter(|node| !self.awaited.contains_key(node))
            .collect();
        let crashing = self.planner_state.crashes.in_backoff(seen.now);
        let shunned = self
            .planner_state
            .backoff
            .shunned(seen.now)
            .union(&crashing);
        let planner_state = &mut self.planner_state;
        let differing = |a: &NodeSet, b: &NodeSet| a.difference(b).union(&b.difference(a));
        let changed = differing(&planner_state.absent, &absent)
            .union(&differing(&planner_state.shunned, &shunned))
            .union(&differing(&planner_state.crashing, &crashing));
        let mut back_in_touch = !planner_state
            .unreachable
            .difference(&unreachable)
            .is_empty();
        (
            planner_state.unreachable,
            planner_state.absent,
            planner_state.shunned,
        ) = (unreachable, absent, shunned);
        planner_state.crashing = crashing;
        let on_hold = planner_state.pools_on_hold();
        back_in_touch |= planner_state
            .on_hold
            .keys()
            .any(|pool| !on_hold.contains_key(pool));
        planner_state.on_hold = Arc::new(on_hold);

        if !changed.is_empty() {
            let pools = changed
                .iter()
                .filter_map(|node| planner_state.roster.node(node))
                .flat_map(Pool::of)
                .collect();
            self.pools_changed(&pools);
        }
        let new_strays = seen
            .orphans
            .iter()
            .any(|(node, orphans)| self.orphans.get(node) != Some(orphans));
        let waking: BTreeSet<_> = if new_strays {
            self.planner_state.restless().collect()
        } else if back_in_touch {
            // Releases without a replacement wait for the nodes that matter to be in touch.
            (self.planner_state.starved.keys().map(|&(id, _)| id))
                .chain(self.planner_state.reshaping.iter().copied())
                .collect()
        } else {
            BTreeSet::new()
        };
        waking
            .into_iter()
            .for_each(|id| self.planner_state.wake(id, Work::ALL));
        self.orphans.clone_from(&seen.orphans);
    }

    fn collection_changed(
        &mut self,
        id: CollectionId,
        old: Option<&Collection>,
        new: Option<&Collection>,
    ) {
        let no_slots = OrdMap::new();
        let [old_slots, new_slots] = [old, new]
            .map(|collection| collection.map_or(&no_slots, |collection| &collection.slots));
        let vacant = Slot::default();
        let (mut work, mut progressed) = (Work::NONE, false);
        let mut channels = BTreeSet::new();
        let mut moving = self.planner_state.moving.get(&id).copied().unwrap_or(0);
        for (&item, old, new) in differences(old_slots, new_slots) {
            let (old, new) = (old.unwrap_or(&vacant), new.unwrap_or(&vacant));
            work = work | self.slot_changed(id, item, old, new);
            moving = moving + usize::from(is_moving(new)) - usize::from(is_moving(old));
            progressed |= !item.is_owner();
            if !item.is_owner() && (old.assignments.is_empty() || new.serving().is_some()) {
                channels.insert(item.channel());
            }
        }
        if self.planner_state.moving.get(&id).copied().unwrap_or(0) != moving {
            match moving {
                0 => self.planner_state.moving.remove(&id),
                _ => self.planner_state.moving.insert(id, moving),
            };
        }
        if old
            .zip(new)
            .is_none_or(|(old, new)| !old.replicas.ptr_eq(&new.replicas))
        {
            self.note_groups(id, old, new);
        }
        let Some(new) = new.filter(|collection| !collection.info.dropped) else {
            return self.forget(id);
        };

        work = work | old.map_or(Work::ALL, |old| structural_work(old, new, &mut channels));
        if self.planner_state.reshaping.contains(&id)
            && (progressed || old.is_some_and(|old| !old.routes.ptr_eq(&new.routes)))
        {
            // One replica's progress may let another release, or a node leave.
            let starved = [Kind::Reader, Kind::Segment]
                .iter()
                .any(|&kind| self.planner_state.starved.contains_key(&(id, kind)));
            work = work
                | if starved {
                    Work::LOADED
                } else {
                    Work::REPLICAS
                };
        }
        self.planner_state.wake(id, work);
        self.planner_state
            .routes_due
            .extend(channels.into_iter().map(|channel| (id, channel)));
    }

    fn note_groups(
        &mut self,
        id: CollectionId,
        old: Option<&Collection>,
        new: Option<&Collection>,
    ) {
        let [old, new] = [old, new].map(|collection| {
            let replicas = collection
                .into_iter()
                .flat_map(|collection| collection.replicas.values());
            replicas.map(|replica| &replica.group).collect::<Vec<_>>()
        });
        if old != new {
            old.into_iter()
                .for_each(|group| self.balancer.set_user(group, id, false));
            new.into_iter()
                .for_each(|group| self.balancer.set_user(group, id, true));
        }
    }

    /// A dropped collection's assignments end without the planner.
    fn forget(&mut self, id: CollectionId) {
        self.planner_state
            .agenda
            .withdraw(&mut self.lanes, id, |_, _| true);
        self.planner_state
            .backoff
            .forget_collection(id, self.planner_state.now);
        self.planner_state.due.remove(&id);
        self.planner_state.reshaping.remove(&id);
        for kind in [Kind::Owner, Kind::Reader, Kind::Segment] {
            self.planner_state.starved.remove(&(id, kind));
        }
    }

    fn slot_changed(&mut self, id: CollectionId, item: Item, old: &Slot, new: &Slot) -> Work {
        self.note_phases(id, item, old, new);
        let failed = old.failure != new.failure;
        if failed {
            self.note_failure(id, item, new.failure.as_deref());
        }
        let serving = |slot: &Slot| slot.serving().map(|copy| copy.id);
        if serving(old) != serving(new) {
            if self.planner_state.backoff.copy_changed((id, item)) {
                // Other moves may have waited to see this one succeed.
                self.planner_state.wake(id, Work::on(item.kind()));
            }
        } else if failed && new.failure.is_none() && new.serving().is_some() {
            self.planner_state.backoff.failure_cleared((id, item));
        }
        let target = |slot: &Slot| slot.target().map(|target| (target.id, target.node));
        // A new assignment is the planner's own doing, and was counted on.
        let lost = target(old) != target(new)
            && old.target().is_some()
            && new
                .target()
                .is_none_or(|target| old.get(target.id).is_some());
        if let Some(intent) = self.planner_state.agenda.get(id, item) {
            if failed || target(old) != target(new) {
                self.planner_state
                    .agenda
                    .set(&mut self.lanes, id, item, None);
                return Work::on(item.kind());
            }
            self.lanes.enter(id, item, intent);
        }
        if lost && new.target().is_none() && new.last.is_some() {
            self.urgent.insert(id);
        }
        let holder = |slot: &Slot| slot.active().map(|active| active.node);
        let readers_follow = item.is_owner()
            && !self.planner_state.roster.streaming.is_empty()
            && (lost || holder(old) != holder(new));
        let own = if lost || failed || old.pin != new.pin {
            Work::on(item.kind())
        } else {
            Work::NONE
        };
        own | if readers_follow {
            Work::READERS
        } else {
            Work::NONE
        }
    }

    fn note_phases(&mut self, id: CollectionId, item: Item, old: &Slot, new: &Slot) {
        for before in old
            .assignments
            .iter()
            .filter(|before| before.phase == Phase::Lingering)
        {
            if new
                .get(before.id)
                .is_none_or(|after| after.phase != Phase::Lingering)
            {
                self.lingerers.remove(before.id);
            }
        }
        if old
            .incoming()
            .is_some_and(|load| load.id.0 <= self.planner_state.hung_up_to)
            && new
                .incoming()
                .is_some_and(|load| old.get(load.id).is_none())
        {
            self.planner_state.second_tries.insert((id, item));
        } else if new.incoming().is_none() && self.planner_state.second_tries.contains(&(id, item))
        {
            self.planner_state.second_tries.remove(&(id, item));
        }
        for after in &new.assignments {
            match (old.get(after.id).map(|before| before.phase), after.phase) {
                (Some(before), after) if before == after => {}
                (_, Phase::Lingering) => {
                    self.lingerers
                        .add(after.id, id, item, self.planner_state.now)
                }
                (_, Phase::Serving) => {
                    self.planner_state
                        .backoff
                        .loaded(id, after.node, self.planner_state.now)
                }
                _ => {}
            }
        }
    }

    fn note_failure(&mut self, id: CollectionId, item: Item, failure: Option<&Failure>) {
        if let Some(rest) = self.planner_state.backoff.rest(id, item) {
            for time in rest.times() {
                self.retries.remove(&(time, id, item));
            }
        }
        match failure {
            Some(failure) => {
                let (topology, now) = (
                    self.planner_state.placement.meta.topology,
                    self.planner_state.now,
                );
                let backoff = &mut self.planner_state.backoff;
                let rest = backoff.item_failed((id, item), failure, topology, now);
                self.retries
                    .extend(rest.times().map(|time| (time, id, item)));
            }
            None => self.planner_state.backoff.forget_item((id, item)),
        }
    }
}

fn is_moving(slot: &Slot) -> bool {
    !slot.assignments.is_empty() && !slot.is_stable()
}

/// What follows from changes to anything but slots. Adds the channels whose routes may advance.
fn structural_work(old: &Collection, new: &Collection, channels: &mut BTreeSet<u32>) -> Work {
    let mut work = Work::NONE;
    if (&old.info.load, old.info.loaded) != (&new.info.load, new.info.loaded)
        || old.is_releasing() != new.is_releasing()
    {
        work = Work::LOADED;
    }
    for (_, before, after) in differences(&old.replicas, &new.replicas) {
        // A node's death takes it out of every replica. Those that had nothing on it need no new
        // placement, and the pool's own pass sees to their balance.
        let only_deaths = before.zip(after).is_some_and(|(before, after)| {
            let unchanged = before
                .sets()
                .iter()
                .zip(after.sets())
                .all(|(before, now)| before.difference(&after.former) == *now);
            unchanged && (&before.group, before.retiring) == (&after.group, after.retiring)
        });
        work = work
            | if only_deaths {
                Work::REPLICAS
            } else {
                Work::LOADED
            };
        if before
            .zip(after)
            .is_some_and(|(before, after)| before.retiring && !after.retiring)
        {
            channels.extend(0..new.info.channels);
        }
    }
    if new.replicas.is_empty() {
        return work;
    }
    channels.extend(
        differences(&old.channel_versions, &new.channel_versions).map(|(&channel, ..)| channel),
    );
    let frees_segments = |channel| {
        new.segments_of(channel)
            .any(|(_, segment)| segment.dropped.is_some())
    };
    let mut advanced = differences(&old.routes, &new.routes).map(|(&(_, channel), ..)| channel);
    if old.segments != new.segments || advanced.any(frees_segments) {
        work = work | Work::SEGMENTS;
    }
    work
}
