//! Items that are spread over the same nodes, and what each of them needs.

use super::agenda::Intent;
use super::balance::Hold;
use super::outlook::Outlook;
use super::roster::Pool;
use crate::model::ReplicaId;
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
    /// The solver's `Family::held_back`.
    pub held_back: bool,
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
        let mut entry = Entry {
            item,
            rows,
            target: slot.target().map(|target| target.node),
            intent: self.outlook.agenda.get(self.collection.id(), item),
            need: Need::Nothing(Hold::Settled),
            suspect: slot.failure.is_some(),
        };
        entry.need = self.need(&entry, slot, steps);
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
            .and_then(|_| self.outlook.backoff.rest(self.collection.id(), item));
        let resting = rest.is_some_and(|rest| rest.needed > self.outlook.now);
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
                _ if rest.is_some_and(|rest| rest.optional > self.outlook.now) => {
                    Need::Nothing(Hold::Fixed)
                }
                Phase::Serving => Need::Nothing(Hold::Settled),
                _ => Need::Nothing(Hold::Busy),
            },
            _ if resting => Need::Rest,
            Some(_) => self.any_node(slot, Reason::Drain),
            None if entry.suspect => self.any_node(slot, Reason::Retry),
            None if slot.last.is_some() => self.any_node(slot, Reason::Recovery),
            None => self.any_node(slot, Reason::Unplaced),
        }
    }

    /// A load is given up only once, or one that simply takes long would never end.
    fn hangs(&self, item: Item, load: &Assignment) -> bool {
        load.id.0 <= self.outlook.hung_up_to
            && self.open.iter().any(|node| node != load.node)
            && !self
                .outlook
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
        let outlook = self.outlook;
        let home = entry.target.filter(|&node| self.allowed.contains(node));
        let mut takers = self.allowed.intersection(&outlook.roster.working);
        let possible = match pin {
            Pin::To(node) if home == Some(node) => return Some(Need::Nothing(Hold::Fixed)),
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
        let fits = |node| {
            entry.planned() == Some(node)
                || slot.on(node).is_some()
                || outlook.room(node) >= entry.rows
        };
        let node = match (pin, home) {
            // A pin is not worth leaving the item unserved for.
            (Pin::To(node), None)
                if failed_on(slot, node) || outlook.absent.contains(node) || !fits(node) =>
            {
                return None;
            }
            (Pin::AwayFrom(_), None) => return None,
            // It was on its way already. Placing it there again fixes the pin.
            (Pin::AwayFrom(node), Some(home)) if home != node => home,
            _ if resting => return Some(Need::Rest),
            (Pin::To(node), _) => node,
            (Pin::AwayFrom(node), _) if self.open.iter().any(|other| other != node) => {
                return Some(self.any_node(slot, Reason::Pinned));
            }
            // Such as a reader on its replica's only streaming node.
            (Pin::AwayFrom(_), _) => {
                let load = |node| outlook.placement.totals(node).readers;
                takers.iter().min_by_key(|&node| {
                    (
                        failed_on(slot, node),
                        outlook.absent.contains(node),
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
