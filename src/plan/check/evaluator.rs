//! Works out what one item needs, from its slot, its pin and its failed loads.

use std::rc::Rc;

use super::home::Homes;
use super::item_set::{Entry, Requirement};
use crate::model::ClusterVersion;
use crate::plan::balance::Mobility;
use crate::plan::rules::{self, Candidates};
use crate::plan::view::{Attempts, ClusterView};
use crate::state::placement::{
    Assignment, Collection, CollectionId, Item, NodeId, NodeSet, Phase, Pin, Reason, Slot, Step,
};

/// Evaluates items of one collection that have the same candidate nodes.
pub(super) struct ItemEvaluator<'a> {
    view: &'a ClusterView,
    id: CollectionId,
    candidates: &'a Candidates,
    /// Where the solver may send the items: some or all of the preferred candidates.
    nodes: &'a NodeSet,
    homes: Rc<Homes<'a>>,
}

impl<'a> ItemEvaluator<'a> {
    pub(super) fn new(
        view: &'a ClusterView,
        collection: &'a Collection,
        candidates: &'a Candidates,
    ) -> Self {
        let nodes = &candidates.preferred;
        Self {
            view,
            id: collection.id(),
            candidates,
            nodes,
            homes: Rc::new(Homes::new(view, collection, candidates)),
        }
    }

    pub(super) fn limited_to(&self, nodes: &'a NodeSet) -> Self {
        let homes = self.homes.clone();
        Self {
            nodes,
            homes,
            ..*self
        }
    }

    /// Adds to `steps` what the item needs without the solver, such as an unpin.
    pub(super) fn evaluate(
        &self,
        item: Item,
        rows: u64,
        slot: Option<&Slot>,
        steps: &mut Vec<Step>,
    ) -> Entry {
        let vacant = Slot::default();
        let slot = slot.unwrap_or(&vacant);
        let failed = slot.failure.is_some();
        let may_fail = failed || self.view.backoff().may_still_fail(self.id, item);
        let mut entry = Entry {
            item,
            rows,
            target: slot.target().map(|target| target.node),
            pending: self.view.moves().get(self.id, item),
            needs: Requirement::Stay(Mobility::Movable),
            failed,
            stuck_on: slot.active().filter(|_| may_fail).map(|copy| copy.node),
        };
        entry.needs = self.requirement(&entry, slot, steps);
        if matches!(entry.needs, Requirement::Stay(_)) && self.failure_is_stale(&entry, slot) {
            steps.push(Step::ClearFailure { item });
        }
        entry
    }

    fn attempts(&self, item: Item, slot: &Slot) -> Option<&Attempts> {
        slot.failure.as_ref()?;
        self.view.backoff().attempts(self.id, item)
    }

    fn requirement(&self, entry: &Entry, slot: &Slot, steps: &mut Vec<Step>) -> Requirement {
        let (item, now) = (entry.item, self.view.now());
        let allowed = |copy: &Assignment| self.candidates.allowed.contains(copy.node);
        let (incoming, active) = (slot.incoming().map(allowed), slot.active().map(allowed));
        if (incoming, active) == (Some(false), Some(true)) {
            let reason = Reason::Drain;
            steps.push(Step::Cancel { item, reason });
            return Requirement::Ignore;
        }
        let fits = |node| self.fits(entry, slot, node);
        if let Some(requirement) = self.homes.requirement(item, slot, fits, steps) {
            return requirement;
        }
        let attempts = self.attempts(item, slot);
        let in_backoff = attempts.is_some_and(|attempts| attempts.retry_at > now);
        if let Some(pinned) = self.pinned(entry, slot, in_backoff, steps) {
            return pinned;
        }
        match slot.target() {
            Some(target) if allowed(target) => match target.phase {
                Phase::Loading if active != Some(true) && self.is_too_slow(item, target) => {
                    Requirement::AnyNode {
                        reason: Reason::Slow,
                        preferred: None,
                        excluded: vec![target.node],
                    }
                }
                _ if entry.failed && active.is_none() => Requirement::Ignore,
                // Most owners load, and so fail, only after their grant.
                Phase::Granted if entry.failed => Requirement::Ignore,
                _ if attempts.is_some_and(|attempts| attempts.balance_at > now) => {
                    Requirement::Stay(Mobility::Fixed)
                }
                Phase::Serving => Requirement::Stay(Mobility::Movable),
                _ => Requirement::Stay(Mobility::Busy),
            },
            _ if in_backoff => Requirement::BackOff,
            // The lost node's teardown may promote a standby, and a move planned now would take the channel off it.
            Some(target)
                if slot.standbys().next().is_some()
                    && self.view.placement().is_lost(target.node) =>
            {
                Requirement::Ignore
            }
            Some(_) => self.any_node(entry, slot, Reason::Drain),
            None if entry.failed => self.any_node(entry, slot, Reason::Retry),
            None if slot.last.is_some() => self.any_node(entry, slot, Reason::Recovery),
            None => match self.superseded_owner(slot) {
                Some(node) => Requirement::Node(node, Reason::Unplaced),
                None => self.any_node(entry, slot, Reason::Unplaced),
            },
        }
    }

    /// The node that is releasing the channel because its checkpoint was set. It gets the channel back, or else
    /// another channel would have to move to restore the balance.
    fn superseded_owner(&self, slot: &Slot) -> Option<NodeId> {
        slot.grant()?.superseded_at?;
        let owner = slot.assignments.iter().find(|a| a.grant.is_some())?;
        let may_return = owner.phase == Phase::Releasing && slot.pin.is_none();
        (may_return && self.nodes.contains(owner.node)).then_some(owner.node)
    }

    fn is_too_slow(&self, item: Item, load: &Assignment) -> bool {
        self.view.slow_loads().should_restart((self.id, item), load)
            && self.nodes.iter().any(|node| node != load.node)
    }

    /// `None` if the item has no pin, or is placed as if it had none.
    fn pinned(
        &self,
        entry: &Entry,
        slot: &Slot,
        in_backoff: bool,
        steps: &mut Vec<Step>,
    ) -> Option<Requirement> {
        let (pin, item, candidates) = (slot.pin?, entry.item, self.candidates);
        // The pin is kept in `Slot::home` while the node restarts.
        if self.homes.restarting_holder(slot).map(Pin::To) == Some(pin) {
            return None;
        }
        let allowed_target = entry.target.filter(|&n| candidates.allowed.contains(n));
        let mut accepting = candidates.accepting.clone();
        let possible = match pin {
            Pin::To(node) if allowed_target == Some(node) => {
                return Some(Requirement::Stay(Mobility::Fixed));
            }
            Pin::To(node) => accepting.contains(node),
            Pin::AwayFrom(node) => {
                accepting.remove(node);
                !accepting.is_empty()
                    && allowed_target.is_none_or(|n| n == node || accepting.contains(n))
            }
        };
        if !possible {
            steps.push(Step::Unpin { item });
            return None;
        }
        let fits = |node| self.fits(entry, slot, node);
        let failed = |node| self.failed_on(item, slot, node);
        let postponed = |node| !candidates.eligible.contains(node);
        let node = match (pin, allowed_target) {
            // The item needs a node now and the pinned one can't take it, so any other will do.
            (Pin::To(node), None) if failed(node) || postponed(node) || !fits(node) => return None,
            (Pin::AwayFrom(_), None) => return None,
            // The item already has another target. Placing it on that target again makes `apply` replace
            // the `AwayFrom` pin with a pin to the target.
            (Pin::AwayFrom(node), Some(target)) if target != node => target,
            _ if in_backoff => return Some(Requirement::BackOff),
            (Pin::To(node), _) => node,
            (Pin::AwayFrom(node), _) if self.nodes.iter().any(|other| other != node) => {
                return Some(self.any_node(entry, slot, Reason::Pinned));
            }
            // The solver has no other node, as for a reader on its replica's only streaming node.
            (Pin::AwayFrom(_), _) => {
                let readers = |node| self.view.placement().totals(node).readers;
                (accepting.iter()).min_by_key(|&n| (failed(n), postponed(n), readers(n)))?
            }
        };
        Some(match fits(node) {
            true => Requirement::Node(node, Reason::Pinned),
            false => Requirement::FullNode(node),
        })
    }

    /// Whether a served item's failed moves no longer matter: the nodes that failed have gone or
    /// restarted, or the move has not been wanted for a while.
    fn failure_is_stale(&self, entry: &Entry, slot: &Slot) -> bool {
        let attempts = self.attempts(entry.item, slot);
        let Some((failure, attempts)) = slot.failure.as_ref().zip(attempts) else {
            return false;
        };
        let unchanged = |&node: &NodeId| {
            let node = self.view.nodes().get(node);
            node.is_some_and(|node| node.is_up() && node.since <= attempts.topology)
        };
        self.view.placement().version() >= ClusterVersion::V2
            && slot.is_stable()
            && entry.pending.is_none()
            && (attempts.stale_at() <= self.view.now() || !failure.nodes.iter().any(unchanged))
    }

    /// The requirement of an item that has to go to some node, with the nodes that it must avoid.
    pub(super) fn any_node(&self, entry: &Entry, slot: &Slot, reason: Reason) -> Requirement {
        let away_from = match slot.pin {
            Some(Pin::AwayFrom(node)) if reason == Reason::Pinned => Some(node),
            _ => None,
        };
        let mut excluded = Vec::from_iter(away_from);
        let next = self.next_to_try(entry, slot, reason, away_from);
        if !next.is_empty() {
            if next.intersection(self.nodes).is_empty() {
                let planned = entry.planned().filter(|&node| next.contains(node));
                let position = entry.item.channel() as usize % next.len();
                if let Some(node) = planned.or_else(|| next.iter().nth(position)) {
                    return Requirement::Node(node, reason);
                }
            }
            excluded.extend(self.nodes.difference(&next).iter());
        }
        let warming = slot.standbys().filter(|a| a.phase == Phase::Warming);
        let mut standbys = slot.warm_standbys().chain(warming).map(|a| a.node);
        let suits = |&node: &NodeId| {
            self.nodes.contains(node) && !excluded.contains(&node) && self.fits(entry, slot, node)
        };
        if let Some(node) = standbys.find(suits) {
            return Requirement::Node(node, reason);
        }
        if let Some(node) = self.avoided_node_with_room(entry, slot, reason) {
            return Requirement::Node(node, reason);
        }
        let mut copies = slot.assignments.iter();
        let lingering = copies.find(|a| a.phase == Phase::Lingering).map(|a| a.node);
        let preferred = lingering.or(slot.last.as_ref().map(|last| last.node));
        let preferred = preferred.filter(|node| !excluded.contains(node));
        Requirement::AnyNode {
            reason,
            preferred,
            excluded,
        }
    }

    /// Where an item that must be placed goes if no preferred node has room. An owner with no node needs none.
    fn avoided_node_with_room(&self, entry: &Entry, slot: &Slot, reason: Reason) -> Option<NodeId> {
        let (eligible, preferred) = (&self.candidates.eligible, &self.candidates.preferred);
        let fits = |&node: &NodeId| self.fits(entry, slot, node);
        if eligible == preferred
            || !matches!(reason, Reason::Unplaced | Reason::Recovery | Reason::Drain)
            || (entry.item.is_owner() && entry.target.is_none())
            || preferred.iter().any(|node| fits(&node))
        {
            return None;
        }
        let nodes: NodeSet = eligible.iter().filter(fits).collect();
        let planned = entry.planned().filter(|&node| nodes.contains(node));
        let position = (entry.item.channel() as usize).checked_rem(nodes.len())?;
        planned.or_else(|| nodes.iter().nth(position))
    }

    /// The nodes that should try a failed item next: those with room that have not failed it, or
    /// else the one that did so longest ago. An item that must be placed also tries nodes that are
    /// avoided, such as those in back-off. Empty if it has no failure, or no node has room.
    fn next_to_try(
        &self,
        entry: &Entry,
        slot: &Slot,
        reason: Reason,
        except: Option<NodeId>,
    ) -> NodeSet {
        let Some(failure) = &slot.failure else {
            return NodeSet::default();
        };
        let nodes = match reason {
            Reason::Retry | Reason::Drain => &self.candidates.eligible,
            _ => self.nodes,
        };
        let attempts = self.attempts(entry.item, slot);
        let rank = |node: NodeId| {
            let tried = attempts.is_some_and(|attempts| attempts.tried.contains(node));
            (tried, failure.nodes.iter().position(|&n| n == node))
        };
        let suits = |&node: &NodeId| Some(node) != except && self.fits(entry, slot, node);
        let best = nodes.iter().filter(suits).map(rank).min();
        let suitable = nodes.iter().filter(suits);
        suitable.filter(|&node| Some(rank(node)) == best).collect()
    }

    pub(super) fn fits(&self, entry: &Entry, slot: &Slot, node: NodeId) -> bool {
        entry.planned() == Some(node)
            || slot.on(node).is_some_and(|copy| !copy.phase.is_standby())
            || (rules::room(self.view, node) >= entry.rows && self.is_within_amounts(entry, node))
    }

    fn is_within_amounts(&self, entry: &Entry, node: NodeId) -> bool {
        let view = self.view;
        let limited = !view.amounts(node).is_empty();
        let collection = limited.then(|| view.placement().collection(self.id));
        let uses = collection.flatten().and_then(|c| view.uses(c, entry.item));
        uses.is_none_or(|uses| rules::lacks(view, node, &uses).is_none())
    }

    pub(super) fn failed_on(&self, item: Item, slot: &Slot, node: NodeId) -> bool {
        let attempts = self.attempts(item, slot);
        (slot.failure.as_ref()).is_some_and(|failure| failure.nodes.contains(&node))
            || attempts.is_some_and(|attempts| attempts.tried.contains(node))
    }
}
