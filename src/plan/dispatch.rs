//! Starts as many pending moves as each node has room for, most urgent first.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use super::check::node::orphaned;
use super::decision::DecisionBuilder;
use super::dirty::{DirtySets, Work};
use super::rules;
use super::traffic::Traffic;
use super::view::{ClusterView, MoveQueue, PlannedMove, Pool, Priority};
use crate::state::placement::{CollectionId, Item, NodeId, Phase, Pin, Reason, Slot, Step};

/// One in this many of `max-loads-per-node` is reserved for lost owners. A channel takes no writes
/// until it has an owner, and other loads can take minutes.
const RESERVED_PART: u64 = 8;
/// How many of the moves in a deadlock look for a third node. Each walks over its collection.
const DETOURS_TRIED: usize = 16;

/// A move stays pending until the next round sees it in the placement.
#[derive(Debug, Default)]
pub(super) struct MoveDispatcher {
    started: Vec<(CollectionId, Item, NodeId)>,
    traffic: Traffic,
    /// The node at which first placements last filled a decision.
    resume_at: Option<NodeId>,
}

impl MoveDispatcher {
    /// The moves in the latest decision.
    pub(super) fn started(&self) -> &[(CollectionId, Item, NodeId)] {
        &self.started
    }

    /// Removes the moves that the last decision made from the pending ones, and rechecks the rest.
    pub(super) fn confirm(&mut self, view: &mut ClusterView, dirty: &mut DirtySets) {
        for (id, item, node) in std::mem::take(&mut self.started) {
            let collection = view.placement().collection(id);
            let slot = collection.and_then(|collection| collection.slots.get(&item));
            let slot = slot.filter(|slot| !matches!(slot.pin, Some(Pin::AwayFrom(_))));
            if slot.and_then(Slot::target).is_some_and(|a| a.node == node) {
                view.moves_mut().set(id, item, None);
            } else {
                dirty.mark(id, Work::on(item.kind()));
            }
        }
    }

    /// Call once the view has taken in the last decision.
    pub(super) fn continue_detours(&mut self, view: &mut ClusterView) {
        self.traffic.continue_detours(view);
    }

    pub(super) fn dispatch(
        &mut self,
        view: &mut ClusterView,
        dirty: &mut DirtySets,
        decision: &mut DecisionBuilder,
    ) {
        self.traffic.start_round(view);
        let mut allowances = BTreeMap::new();
        let (mut busy, mut invalid) = (Vec::new(), Vec::new());
        for (&(priority, node), queue) in self.in_order(view) {
            if decision.is_full() {
                break;
            }
            if view.health().unreachable().contains(node)
                || view.join_window_open()
                || (priority == Priority::Balance && !view.balancing_is_on())
            {
                continue;
            }
            let on_hold = match priority {
                Priority::Balance => kinds_on_hold(view, node),
                _ => Work::NONE,
            };
            let orphans = LazyCell::new(|| orphaned(view, node));
            let left = allowances.entry(node);
            let left = left.or_insert_with(|| Allowance::of(view, node));
            let reserved = match priority {
                Priority::LostOwner => 0,
                _ => left.reserved,
            };
            for &(id, item) in queue {
                if left.loads <= reserved || decision.is_full() {
                    break;
                }
                let work = Work::on(item.kind());
                let waits = on_hold.has(work) || decision.will_recheck(id, Work::REPLICAS | work);
                let Some(planned) = view.moves().get(id, item).filter(|_| !waits) else {
                    continue;
                };
                // The check that is due will cancel it, but a round may end before that check.
                if dirty.collections().contains_key(&id) && is_outdated(view, id, item, planned) {
                    continue;
                }
                match readiness(view, id, item, planned) {
                    MoveReadiness::Ready { rows } if rows <= left.rows => {
                        // A move that needs the room of orphans waits until they are adopted or declined.
                        if (left.has_row_limit && rows > left.rows.saturating_sub(orphans.rows))
                            || !(self.traffic).admit(view, (id, item), planned, || &orphans.uses)
                        {
                            continue;
                        }
                        (left.loads, left.rows) = (left.loads - 1, left.rows - rows);
                        let reason = planned.reason;
                        decision.add(id, [Step::Place { item, node, reason }]);
                        self.started.push((id, item, node));
                    }
                    MoveReadiness::Busy => busy.push((id, item)),
                    _ => invalid.push((id, item)),
                }
            }
            if priority == Priority::New && decision.is_full() {
                self.resume_at = Some(node);
            }
        }
        self.end_deadlock(view, dirty, decision, &mut allowances);
        for (id, item) in busy {
            view.moves_mut().suspend(id, item);
        }
        for (id, item) in invalid {
            view.moves_mut().set(id, item, None);
            dirty.mark(id, Work::on(item.kind()));
        }
    }

    /// The queues, most urgent first. First placements go group by group, from where the last full decision ended.
    /// A decision then has whole collections, and many loads for each of its nodes. Otherwise it would have a few slots
    /// each of very many collections, and every member would copy, compare and store a page for each of those slots.
    fn in_order<'a>(&self, view: &'a ClusterView) -> Vec<(&'a (Priority, NodeId), &'a MoveQueue)> {
        let rank = |id| (view.nodes().get(id).map(|node| node.group.as_ref()), id);
        let start = self.resume_at.map(rank);
        let mut queues = Vec::from_iter(view.moves().queues());
        queues.sort_by_cached_key(|&(&(priority, node), _)| {
            let rank = (priority == Priority::New).then(|| rank(node));
            (priority, rank < start, rank)
        });
        queues
    }

    /// Where moves wait for each other's room, sends one item by way of a third node. If no node can
    /// take any, the moves are cancelled, and planned afresh from what the nodes hold.
    fn end_deadlock(
        &mut self,
        view: &mut ClusterView,
        dirty: &mut DirtySets,
        decision: &mut DecisionBuilder,
        allowances: &mut BTreeMap<NodeId, Allowance>,
    ) {
        let deadlocked = self.traffic.deadlocked(view);
        if deadlocked.is_empty() || decision.is_full() {
            return;
        }
        for transfer in deadlocked.iter().take(DETOURS_TRIED) {
            let ((id, item), planned) = (transfer.key, transfer.planned);
            for node in self.traffic.detours(view, transfer, &deadlocked) {
                let left = allowances.entry(node);
                let left = left.or_insert_with(|| Allowance::of(view, node));
                let first_half = PlannedMove { node, ..planned };
                if left.loads > left.reserved
                    && matches!(
                        readiness(view, id, item, first_half),
                        MoveReadiness::Ready { .. }
                    )
                {
                    let reason = planned.reason;
                    decision.add(id, [Step::Place { item, node, reason }]);
                    self.started.push((id, item, node));
                    return self.traffic.start_detour(transfer, node);
                }
            }
        }
        for transfer in deadlocked.iter().filter(|t| self.traffic.gives_up(t)) {
            let (id, item) = transfer.key;
            view.moves_mut().set(id, item, None);
            if !transfer.planned.is_balancing() {
                dirty.mark(id, Work::on(item.kind()));
            }
        }
    }
}

/// Whether the eviction or the pin that the move was planned for has ended since.
fn is_outdated(view: &ClusterView, id: CollectionId, item: Item, planned: PlannedMove) -> bool {
    let Some(collection) = view.placement().collection(id) else {
        return false;
    };
    match (planned.reason, planned.from) {
        (Reason::Drain, Some(from)) if view.nodes().staying().contains(from) => {
            let replica = item.replica().and_then(|id| collection.replicas.get(&id));
            let candidates =
                rules::candidates(view, collection, item.kind(), replica.map(|r| &**r));
            candidates.allowed.contains(from)
        }
        (Reason::Pinned, _) => {
            let slot = collection.slots.get(&item);
            slot.is_none_or(|slot| slot.pin.is_none())
        }
        _ => false,
    }
}

/// The kinds of item that the balancer may not move to `node` now.
fn kinds_on_hold(view: &ClusterView, node: NodeId) -> Work {
    let pools = view.nodes().get(node).into_iter().flat_map(Pool::of);
    let on_hold = pools.filter(|pool| !view.may_balance(pool));
    on_hold.fold(Work::NONE, |kinds, pool| kinds | Work::on(pool.kind()))
}

/// What a node can still be given in this decision.
struct Allowance {
    loads: u64,
    /// How many of `loads` only lost owners may use.
    reserved: u64,
    rows: u64,
    has_row_limit: bool,
}

impl Allowance {
    fn of(view: &ClusterView, id: NodeId) -> Self {
        let (node, totals) = (view.nodes().get(id), view.placement().totals(id));
        let max_loads = u64::from(view.placement().meta.settings.max_loads_per_node);
        let may_own = node.is_some_and(|node| node.spec.roles.data);
        let limit = node.and_then(rules::row_limit);
        Self {
            loads: max_loads.saturating_sub(totals.loading),
            reserved: u64::from(may_own) * (max_loads / RESERVED_PART),
            rows: limit.map_or(u64::MAX, |(max, _)| max.saturating_sub(totals.held_rows)),
            has_row_limit: limit.is_some(),
        }
    }
}

enum MoveReadiness {
    /// It can start, and adds this many rows to the node.
    Ready { rows: u64 },
    /// It cannot start until the item's slot changes.
    Busy,
    /// The node may no longer hold the item.
    Invalid,
}

fn readiness(view: &ClusterView, id: CollectionId, item: Item, to: PlannedMove) -> MoveReadiness {
    let placement = view.placement();
    let both = placement.collection(id).zip(view.nodes().get(to.node));
    let Some((collection, _)) = both.filter(|(c, node)| placement.may_hold(c, item, node)) else {
        return MoveReadiness::Invalid;
    };
    let slot = collection.slots.get(&item);
    let target = slot.and_then(Slot::target);
    let in_flight = target.is_some_and(|target| target.phase != Phase::Serving);
    match slot.and_then(|slot| slot.on(to.node)) {
        // A node can't load what it is still releasing, and the balancer interrupts no load.
        Some(copy) if copy.phase == Phase::Releasing => MoveReadiness::Busy,
        _ if in_flight && to.is_balancing() => MoveReadiness::Busy,
        Some(_) => MoveReadiness::Ready { rows: 0 },
        None => MoveReadiness::Ready { rows: to.rows },
    }
}
