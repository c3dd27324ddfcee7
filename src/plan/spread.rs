//! Items that are spread over the same nodes, and what each of them needs.

use super::agenda::Intent;
use super::balance::Hold;
use super::outlook::Outlook;
use super::roster::Pool;
use crate::model::ReplicaId;
use crate::state::placement::{
    Collection, CollectionId, Item, NodeId, NodeSet, Phase, Pin, Reason, Slot, Step,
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
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Need {
    /// It may stay at its target.
    Nothing(Hold),
    /// The same, but it is about to go or is likely to, so nothing should move on its account.
    Disregard,
    /// It has to go to this node.
    Node(NodeId, Reason),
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
    pub outlook: &'a Outlook,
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
        Entry {
            item,
            rows,
            target: slot.target().map(|target| target.node),
            intent: self.outlook.agenda.get(self.collection.id(), item),
            need: self.need(item, slot, steps),
            suspect: slot.failure.is_some(),
        }
    }

    fn need(&self, item: Item, slot: &Slot, steps: &mut Vec<Step>) -> Need {
        let may_stay = |node: NodeId| self.allowed.contains(node);
        if slot.incoming().is_some_and(|a| !may_stay(a.node))
            && slot.active().is_some_and(|a| may_stay(a.node))
        {
            steps.push(Step::Cancel {
                item,
                reason: Reason::Drain,
            });
            return Need::Disregard;
        }
        let home = slot
            .target()
            .map(|target| target.node)
            .filter(|&node| may_stay(node));
        let rest = slot
            .failure
            .as_ref()
            .and_then(|_| self.outlook.backoff.rest(self.collection.id(), item));
        let resting = rest.is_some_and(|rest| rest.needed > self.outlook.now);
        match slot.pin {
            Some(Pin::To(node)) if home == Some(node) => return Need::Nothing(Hold::Fixed),
            Some(Pin::To(node))
                if !may_stay(node) || !self.outlook.roster.working.contains(node) =>
            {
                steps.push(Step::Unpin { item });
            }
            // A pin is not worth leaving the item unserved for.
            Some(Pin::To(node))
                if home.is_none()
                    && (failed_on(slot, node) || self.outlook.absent.contains(node)) => {}
            Some(Pin::To(_)) if resting => return Need::Rest,
            Some(Pin::To(node)) => return Need::Node(node, Reason::Pinned),
            Some(Pin::AwayFrom(node)) if home == Some(node) => {
                return if resting {
                    Need::Rest
                } else {
                    self.any_node(slot, Reason::Pinned)
                };
            }
            // It was on its way already. Placing it there again fixes the pin.
            Some(Pin::AwayFrom(_)) => match home {
                Some(node) if self.outlook.roster.working.contains(node) => {
                    return Need::Node(node, Reason::Pinned);
                }
                Some(_) => steps.push(Step::Unpin { item }),
                None => {}
            },
            None => {}
        }
        match (home, slot.target()) {
            (Some(_), _) if slot.failure.is_some() && slot.active().is_none() => Need::Disregard,
            (Some(_), _) if rest.is_some_and(|rest| rest.optional > self.outlook.now) => {
                Need::Nothing(Hold::Fixed)
            }
            (Some(_), Some(target)) if target.phase == Phase::Serving => {
                Need::Nothing(Hold::Settled)
            }
            (Some(_), _) => Need::Nothing(Hold::Busy),
            (None, _) if resting => Need::Rest,
            (None, Some(_)) => self.any_node(slot, Reason::Drain),
            (None, None) if slot.failure.is_some() => self.any_node(slot, Reason::Retry),
            (None, None) if slot.last.is_some() => self.any_node(slot, Reason::Recovery),
            (None, None) => self.any_node(slot, Reason::Unplaced),
        }
    }

    pub(super) fn any_node(&self, slot: &Slot, reason: Reason) -> Need {
        let shunted = match slot.pin {
            Some(Pin::AwayFrom(node)) if reason == Reason::Pinned => Some(node),
            _ => None,
        };
        let failed = slot
            .failure
            .iter()
            .flat_map(|failure| &failure.nodes)
            .copied();
        let mut barred: Vec<_> = failed
            .filter(|&node| self.open.contains(node) && Some(node) != shunted)
            .collect();
        // Once every node has failed it, the one that did so longest ago gets another try.
        if !barred.is_empty()
            && self
                .open
                .iter()
                .all(|node| barred.contains(&node) || Some(node) == shunted)
        {
            barred.remove(0);
        }
        barred.extend(shunted);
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
}

pub(super) fn failed_on(slot: &Slot, node: NodeId) -> bool {
    slot.failure
        .as_ref()
        .is_some_and(|failure| failure.nodes.contains(&node))
}
