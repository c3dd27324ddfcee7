//! Starts as much of the agenda as each node has room for, the most pressing first.

use std::collections::BTreeMap;

use super::agenda::{Intent, Priority};
use super::draft::Turn;
use super::planner::Planner;
use super::planner_state::{PlannerState, Work};
use super::roster::Pool;
use crate::state::placement::{CollectionId, Item, NodeId, Phase, Step};

/// This part of `max-loads-per-node` is kept for lost owners, since a channel takes no writes
/// until it has one, and other loads can take minutes.
const RESERVED_PART: u64 = 8;

/// What a node can still be given in this decision.
struct Allowance {
    loads: u64,
    /// Of `loads`, those that only lost owners get.
    reserved: u64,
    rows: u64,
}

enum Readiness {
    /// It takes this many more rows.
    Ready(u64),
    /// Not until the item's slot changes.
    Busy,
    /// The node has changed since it was chosen.
    Void,
}

impl Planner {
    pub(super) fn issue(&mut self, turn: &mut Turn) {
        let planner_state = &self.planner_state;
        let mut allowances = BTreeMap::new();
        let (mut busy, mut void) = (Vec::new(), Vec::new());
        for (priority, node, queue) in self.lanes.iter() {
            let held = match priority {
                Priority::Balance => kinds_not_balanced(planner_state, node),
                _ => Work::NONE,
            };
            if planner_state.unreachable.contains(node)
                || planner_state.placement.meta.window_open
                || (priority == Priority::Balance && !planner_state.balancing_is_on())
            {
                continue;
            }
            let left = allowances
                .entry(node)
                .or_insert_with(|| allowance(planner_state, node));
            let kept = match priority {
                Priority::LostOwner => 0,
                _ => left.reserved,
            };
            for &(id, item) in queue {
                if left.loads <= kept || turn.draft.is_full() {
                    break;
                }
                let work = Work::on(item.kind());
                let waits = held.has(work) || turn.awaits(id, Work::REPLICAS | work);
                let Some(intent) = planner_state.agenda.get(id, item).filter(|_| !waits) else {
                    continue;
                };
                match readiness(planner_state, id, item, intent) {
                    Readiness::Ready(rows) if rows <= left.rows => {
                        (left.loads, left.rows) = (left.loads - 1, left.rows - rows);
                        turn.draft.add(
                            id,
                            [Step::Place {
                                item,
                                node,
                                reason: intent.reason,
                            }],
                        );
                        self.issued.push((id, item, node));
                    }
                    Readiness::Busy => busy.push((id, item, intent)),
                    Readiness::Ready(_) | Readiness::Void => void.push((id, item)),
                }
            }
        }
        for (id, item, intent) in busy {
            self.lanes.leave(id, item, intent);
        }
        for (id, item) in void {
            self.planner_state
                .agenda
                .set(&mut self.lanes, id, item, None);
            self.planner_state.wake(id, Work::on(item.kind()));
        }
    }
}

/// The kinds of item that the balancer may not move to `node` now.
fn kinds_not_balanced(planner_state: &PlannerState, node: NodeId) -> Work {
    let pools = planner_state
        .roster
        .node(node)
        .into_iter()
        .flat_map(Pool::of);
    pools
        .filter(|pool| !planner_state.may_balance(pool))
        .fold(Work::NONE, |kinds, pool| kinds | Work::on(pool.kind()))
}

fn allowance(planner_state: &PlannerState, node: NodeId) -> Allowance {
    let totals = planner_state.placement.totals(node);
    let spec = planner_state.roster.node(node).map(|node| &node.spec);
    let max_rows = spec.and_then(|spec| spec.max_rows);
    let max_loads = u64::from(planner_state.placement.meta.settings.max_loads_per_node);
    Allowance {
        loads: max_loads.saturating_sub(totals.loading),
        reserved: spec
            .filter(|spec| spec.roles.data)
            .map_or(0, |_| max_loads / RESERVED_PART),
        rows: max_rows.map_or(u64::MAX, |max| max.saturating_sub(totals.held_rows)),
    }
}

fn readiness(
    planner_state: &PlannerState,
    id: CollectionId,
    item: Item,
    intent: Intent,
) -> Readiness {
    let placement = &planner_state.placement;
    let parties = placement
        .collection(id)
        .zip(planner_state.roster.node(intent.node));
    let Some((collection, _)) =
        parties.filter(|(collection, node)| placement.may_hold(collection, item, node))
    else {
        return Readiness::Void;
    };
    let slot = collection.slots.get(&item);
    let under_way = slot
        .and_then(|slot| slot.target())
        .is_some_and(|target| target.phase != Phase::Serving);
    match slot.and_then(|slot| slot.on(intent.node)) {
        // A node can't load what it is still releasing, and the balancer cuts no load short.
        Some(copy) if copy.phase == Phase::Releasing => Readiness::Busy,
        _ if under_way && intent.is_balancing() => Readiness::Busy,
        Some(_) => Readiness::Ready(0),
        None => Readiness::Ready(intent.rows),
    }
}
