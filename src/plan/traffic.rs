//! Orders the moves of items that use resources. A move waits until its node has room for the item,
//! and a balancing move also until little enough load is in flight.

use std::collections::{BTreeMap, BTreeSet};

use super::check;
use super::rules::{self, amounts};
use super::view::{ClusterView, PlannedMove};
use crate::model::{Amount, Amounts};
use crate::state::placement::{CollectionId, Item, NodeId, Phase, Slot};

/// The balancer has at most one part in this many of a node's load on its way from that node, and
/// as much on its way to any one node. A single item may be larger.
const IN_FLIGHT_PART: Amount = 4;

type Key = (CollectionId, Item);

/// A move of an item that uses resources.
#[derive(Clone, Debug)]
pub(super) struct Transfer {
    pub key: Key,
    pub planned: PlannedMove,
    uses: Amounts,
}

#[derive(Debug, Default)]
pub(super) struct Traffic {
    /// Started by this leader, and not yet released by their source.
    in_flight: Vec<Transfer>,
    /// The second halves of the detours in the last decision.
    onward: Vec<Transfer>,
    /// Needed moves that were cancelled for lack of room. If they are planned again, they wait.
    cancelled: BTreeMap<Key, NodeId>,
    round: Round,
}

#[derive(Debug, Default)]
struct Round {
    /// What this round's decision adds to each node.
    arriving: BTreeMap<NodeId, Amounts>,
    /// The load that is on its way from each node, and to each.
    sending: BTreeMap<NodeId, Amounts>,
    receiving: BTreeMap<NodeId, Amounts>,
    /// The moves whose node has no room yet.
    blocked: Vec<Transfer>,
}

impl Round {
    fn count(&mut self, transfer: &Transfer) {
        if let Some(from) = transfer.planned.from {
            let (to, uses) = (transfer.planned.node, &transfer.uses);
            self.sending.entry(from).or_default().add(uses);
            self.receiving.entry(to).or_default().add(uses);
        }
    }

    /// `reserved` is taken on the move's node as well.
    fn has_room(&self, view: &ClusterView, transfer: &Transfer, reserved: &Amounts) -> bool {
        let node = transfer.planned.node;
        let mut arriving = self.arriving.get(&node).cloned().unwrap_or_default();
        if !reserved.is_empty() {
            arriving.add(reserved);
        }
        amounts::lacks_after(view, node, &arriving, &transfer.uses).is_none()
    }

    fn is_capped(&self, view: &ClusterView, transfer: &Transfer) -> bool {
        let planned = transfer.planned;
        let Some(from) = planned.from.filter(|_| planned.is_balancing()) else {
            return false;
        };
        let ends = [self.sending.get(&from), self.receiving.get(&planned.node)];
        ends.into_iter().flatten().any(|moving| {
            transfer.uses.iter().any(|(name, uses)| {
                let load = view.held(from).get(name).unwrap_or(0);
                let total = moving.get(name).map(|moving| moving + uses);
                total.is_some_and(|total| total * IN_FLIGHT_PART > load)
            })
        })
    }
}

fn slot(view: &ClusterView, (id, item): Key) -> Option<&Slot> {
    view.placement().collection(id)?.slots.get(&item)
}

impl Traffic {
    /// Plans the second half of each detour whose first half has started.
    pub(super) fn continue_detours(&mut self, view: &mut ClusterView) {
        for Transfer { key, planned, uses } in std::mem::take(&mut self.onward) {
            let target = slot(view, key).and_then(Slot::target);
            if target.map(|target| target.node) == planned.from {
                view.moves_mut().set(key.0, key.1, Some(planned));
                view.moves_mut().weigh(key.0, key.1, Some(uses));
            }
        }
    }

    pub(super) fn start_round(&mut self, view: &ClusterView) {
        self.round = Round::default();
        self.in_flight.retain(|transfer| {
            let planned = transfer.planned;
            let copy = |node: Option<NodeId>| {
                slot(view, transfer.key)?
                    .on(node?)
                    .filter(|a| !a.phase.is_standby())
            };
            let (Some(source), Some(target)) = (copy(planned.from), copy(Some(planned.node)))
            else {
                return false;
            };
            let arriving = target.phase.is_incoming() || target.phase == Phase::Granted;
            if arriving {
                self.round.count(transfer);
            }
            arriving || source.phase.is_leaving()
        });
    }

    /// Whether the move may start now. If so, it is counted as started. `orphaned` gives what its node's orphans use.
    pub(super) fn admit<'a>(
        &mut self,
        view: &ClusterView,
        key: Key,
        planned: PlannedMove,
        orphaned: impl FnOnce() -> &'a Amounts,
    ) -> bool {
        let collection = view.placement().collection(key.0);
        let Some(uses) = collection.and_then(|collection| view.uses(collection, key.1)) else {
            return true;
        };
        let transfer = Transfer { key, planned, uses };
        let has_copy = slot(view, key)
            .is_some_and(|slot| slot.on(planned.node).is_some_and(|a| !a.phase.is_standby()));
        let ownerless = key.1.is_owner() && planned.from.is_none();
        if !has_copy && !ownerless && !self.round.has_room(view, &transfer, orphaned()) {
            // Orphans are soon adopted or declined, so waiting for them is no deadlock.
            if !self.round.has_room(view, &transfer, &Amounts::NONE) {
                self.round.blocked.push(transfer);
            }
            return false;
        }
        if self.round.is_capped(view, &transfer) {
            return false;
        }
        if !has_copy {
            let arriving = self.round.arriving.entry(planned.node).or_default();
            arriving.add(&transfer.uses);
        }
        self.round.count(&transfer);
        self.cancelled.clear();
        self.in_flight.push(transfer);
        true
    }

    /// The moves of this round that wait for room which nothing is going to free.
    pub(super) fn deadlocked(&mut self, view: &ClusterView) -> Vec<Transfer> {
        let mut blocked = std::mem::take(&mut self.round.blocked);
        if blocked.is_empty() {
            return blocked;
        }
        let mut held_up = BTreeMap::<NodeId, usize>::new();
        for from in blocked.iter().filter_map(|transfer| transfer.planned.from) {
            *held_up.entry(from).or_default() += 1;
        }
        let will_send = |node: &NodeId| {
            let held_up = held_up.get(node).copied().unwrap_or(0);
            view.balancing_is_on() && view.moves().flow(*node).departures > held_up
        };
        let targets = blocked.iter().map(|transfer| transfer.planned.node);
        let sources = self.in_flight.iter().filter_map(|t| t.planned.from);
        let mut freeing: BTreeSet<_> = targets.filter(will_send).chain(sources).collect();
        loop {
            let before = blocked.len();
            blocked.retain(|transfer| {
                let will_start = freeing.contains(&transfer.planned.node);
                freeing.extend(transfer.planned.from.filter(|_| will_start));
                !will_start
            });
            if blocked.len() == before {
                return blocked;
            }
        }
    }

    /// The nodes on which the item could wait, if its leaving lets another of these moves start.
    pub(super) fn detours(
        &self,
        view: &ClusterView,
        transfer: &Transfer,
        deadlocked: &[Transfer],
    ) -> Vec<NodeId> {
        let ((id, item), planned) = (transfer.key, transfer.planned);
        let unblocks = |other: &Transfer| {
            Some(other.planned.node) == planned.from && {
                let mut extra = other.uses.clone();
                extra.subtract(&transfer.uses);
                amounts::lacks_after(view, other.planned.node, &Amounts::NONE, &extra).is_none()
            }
        };
        let collection = view.placement().collection(id);
        let Some(collection) =
            collection.filter(|_| planned.is_balancing() && deadlocked.iter().any(unblocks))
        else {
            return Vec::new();
        };
        let sets = check::items(view, collection, item.kind()).sets;
        let set = (sets.iter()).find(|set| set.entries.iter().any(|entry| entry.item == item));
        let suits = |&node: &NodeId| {
            slot(view, transfer.key).is_some_and(|slot| slot.on(node).is_none())
                && !view.orphans().contains_key(&node)
                && rules::room(view, node) >= planned.rows
                && rules::lacks(view, node, &transfer.uses).is_none()
        };
        let nodes = set.into_iter().flat_map(|set| set.nodes.iter());
        nodes.filter(suits).collect()
    }

    /// Records that the item has been sent to `via`, from where it goes on to its planned node.
    pub(super) fn start_detour(&mut self, transfer: &Transfer, via: NodeId) {
        let (mut first, mut second) = (transfer.clone(), transfer.clone());
        (first.planned.node, second.planned.from) = (via, Some(via));
        self.in_flight.push(first);
        self.onward.push(second);
    }

    /// Whether to cancel a move that can't start. A needed move is cancelled only once, or one that
    /// has no choice of node would be planned and cancelled without pause.
    pub(super) fn gives_up(&mut self, transfer: &Transfer) -> bool {
        let node = transfer.planned.node;
        transfer.planned.is_balancing() || self.cancelled.insert(transfer.key, node) != Some(node)
    }
}
