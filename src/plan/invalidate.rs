//! Compares the placement with the previous round's, and marks as dirty only what that affects.

use std::collections::BTreeSet;
use std::sync::Arc;

use imbl::OrdMap;

use super::balancer::BalanceScheduler;
use super::dirty::{DirtySets, Work};
use super::lingering::LingeringCopies;
use super::load_monitor::{self, LoadMonitor};
use super::observations::Observations;
use super::rules;
use super::unsettled::Unsettled;
use super::view::{ClusterView, DealtLoad, NodeUsage, Pool};
use crate::model::Kind;
use crate::state::Placement;
use crate::state::placement::{Collection, CollectionId, Item, Node, NodeId, Pin, Slot, Totals};
use crate::state::record::differences;

/// The arguments of [`Self::run`]: the parts of the planner that follow the placement.
pub(super) struct Invalidation<'a> {
    pub view: &'a mut ClusterView,
    pub dirty: &'a mut DirtySets,
    pub unsettled: &'a mut Unsettled,
    pub balancer: &'a mut BalanceScheduler,
    pub lingering: &'a mut LingeringCopies,
    pub load: &'a mut LoadMonitor,
}

impl Invalidation<'_> {
    /// The view must already have advanced to `new`.
    pub(super) fn run(&mut self, old: &Placement, new: &Placement, seen: &Observations) {
        let usage = self.view.usage().nodes().clone();
        self.measurements_changed(seen);
        if self.view.topology_differs(old) {
            self.topology_changed(old, new);
        }
        for (&id, old, new) in differences(&old.collections, &new.collections) {
            self.collection_changed(id, old.map(Arc::as_ref), new.map(Arc::as_ref));
        }
        for (name, ..) in differences(&old.dropped, &new.dropped) {
            let successor = new.collection_ids.get(name).copied();
            self.dirty.mark_all(successor, Work::ALL);
        }
        for (&node, old, new) in differences(&old.holdings, &new.holdings) {
            let [old, new] = [old, new].map(|held| held.map(|h| h.totals).unwrap_or_default());
            self.totals_changed(node, old, new);
        }
        self.observe(seen);
        self.usage_changed(&usage);
        let pools = self.view.update_reserved();
        if !pools.is_empty() {
            self.pools_changed(&pools);
        }
        while let Some(id) = self.view.backoff_mut().pop_due_collection(seen.now) {
            self.candidates_changed(id, Work::ALL);
        }
        while let Some((id, item)) = self.view.backoff_mut().pop_due_item(seen.now) {
            self.dirty.mark(id, Work::on(item.kind()));
        }
    }

    fn topology_changed(&mut self, old: &Placement, new: &Placement) {
        self.dirty.set_groups(true);
        let all = new.collections.keys().copied();
        let affects_all = global_inputs(old) != global_inputs(new);
        if affects_all {
            self.dirty.mark_background(all, Work::ALL);
        }
        let policy = |p: &Placement| {
            let paused = p.meta.balance_paused.is_some();
            (paused, p.meta.settings.clone(), p.groups.clone())
        };
        if affects_all || policy(old) != policy(new) {
            for id in self.unsettled.all(self.view) {
                self.candidates_changed(id, Work::ALL);
            }
        }
        let mut pools = BTreeSet::new();
        for (&id, old, new) in differences(&old.nodes, &new.nodes) {
            pools.extend(old.into_iter().chain(new).flat_map(|node| Pool::of(node)));
            self.node_changed(id, old.map(Arc::as_ref), new.map(Arc::as_ref));
        }
        let permits = differences(&old.meta.permits, &new.meta.permits).map(|(&id, ..)| id);
        let restarts = differences(&old.meta.restarts, &new.meta.restarts).map(|(&id, ..)| id);
        for node in permits.chain(restarts).filter_map(|id| new.node(id)) {
            pools.extend(Pool::of(node));
            self.node_changed(node.id, Some(node), Some(node));
        }
        self.pools_changed(&pools);
    }

    fn node_changed(&mut self, id: NodeId, old: Option<&Node>, new: Option<&Node>) {
        for (collection, item) in self.view.arrivals().displaced(id) {
            // The node may have to rejoin its replica first.
            self.dirty
                .mark(collection, Work::on(item.kind()) | Work::REPLICAS);
        }
        if old.map(|node| node.since) != new.map(|node| node.since) {
            self.view.liveness_changed(id, old, new);
            for (collection, item) in self.view.backoff().failed_on(id) {
                self.dirty.mark(collection, Work::on(item.kind()));
            }
        }
        // In the first round every collection is new, and so is dirty anyway.
        if old.is_some() {
            for (_, held) in self.view.placement().held_by(id) {
                self.dirty.mark(held.collection, Work::on(held.item.kind()));
            }
        }
    }

    /// The nodes that these kinds of a collection's items may use have changed.
    fn candidates_changed(&mut self, id: CollectionId, work: Work) {
        // Balancing moves that have not started may no longer help.
        let moves = self.view.moves_mut();
        moves.cancel_if(id, |item, planned| {
            planned.is_balancing() && work.has(Work::on(item.kind()))
        });
        self.dirty.mark(id, work);
    }

    /// Nodes of these pools have joined, left, or changed in what they may be given.
    fn pools_changed(&mut self, pools: &BTreeSet<Pool>) {
        self.load.force_check();
        let groups = BTreeSet::from_iter(pools.iter().filter_map(Pool::group));
        let waiting = BTreeSet::from_iter(self.unsettled.waiting());
        for id in self.unsettled.all(self.view) {
            let uses_pools = self
                .view
                .placement()
                .collection(id)
                .is_none_or(|collection| {
                    let mut replicas = collection.replicas.values();
                    pools.contains(&Pool::Streaming) || replicas.any(|r| groups.contains(&r.group))
                });
            if uses_pools || waiting.contains(&id) {
                self.candidates_changed(id, Work::ALL);
            } else if pools.contains(&Pool::Owners) {
                self.candidates_changed(id, Work::OWNERS);
            }
        }
        for pool in pools {
            self.balancer.nodes_changed(pool);
            match pool {
                Pool::Owners | Pool::Readers(_) => {}
                Pool::Streaming => {
                    let all = self.view.placement().collections.keys().copied();
                    (self.dirty).mark_background(all, Work::REPLICAS | Work::READERS);
                }
                Pool::Segments(group) => {
                    let users = self.balancer.collections_in(group);
                    self.dirty.mark_background(users, Work::REPLICAS);
                }
            }
        }
    }

    fn totals_changed(&mut self, node: NodeId, old: Totals, new: Totals) {
        let Some(node) = self.view.nodes().get(node) else {
            return;
        };
        let gained_room = new.held_rows < old.held_rows && rules::row_limit(node).is_some();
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
            for &(id, kind) in self.unsettled.unschedulable().keys() {
                self.dirty.mark(id, Work::on(kind));
            }
        }
    }

    fn measurements_changed(&mut self, seen: &Observations) {
        let new = &seen.measurements;
        let old = self.view.usage_mut().set_measurements(new);
        for (&(id, item), ..) in differences(&old.averages, &new.averages) {
            self.view.recount_use(id, item);
        }
        if old.reporting != new.reporting
            || old.provisional != new.provisional
            || old.awaited_until != new.awaited_until
        {
            self.load.force_check();
        }
    }

    /// What fitted on no node may fit once a node's load has fallen.
    fn usage_changed(&mut self, old: &OrdMap<NodeId, NodeUsage>) {
        let view = &*self.view;
        let gained_room = |node: NodeId, old: &NodeUsage| {
            let mut amounts = view.amounts(node).iter();
            amounts.any(|(name, _)| view.held(node).get(name) < old.held.get(name))
        };
        let mut changes = differences(old, view.usage().nodes());
        if !self.unsettled.unschedulable().is_empty()
            && changes.any(|(&node, old, _)| old.is_some_and(|old| gained_room(node, old)))
        {
            for &(id, kind) in self.unsettled.unschedulable().keys() {
                self.dirty.mark(id, Work::on(kind));
            }
        }
    }

    fn observe(&mut self, seen: &Observations) {
        let change = self.view.update_health(seen);
        if !change.nodes.is_empty() {
            let nodes = change.nodes.iter();
            let nodes = nodes.filter_map(|id| self.view.nodes().get(id));
            let pools = nodes.flat_map(Pool::of).collect();
            self.pools_changed(&pools);
        }
        if self.view.update_orphans(seen) | self.view.update_lost_zones() {
            let unsettled = self.unsettled.all(self.view);
            self.dirty.mark_all(unsettled, Work::ALL);
        } else if change.unblocked {
            // A replica that must give up a node, with nowhere to move its copies, releases them only while
            // the nodes involved are reachable. Check the collections that were waiting for that again.
            self.dirty.mark_all(self.unsettled.waiting(), Work::ALL);
        }
    }

    fn collection_changed(
        &mut self,
        id: CollectionId,
        old: Option<&Collection>,
        new: Option<&Collection>,
    ) {
        let (no_slots, vacant) = (Default::default(), Slot::default());
        let [old_slots, new_slots] = [old, new].map(|c| c.map_or(&no_slots, |c| &c.slots));
        let (mut work, mut progressed) = (Work::NONE, false);
        let mut channels = BTreeSet::new();
        // A new leader sees every slot for the first time, and nearly all need nothing.
        let first_seen = new.filter(|_| old.is_none());
        let declares_uses = first_seen.is_some_and(Collection::declares_uses);
        let only_owners = first_seen.filter(|c| !declares_uses && c.replicas_are_only_served());
        let mut at_rest = only_owners.map_or(0, |c| c.slots.len() - c.owner_slots().count());
        let slots = differences(old_slots, new_slots);
        let slots = slots.take_while(|(item, ..)| only_owners.is_none() || item.is_owner());
        for (&item, old, new) in slots {
            let (old, new) = (old.unwrap_or(&vacant), new.unwrap_or(&vacant));
            if first_seen.is_some() && is_at_rest(new) {
                if declares_uses || !new.weight.is_empty() {
                    self.view.recount_use(id, item);
                }
                at_rest += 1;
                continue;
            }
            work = work | self.slot_changed(id, item, old, new);
            progressed |= !item.is_owner();
            if !item.is_owner() && (old.assignments.is_empty() || new.serving().is_some()) {
                channels.insert(item.channel());
            }
        }
        self.balancer.track_groups(id, old, new);
        let Some(new) = new.filter(|collection| !collection.info.dropped) else {
            // A dropped collection's assignments are released without the planner.
            let now = self.view.now();
            self.view.moves_mut().cancel_if(id, |_, _| true);
            self.view.backoff_mut().reset_collection(id, now);
            self.view.zone_loads_mut().set(id, DealtLoad::default());
            self.view.replica_totals_mut().remove(id);
            self.dirty.remove(id);
            return self.unsettled.collection_dropped(id);
        };

        if old.is_some_and(|old| old.info.properties.uses != new.info.properties.uses) {
            for &item in new
                .slots
                .keys()
                .take_while(|item| item.kind() != Kind::Segment)
            {
                self.view.recount_use(id, item);
            }
            self.load.force_check();
            work = Work::ALL;
        }
        self.unsettled
            .set_resharding(id, new.info.reshard.is_some());
        if let Some(old) = old {
            work = work | structural_work(old, new, &mut channels);
            work = work | self.segments_changed(old, new);
        } else {
            let behind = new.routes.iter().filter(|&(&(_, channel), route)| {
                let served = route.current.as_ref().map(|current| current.version);
                served != Some(new.latest_version(channel).version)
            });
            channels.extend(behind.map(|(&(_, channel), _)| channel));
            if at_rest == new.slots.len() && at_rest >= item_count(new) {
                self.dirty.mark_background([id], Work::ALL);
            } else {
                work = Work::ALL;
            }
        }
        progressed |= old.is_some_and(|old| !old.routes.ptr_eq(&new.routes));
        // A replica in a lost zone waits for `rebuild-delay` only while another replica is complete.
        let lost_copy = work.has(Work::READERS | Work::SEGMENTS);
        let may_wait = lost_copy && !self.view.lost_zones().awaited().is_empty();
        if progressed && (may_wait || self.unsettled.is_reshaping(id)) {
            // One replica's progress may let another release, or a node leave.
            let stuck = |kind| self.unsettled.unschedulable().contains_key(&(id, kind));
            work = match stuck(Kind::Reader) || stuck(Kind::Segment) {
                true => work | Work::LOADED,
                false => work | Work::REPLICAS,
            };
        }
        self.dirty.mark(id, work);
        (self.dirty).mark_routes(channels.into_iter().map(|channel| (id, channel)));
    }

    /// Segments that were only added are marked here. Returns the check that any other change calls for.
    fn segments_changed(&mut self, old: &Collection, new: &Collection) -> Work {
        if new.replicas.is_empty() {
            return Work::NONE;
        }
        let added = differences(&old.segments, &new.segments).map(|(&key, old, new)| {
            (old.is_none() && new.is_some_and(|new| new.dropped.is_none())).then_some(key)
        });
        match added.collect::<Option<Vec<_>>>() {
            None => return Work::SEGMENTS,
            Some(added) if added.is_empty() => {}
            Some(added) => self.dirty.mark_new_segments(new.id(), added),
        }
        Work::NONE
    }

    /// Returns the checks that the change calls for.
    fn slot_changed(&mut self, id: CollectionId, item: Item, old: &Slot, new: &Slot) -> Work {
        let (key, own_kind) = ((id, item), Work::on(item.kind()));
        let (now, topology) = (self.view.now(), self.view.placement().meta.topology);
        self.view.recount_use(id, item);
        load_monitor::slot_changed(self.view, id, item, old, new);
        self.unsettled.slot_changed(id, old, new);
        self.view.arrivals_mut().slot_changed(key, old, new);
        if new.home.is_some() && (old.home != new.home || old.serving() != new.serving()) {
            self.dirty.mark(id, own_kind);
        }
        self.lingering.slot_changed(key, old, new, now);
        self.view.slow_loads_mut().slot_changed(key, old, new);
        let backoff = self.view.backoff_mut();
        let was_cleared = backoff.slot_changed(key, (old, new), topology, now);
        if was_cleared {
            self.dirty.mark(id, own_kind);
        }
        let loaded = new
            .serving()
            .filter(|copy| old.serving().is_none_or(|old| old.id != copy.id));
        if let Some(copy) = loaded.filter(|_| was_cleared || old.failure.is_some()) {
            let pools = self
                .view
                .nodes()
                .get(copy.node)
                .into_iter()
                .flat_map(Pool::of);
            for pool in pools.filter(|pool| pool.kind() == item.kind()) {
                self.balancer.retry_succeeded(&pool);
            }
        }

        let failed = old.failure != new.failure;
        let target = |slot: &Slot| slot.target().map(|target| (target.id, target.node));
        let retargeted = target(old) != target(new);
        if retargeted {
            self.target_changed(id, item, new);
        }
        if (failed || retargeted) && self.view.moves().get(id, item).is_some() {
            self.view.moves_mut().set(id, item, None);
            return own_kind;
        }
        self.view.moves_mut().resume(id, item);
        // A new assignment is no loss: the planner made it, and has already counted it.
        let replaced = new.target().is_some_and(|a| old.get(a.id).is_none());
        let lost = retargeted && old.target().is_some() && !replaced;
        if lost && new.target().is_none() && new.last.is_some() {
            self.dirty.mark_urgent(id);
        }
        let mut work = Work::NONE;
        if lost || failed || old.pin != new.pin {
            work = own_kind;
        }
        // On streaming nodes, readers follow their channel's owner.
        let holder = |slot: &Slot| slot.active().map(|active| active.node);
        let streaming = self.view.nodes().members(&Pool::Streaming);
        if item.is_owner() && !streaming.is_empty() && (lost || holder(old) != holder(new)) {
            work = work | Work::READERS;
        }
        work
    }

    /// The item counts on its new target, unless this is a retry. No check follows the start of one.
    fn target_changed(&mut self, id: CollectionId, item: Item, slot: &Slot) {
        let is_retry = slot.failure.is_some() && slot.active().is_none();
        let Some(target) = slot.target().filter(|_| is_retry) else {
            return self.view.ignored_mut().remove(id, item);
        };
        let collection = self.view.placement().collection(id);
        let segment = collection.and_then(|collection| collection.segment(item));
        let rows = segment.map_or(0, |segment| segment.rows);
        self.view.ignored_mut().insert(id, item, target.node, rows);
    }
}

/// Served, and with nothing that the planner has to keep track of but its use.
fn is_at_rest(slot: &Slot) -> bool {
    let is_met = |pin| slot.serving().is_some_and(|copy| pin == Pin::To(copy.node));
    slot.is_stable()
        && slot.pin.is_none_or(is_met)
        && slot.last.is_none()
        && slot.failure.is_none()
        && slot.home.is_none()
}

/// About how many items the collection has. A replica that it has yet to get counts as one.
fn item_count(collection: &Collection) -> usize {
    let (channels, replicas) = (collection.channel_count(), collection.replicas.len());
    channels * usize::from(collection.info.has_owners())
        + replicas * (channels + collection.segments.len())
        + usize::from(collection.info.loaded && replicas == 0)
}

/// The settings that affect every collection. A rule that reads another must add it here.
fn global_inputs(placement: &Placement) -> impl PartialEq {
    let (meta, settings) = (&placement.meta, &placement.meta.settings);
    (
        (meta.window_open, meta.owners_on_hold),
        &meta.disabled_checkers,
        (settings.replicas, &settings.groups, settings.balancer),
        (&placement.databases, &settings.spread_by),
    )
}

/// The checks that changes outside the slots call for. Adds the channels whose routes may advance.
fn structural_work(old: &Collection, new: &Collection, channels: &mut BTreeSet<u32>) -> Work {
    let mut work = Work::NONE;
    if (&old.info.load, old.info.loaded) != (&new.info.load, new.info.loaded)
        || old.is_releasing() != new.is_releasing()
    {
        work = Work::LOADED;
    }
    if old.info.properties.waits_on_restart() != new.info.properties.waits_on_restart() {
        work = work | Work::OWNERS;
    }
    if old.ranges != new.ranges || old.info.reshard != new.info.reshard {
        work = work | Work::OWNERS | Work::READERS;
    }
    // A merge may have waited for a first commit.
    let mut commits = differences(&old.channel_versions, &new.channel_versions);
    if new.info.reshard.is_some()
        && commits.any(|(_, old, _)| old.is_some_and(|old| old.lineage.is_some()))
    {
        work = work | Work::OWNERS;
    }
    for (_, before, after) in differences(&old.replicas, &new.replicas) {
        let Some((before, after)) = before.zip(after) else {
            work = work | Work::LOADED;
            continue;
        };
        // A node's death takes it out of every replica. One that had nothing on it needs no new
        // placement, and the balancer's pass over the pool rebalances it.
        let mut sets = before.sets().into_iter().zip(after.sets());
        let only_deaths = sets.all(|(before, now)| before.difference(&after.former) == *now)
            && (&before.group, before.retiring) == (&after.group, after.retiring);
        work = match only_deaths {
            true => work | Work::REPLICAS,
            false => work | Work::LOADED,
        };
        if before.retiring && !after.retiring {
            channels.extend(new.placed_channels());
        }
    }
    if new.replicas.is_empty() {
        return work;
    }
    let versions = differences(&old.channel_versions, &new.channel_versions);
    channels.extend(versions.map(|(&channel, ..)| channel));
    let frees_segments = |channel| new.dropped_segments(channel).next().is_some();
    let mut advanced = differences(&old.routes, &new.routes).map(|(&(_, channel), ..)| channel);
    if advanced.any(frees_segments) {
        work = work | Work::SEGMENTS;
    }
    work
}
