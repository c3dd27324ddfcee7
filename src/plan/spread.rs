//! Items that are spread over the same nodes, and what each of them needs.

use super::agenda::Intent;
use super::balance::Mobility;
use super::planner_state::PlannerState;
use super::roster::Pool;
use crate::model::{ClusterVersion, ReplicaId};
use crate::state::placement::{
    Assignment, Collection, CollectionId, Item, NodeId, NodeSet, Phase, Pin, Reason, Slot, Step,
};

/// A collection's owners, or a replica's readers or segments.
#[derive(Debug)]
pub(super) struct Spread {
    pub collection: CollectionId,
    pub replica: Option<ReplicaId>,
    pub pool: Pool,
    /// Where items may be sent.
    pub open: NodeSet,
    pub entries: Vec<Entry>,
    /// The solver's `BalanceGroup::limited_by_pool`.
    pub limited_by_pool: bool,
}

#[derive(Debug)]
pub(super) struct Entry {
    pub item: Item,
    pub rows: u64,
    pub target: Option<NodeId>,
    pub intent: Option<Intent>,
    pub need: Need,
    /// Its last load failed.
    pub suspect: bool,
    /// The node that serves it, if a move from there is likely to fail.
    pub stuck_on: Option<NodeId>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Need {
    /// It may stay at its target.
    Nothing(Mobility),
    /// The same, but it is about to go or is likely to, so nothing should move on its account.
    Disregard,
    /// It has to go to this node.
    Node(NodeId, Reason),
    /// The same, but it doesn't fit under that node's `max-rows`.
    Room(NodeId),
    /// It has to go to some node.
    AnyNode {
        reason: Reason,
        preferred: Option<NodeId>,
        barred: Vec<NodeId>,
    },
    /// It has to go somewhere, but its last attempt failed too recently.
    Rest,
}

impl Entry {
    /// Where the totals count it, agenda included.
    pub(super) fn planned(&self) -> Option<NodeId> {
        self.intent.map(|intent| intent.node).or(self.target)
    }
}

impl Spread {
    /// What it costs to solve, in the units of the planner's budget.
    pub(super) fn size(&self) -> usize {
        self.entries.len() + self.open.len() / 2 + 4
    }
}

/// What a checker finds: items for the solver, and steps that take no choice of a node.
#[derive(Debug, Default)]
pub(super) struct Findings {
    pub spreads: Vec<Spread>,
    pub steps: Vec<Step>,
}

/// Works out the needs of items that have the same nodes to choose from.
pub(super) struct Assessor<'a> {
    pub planner_state: &'a PlannerState,
    pub collection: &'a Collection,
    /// Where an item may stay, or be pinned.
    pub allowed: &'a NodeSet,
    pub open: &'a NodeSet,
}

impl Assessor<'_> {
    pub(super) fn assess(
        &self,
        item: Item,
        rows: u64,
        slot: Option<&Slot>,
        steps: &mut Vec<Step>,
    ) -> Entry {
        let vacant = Slot::default();
        let slot = slot.unwrap_or(&vacant);
        let may_fail = slot.failure.is_some()
            || self
                .planner_state
                .backoff
                .may_still_fail(self.collection.id(), item);
        let mut entry = Entry {
            item,
            rows,
            target: slot.target().map(|target| target.node),
            intent: self.planner_state.agenda.get(self.collection.id(), item),
            need: Need::Nothing(Mobility::Movable),
            suspect: slot.failure.is_some(),
            stuck_on: slot.active().filter(|_| may_fail).map(|copy| copy.node),
        };
        entry.need = self.need(&entry, slot, steps);
        if matches!(entry.need, Need::Nothing(_)) && self.failure_is_stale(&entry, slot) {
            steps.push(Step::ClearFailure { item });
        }
        entry
    }

    fn need(&self, entry: &Entry, slot: &Slot, steps: &mut Vec<Step>) -> Need {
        let item = entry.item;
        let well_placed =
            |copy: Option<&Assignment>| copy.map(|copy| self.allowed.contains(copy.node));
        let (incoming, active) = (well_placed(slot.incoming()), well_placed(slot.active()));
        if (incoming, active) == (Some(false), Some(true)) {
            steps.push(Step::Cancel {
                item,
                reason: Reason::Drain,
            });
            return Need::Disregard;
        }
        let rest = slot
            .failure
            .as_ref()
            .and_then(|_| self.planner_state.backoff.rest(self.collection.id(), item));
        let resting = rest.is_some_and(|rest| rest.needed > self.planner_state.now);
        if let Some(need) = slot
            .pin
            .and_then(|pin| self.pinned_need(entry, slot, pin, resting, steps))
        {
            return need;
        }
        match slot.target() {
            Some(target) if self.allowed.contains(target.node) => match target.phase {
                Phase::Loading if active != Some(true) && self.hangs(item, target) => {
                    Need::AnyNode {
                        reason: Reason::Slow,
                        preferred: None,
                        barred: vec![target.node],
                    }
                }
                _ if entry.suspect && active.is_none() => Need::Disregard,
                _ if rest.is_some_and(|rest| rest.optional > self.planner_state.now) => {
                    Need::Nothing(Mobility::Fixed)
                }
                Phase::Serving => Need::Nothing(Mobility::Movable),
                _ => Need::Nothing(Mobility::Busy),
            },
            _ if resting => Need::Rest,
            Some(_) => self.any_node(entry, slot, Reason::Drain),
            None if entry.suspect => self.any_node(entry, slot, Reason::Retry),
            None if slot.last.is_some() => self.any_node(entry, slot, Reason::Recovery),
            None => self.any_node(entry, slot, Reason::Unplaced),
        }
    }

    /// A load is given up only once, or one that simply takes long would never end.
    fn hangs(&self, item: Item, load: &Assignment) -> bool {
        load.id.0 <= self.planner_state.hung_up_to
            && self.open.iter().any(|node| node != load.node)
            && !self
                .planner_state
                .second_tries
                .contains(&(self.collection.id(), item))
    }

    /// `None` if the pin has no say in it.
    fn pinned_need(
        &self,
        entry: &Entry,
        slot: &Slot,
        pin: Pin,
        resting: bool,
        steps: &mut Vec<Step>,
    ) -> Option<Need> {
        let planner_state = self.planner_state;
        let home = entry.target.filter(|&node| self.allowed.contains(node));
        let mut takers = self.allowed.intersection(&planner_state.roster.working);
        let possible = match pin {
            Pin::To(node) if home == Some(node) => return Some(Need::Nothing(Mobility::Fixed)),
            Pin::To(node) => takers.contains(node),
            Pin::AwayFrom(node) => {
                takers.remove(node);
                !takers.is_empty() && home.is_none_or(|home| home == node || takers.contains(home))
            }
        };
        if !possible {
            steps.push(Step::Unpin { item: entry.item });
            return None;
        }
        let fits = |node| self.fits(entry, slot, node);
        let node = match (pin, home) {
            // A pin is not worth leaving the item unserved for.
            (Pin::To(node), None)
                if self.failed_on(entry.item, slot, node)
                    || planner_state.absent.contains(node)
                    || !fits(node) =>
            {
                return None;
            }
            (Pin::AwayFrom(_), None) => return None,
            // It was on its way already. Placing it there again fixes the pin.
            (Pin::AwayFrom(node), Some(home)) if home != node => home,
            _ if resting => return Some(Need::Rest),
            (Pin::To(node), _) => node,
            (Pin::AwayFrom(node), _) if self.open.iter().any(|other| other != node) => {
                return Some(self.any_node(entry, slot, Reason::Pinned));
            }
            // Such as a reader on its replica's only streaming node.
            (Pin::AwayFrom(_), _) => {
                let load = |node| planner_state.placement.totals(node).readers;
                takers.iter().min_by_key(|&node| {
                    (
                        self.failed_on(entry.item, slot, node),
                        planner_state.absent.contains(node),
                        load(node),
                    )
                })?
            }
        };
        Some(if fits(node) {
            Need::Node(node, Reason::Pinned)
        } else {
            Need::Room(node)
        })
    }

    /// Whether a served item's failed moves are of no more interest: the nodes that failed have
    /// gone or restarted, or the move has not been wanted for a while.
    fn failure_is_stale(&self, entry: &Entry, slot: &Slot) -> bool {
        let planner_state = self.planner_state;
        let Some(failure) = &slot.failure else {
            return false;
        };
        let Some(attempts) = planner_state
            .backoff
            .attempts(self.collection.id(), entry.item)
        else {
            return false;
        };
        let unchanged = |&node: &NodeId| {
            let node = planner_state.roster.node(node);
            node.is_some_and(|node| node.is_up() && node.since <= attempts.topology)
        };
        planner_state.placement.version() >= ClusterVersion::V2
            && slot.is_stable()
            && entry.intent.is_none()
            && (attempts.rest.stale() <= planner_state.now || !failure.nodes.iter().any(unchanged))
    }

    pub(super) fn any_node(&self, entry: &Entry, slot: &Slot, reason: Reason) -> Need {
        let shunted = match slot.pin {
            Some(Pin::AwayFrom(node)) if reason == Reason::Pinned => Some(node),
            _ => None,
        };
        let mut barred = Vec::from_iter(shunted);
        let next = self.next_to_try(entry, slot, reason, shunted);
        if !next.is_empty() {
            if next.intersection(self.open).is_empty() {
                let planned = entry.planned().filter(|&node| next.contains(node));
                let turn = entry.item.channel() as usize % next.len();
                if let Some(node) = planned.or_else(|| next.iter().nth(turn)) {
                    return Need::Node(node, reason);
                }
            }
            barred.extend(self.open.difference(&next).iter());
        }
        let lingering = slot
            .assignments
            .iter()
            .find(|a| a.phase == Phase::Lingering)
            .map(|a| a.node);
        let preferred = lingering
            .or(slot.last.as_ref().map(|last| last.node))
            .filter(|node| !barred.contains(node));
        Need::AnyNode {
            reason,
            preferred,
            barred,
        }
    }

    /// The nodes whose turn it is to try an item that has failed: those with room that have not
    /// failed it, or else the one that did so longest ago. An item that must be placed also goes to
    /// nodes that are not open, such as those in back-off. Empty if it has no failure or no choice.
    fn next_to_try(
        &self,
        entry: &Entry,
        slot: &Slot,
        reason: Reason,
        except: Option<NodeId>,
    ) -> NodeSet {
        let planner_state = self.planner_state;
        let Some(failure) = &slot.failure else {
            return NodeSet::default();
        };
        let nodes = match reason {
            Reason::Retry | Reason::Drain => planner_state.eligible_among(self.allowed),
            _ => self.open.clone(),
        };
        let attempts = planner_state
            .backoff
            .attempts(self.collection.id(), entry.item);
        let rank = |node: NodeId| {
            (
                attempts.is_some_and(|attempts| attempts.tried.contains(node)),
                failure.nodes.iter().position(|&failed| failed == node),
            )
        };
        let candidates = || {
            let others = nodes.iter().filter(|&node| Some(node) != except);
            others.filter(|&node| self.fits(entry, slot, node))
        };
        let first = candidates().map(rank).min();
        candidates()
            .filter(|&node| Some(rank(node)) == first)
            .collect()
    }

    fn fits(&self, entry: &Entry, slot: &Slot, node: NodeId) -> bool {
        entry.planned() == Some(node)
            || slot.on(node).is_some()
            || self.planner_state.room(node) >= entry.rows
    }

    pub(super) fn failed_on(&self, item: Item, slot: &Slot, node: NodeId) -> bool {
        let attempts = || {
            self.planner_state
                .backoff
                .attempts(self.collection.id(), item)
        };
        slot.failure.as_ref().is_some_and(|failure| {
            failure.nodes.contains(&node)
                || attempts().is_some_and(|attempts| attempts.tried.contains(node))
        })
    }
}
