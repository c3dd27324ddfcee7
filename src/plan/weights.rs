//! Tells the solver what the items of a batch use, and what their nodes have.

use std::collections::BTreeSet;

use super::balance::{self, BalanceGroup, Effort, Mobility, Resources};
use super::check::{Entry, ItemSet, Requirement};
use super::view::{ClusterView, Pool};
use crate::model::{Amount, Amounts, Kind, Name};
use crate::state::placement::{NodeId, Reason};

/// Each node and item names few resources, but not always the same ones. The solver takes this
/// many, those with amounts first.
const MAX_RESOURCES: usize = 64;

/// What each entry uses. `None` if all use nothing, so that the set is balanced by count or rows.
pub(super) fn uses_of(view: &ClusterView, set: &ItemSet) -> Option<Vec<Amounts>> {
    let collection = view.placement().collection(set.collection)?;
    // What is on a node is in the index of uses, which most clusters leave empty.
    let any_placed = !view.usage().nodes().is_empty();
    let uses = |entry: &Entry| {
        let uses =
            (any_placed || entry.target.is_none()).then(|| view.uses(collection, entry.item));
        uses.flatten().filter(|uses| !is_idle(uses))
    };
    set.entries.iter().find_map(uses)?;
    let all = set.entries.iter().map(uses);
    Some(all.map(Option::unwrap_or_default).collect())
}

fn is_idle(uses: &Amounts) -> bool {
    uses.iter().all(|(_, amount)| amount == 0)
}

/// Builds the resources' part of one problem.
pub(super) struct Weights<'a> {
    view: &'a ClusterView,
    /// The solver's nodes, sorted.
    nodes: &'a [NodeId],
    effort: Effort,
    names: Vec<Name>,
    resources: Resources,
}

impl<'a> Weights<'a> {
    /// `uses` has the result of [`uses_of`] for each set of the batch.
    pub(super) fn new(
        view: &'a ClusterView,
        pool: &Pool,
        nodes: &'a [NodeId],
        uses: &[Option<Vec<Amounts>>],
        effort: Effort,
    ) -> Self {
        let names = uses.iter().flatten().flatten().flat_map(Amounts::iter);
        let names = BTreeSet::from_iter(names.map(|(name, _)| name));
        let mut names: Vec<_> = names.into_iter().cloned().collect();
        names.sort_by_cached_key(|name| nodes.iter().all(|&n| view.amounts(n).get(name).is_none()));
        names.truncate(MAX_RESOURCES);
        let mut weights = Self {
            view,
            nodes,
            effort,
            names,
            resources: Resources::default(),
        };
        if !weights.names.is_empty() {
            weights.add_nodes(pool);
        }
        weights
    }

    fn add_nodes(&mut self, pool: &Pool) {
        let (view, nodes, names) = (self.view, self.nodes, &self.names);
        let capacities: Vec<_> = nodes.iter().map(|&n| view.nodes().capacity(n)).collect();
        let amount = |node: usize, resource: usize| view.amounts(nodes[node]).get(&names[resource]);
        let mut resources = Resources::new(names.len(), &capacities, amount);
        resources.live = true;
        // What the solver finds depends on which collections it is given together. So load is balanced only in a
        // pass over the whole pool, or checking one collection again could start a move in a pool that had settled.
        let is_due = |&node: &NodeId| self.effort > Effort::Group && view.is_due(pool, node);
        resources.due = nodes.iter().map(is_due).collect();
        let owners_only = pool.kind() == Kind::Owner && !pools_coincide(view, pool);
        let cells = nodes
            .iter()
            .flat_map(|&n| names.iter().map(move |name| (n, name)));
        for (cell, (node, name)) in cells.enumerate() {
            let of = |amounts: &Amounts| amounts.get(name).unwrap_or(0);
            let (usage, pending) = (view.usage().node(node), view.moves().flow(node));
            let (used, leaving) = (of(&usage.used), of(&pending.leaving));
            let load = (used + of(&pending.arriving)).saturating_sub(leaving);
            let others = used.saturating_sub(of(&usage.owned)) * Amount::from(owners_only);
            resources.amounts[cell] = resources.amounts[cell].saturating_sub(others);
            resources.background[cell] = load.saturating_sub(others);
            // Only the balancer counts on room that is yet to be freed. What has no node can't wait.
            let unreleased = leaving * Amount::from(self.effort == Effort::Place);
            resources.reserved[cell] = of(&usage.held).saturating_sub(used) + unreleased;
        }
        self.resources = resources;
    }

    /// Gives the group its items' uses. `indexes` has the entry behind each item.
    pub(super) fn add_group(
        &mut self,
        set: &ItemSet,
        uses: &[Amounts],
        group: &mut BalanceGroup,
        indexes: &mut Vec<usize>,
    ) {
        for (index, entry) in set.entries.iter().enumerate() {
            if entry.needs == Requirement::Ignore {
                self.remove_from_background(entry, &uses[index], true);
            } else if self.effort > Effort::Place && lacks_room(entry, &uses[index]) {
                group.items.push(balance::Item::unplaced(entry.rows, None));
                indexes.push(index);
            }
        }
        for ((number, item), &index) in (0..).zip(&mut group.items).zip(&*indexes) {
            let (entry, uses) = (&set.entries[index], &uses[index]);
            self.remove_from_background(entry, uses, item.at.is_none());
            let amounts = self.names.iter().map(|name| uses.get(name).unwrap_or(0));
            group.uses.extend(amounts);
            if entry.item.is_owner() && entry.target.is_none() {
                group.must_place.push(number);
            }
            if item.mobility != Mobility::Unplaced
                && self.view.is_resting(set.collection, entry.item)
                && !entry.target.is_some_and(|n| self.view.is_overloaded(n))
            {
                item.mobility = Mobility::Fixed;
            }
        }
    }

    /// With `keeps_room`, the entry is leaving its node, which can't give the room away yet.
    fn remove_from_background(&mut self, entry: &Entry, uses: &Amounts, keeps_room: bool) {
        let node = entry.planned().map(|node| self.nodes.binary_search(&node));
        let Some(Ok(node)) = node else { return };
        for (cell, name) in (node * self.names.len()..).zip(&self.names) {
            let (amount, resources) = (uses.get(name).unwrap_or(0), &mut self.resources);
            resources.background[cell] = resources.background[cell].saturating_sub(amount);
            resources.reserved[cell] += amount * Amount::from(keeps_room);
        }
    }

    pub(super) fn finish(self) -> Resources {
        self.resources
    }
}

/// Whether the entry has been found no node, and moving others might make room for it.
pub(super) fn lacks_room(entry: &Entry, uses: &Amounts) -> bool {
    let unrestricted = matches!(&entry.needs, Requirement::AnyNode { reason, excluded, .. }
        if *reason != Reason::Retry && excluded.is_empty());
    unrestricted && entry.awaits_solver() && !is_idle(uses)
}

/// Whether every pool that has load on the owners' nodes consists of just those nodes. Then all
/// have one cost. Otherwise owners go by their own use alone, so that no two pools undo each other's
/// moves.
fn pools_coincide(view: &ClusterView, owners: &Pool) -> bool {
    let members = view.nodes().members(owners);
    let nodes = members.iter().filter_map(|id| view.nodes().get(id));
    let pools = nodes.flat_map(|node| {
        let weighed = view.weighed(node.id);
        Pool::of(node).filter(move |pool| weighed.of(pool.kind()) > 0)
    });
    let mut pools = BTreeSet::from_iter(pools).into_iter();
    pools.all(|pool| pool != Pool::Streaming && view.nodes().members(&pool) == members)
}
