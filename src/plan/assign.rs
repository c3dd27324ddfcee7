//! Hands the item sets of one pool to the solver, and turns its result into pending moves.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::balance::{self, BalanceGroup, Effort, Mobility, Resources};
use super::check::{Entry, ItemSet, Requirement};
use super::view::{ClusterView, PlannedMove, Pool};
use super::weights::{self, Weights};
use super::{rules, standbys};
use crate::model::{Balancer, Kind};
use crate::state::placement::{CollectionId, NodeId, NodeSet, Reason};

/// An index that no node has. Excluding it tells the solver that an item's loads may fail.
const NO_NODE: u32 = u32::MAX;

#[derive(Default)]
pub(super) struct Solved {
    /// Whether any pending move was added, changed or removed.
    pub changed: bool,
    /// The collections that only the pool's totals keep from getting more even.
    pub limited_by_pool: Vec<CollectionId>,
    /// Some item fits under no node's amounts.
    pub lacks_room: bool,
    /// The solver ran out of time.
    pub unfinished: bool,
}

/// Updates the pending moves, both in the view and in the entries.
pub(super) fn plan_moves(
    view: &mut ClusterView,
    pool: &Pool,
    sets: &mut [ItemSet],
    effort: Effort,
) -> Solved {
    let solved = solve(view, pool, sets, effort);
    // `channel-level` has several sets for a replica, and needs all segments to split the nodes.
    let by_channel = view.placement().meta.settings.balancer == Balancer::ChannelLevel;
    if pool.kind() == Kind::Segment && !by_channel {
        let objective = view.objective(pool);
        for set in sets {
            (view.replica_totals_mut()).record(set, |rows| objective.weight(rows));
        }
    }
    solved
}

fn solve(view: &mut ClusterView, pool: &Pool, sets: &mut [ItemSet], effort: Effort) -> Solved {
    let mut solved = Solved::default();
    for set in sets.iter_mut() {
        for entry in &mut set.entries {
            if let Some(needs) =
                standbys::instead_of_full_standby(view, set.collection, &set.nodes, entry)
            {
                entry.needs = needs;
            }
            if let Some(needs) =
                standbys::standby_if_all_are_full(view, set.collection, &set.nodes, entry)
            {
                entry.needs = needs;
            }
            let to = known_destination(entry, &set.nodes);
            solved.changed |= record(view, set.collection, entry, to);
        }
    }
    let mut sets: Vec<_> = (sets.iter_mut())
        .filter(|set| !set.nodes.is_empty())
        .filter(|set| effort > Effort::Place || set.entries.iter().any(Entry::awaits_solver))
        .collect();
    if sets.is_empty() {
        return solved;
    }

    let mut problem = Problem::new(view, pool, &sets, effort);
    let (mut groups, mut entry_indexes): (Vec<_>, Vec<_>) = sets
        .iter()
        .map(|set| problem.group(view, set, effort))
        .unzip();
    let uses: Vec<_> = sets.iter().map(|set| weights::uses_of(view, set)).collect();
    let mut weights = Weights::new(view, pool, &problem.ids, &uses, effort);
    for (n, uses) in uses.iter().enumerate() {
        if let Some(uses) = uses {
            weights.add_group(sets[n], uses, &mut groups[n], &mut entry_indexes[n]);
            groups[n].prepared = problem.warm_standbys(view, sets[n], &entry_indexes[n]);
        }
    }
    problem.resources = weights.finish();
    let retries = match effort {
        Effort::Place => Vec::new(),
        _ => problem.retries(&sets, &entry_indexes),
    };
    problem.solve(&mut groups, &retries, effort);

    for ((set, group), indexes) in sets.iter_mut().zip(groups).zip(entry_indexes) {
        solved.unfinished |= group.unfinished;
        if group.limited_by_pool {
            solved.limited_by_pool.push(set.collection);
        }
        let items = group.items.iter().zip(indexes);
        for (item, index) in items.filter(|(item, _)| item.mobility != Mobility::Fixed) {
            let entry = &mut set.entries[index];
            let reason = entry.reason_to_move().unwrap_or(Reason::Balance);
            let node = item.at.map(|at| problem.ids[at as usize]);
            let to = node.filter(|_| node != entry.target).zip(Some(reason));
            solved.changed |= record(view, set.collection, entry, to);
        }
    }
    solved.lacks_room = sets.iter().zip(&uses).any(|(set, uses)| {
        let mut entries = set.entries.iter().zip(uses.iter().flatten());
        entries.any(|(entry, uses)| weights::lacks_room(entry, uses))
    });
    solved
}

/// Where an entry goes without asking the solver: to the node that it requires, or to that of its
/// pending move if that still suits.
fn known_destination(entry: &Entry, nodes: &NodeSet) -> Option<(NodeId, Reason)> {
    let pending = entry.pending.filter(|pending| nodes.contains(pending.node));
    match &entry.needs {
        &Requirement::Node(node, reason) => Some((node, reason)),
        Requirement::AnyNode {
            reason, excluded, ..
        } => Some((pending?.node, *reason)).filter(|(node, _)| !excluded.contains(node)),
        Requirement::Stay(mobility) if *mobility != Mobility::Fixed => {
            let pending = pending.filter(PlannedMove::is_balancing)?;
            (nodes.contains(entry.target?)).then_some((pending.node, pending.reason))
        }
        _ => None,
    }
}

/// Sets or removes the entry's pending move, and notes whether it is ignored. Returns whether the move changed.
fn record(
    view: &mut ClusterView,
    id: CollectionId,
    entry: &mut Entry,
    to: Option<(NodeId, Reason)>,
) -> bool {
    let planned = to.map(|(node, reason)| PlannedMove {
        node,
        from: entry.target,
        rows: entry.rows,
        reason,
    });
    let changed = std::mem::replace(&mut entry.pending, planned) != planned;
    if changed {
        view.moves_mut().set(id, entry.item, planned);
    }
    if planned.is_some() {
        let collection = view.placement().collection(id);
        let uses = collection.and_then(|collection| view.uses(collection, entry.item));
        view.moves_mut().weigh(id, entry.item, uses);
    }
    // At any effort, since balancing may skip this collection, or reach it after others.
    let (item, is_ignored) = (entry.item, entry.is_ignored());
    view.moves_mut().set_ignored(id, item, is_ignored);
    match entry.target.filter(|_| is_ignored && planned.is_none()) {
        Some(node) => view.ignored_mut().insert(id, item, node, entry.rows),
        None => view.ignored_mut().remove(id, item),
    }
    changed
}

/// An item that the balancer may move, although that move will probably fail.
struct Retry {
    group: usize,
    item: usize,
    /// Where it stays if the move fails.
    served_at: u32,
}

/// Cancels each retry to a node that another retry has yet to leave, unless none would be left.
fn postpone_dependent(groups: &mut [BalanceGroup], retries: &[Retry]) {
    let moves = retries.iter().filter_map(|retry| {
        let to = groups[retry.group].items[retry.item].at?;
        (to != retry.served_at).then_some((retry, to))
    });
    let moves: Vec<_> = moves.collect();
    let sources: BTreeSet<_> = moves.iter().map(|(retry, _)| retry.served_at).collect();
    if moves.iter().all(|(_, to)| sources.contains(to)) {
        return;
    }
    for (retry, _) in moves.iter().filter(|(_, to)| sources.contains(to)) {
        let group = &mut groups[retry.group];
        group.items[retry.item].at = group.items[retry.item].home;
        group.limited_by_pool = true;
    }
}

/// The pool in the solver's terms, where a node is an index.
struct Problem {
    objective: balance::Objective,
    nodes: Vec<balance::Node>,
    resources: Resources,
    ids: Vec<NodeId>,
    /// By node id.
    indexes: Vec<u32>,
    /// Each node's zone, for owners. A replica's items are kept in its zones by its node sets.
    zones: Option<Rc<[u32]>>,
    /// The previous set's nodes and their indexes. Neighbouring sets mostly have the same nodes.
    last_nodes: (NodeSet, Rc<[u32]>),
}

impl Problem {
    fn new(view: &ClusterView, pool: &Pool, sets: &[&mut ItemSet], effort: Effort) -> Self {
        let members = rules::pool_candidates(view, None, pool).preferred;
        let all = sets.iter().fold(members, |all, set| all.union(&set.nodes));
        let ids: Vec<_> = all.iter().collect();
        let mut indexes = vec![NO_NODE; view.nodes().id_bound()];
        let objective = view.objective(pool);
        // Placing moves nothing that is served, so it need only leave out its own sets' items, which `group` does.
        let ignored = |id| match effort {
            Effort::Place => 0,
            _ => view.ignored_weight(pool, id),
        };
        let nodes = (0..).zip(&ids).map(|(index, &id)| {
            indexes[id.0 as usize] = index;
            balance::Node {
                capacity: view.nodes().capacity(id),
                background: view.weight(pool, id).saturating_sub(ignored(id)),
                room: rules::room(view, id),
            }
        });
        Self {
            objective,
            nodes: nodes.collect(),
            resources: Resources::default(),
            zones: (*pool == Pool::Owners && view.zones().are_several()).then(|| {
                let zone = |&id: &NodeId| view.zones().zone_of(id).map_or(0, |zone| zone.0);
                ids.iter().map(zone).collect()
            }),
            ids,
            indexes,
            last_nodes: Default::default(),
        }
    }

    fn index(&self, node: NodeId) -> Option<u32> {
        let index = *self.indexes.get(node.0 as usize)?;
        (index != NO_NODE).then_some(index)
    }

    /// Sorted pairs of an item's index in its group, and a node with a warm standby of it.
    fn warm_standbys(
        &self,
        view: &ClusterView,
        set: &ItemSet,
        entry_indexes: &[usize],
    ) -> Vec<(u32, u32)> {
        let collection = view.placement().collection(set.collection);
        let collection =
            collection.filter(|c| set.pool == Pool::Owners && c.info.properties.standbys() > 0);
        let Some(collection) = collection else {
            return Vec::new();
        };
        let mut pairs = Vec::new();
        for (item, &index) in (0..).zip(entry_indexes) {
            let slot = collection.slots.get(&set.entries[index].item);
            let standbys = slot.into_iter().flat_map(|slot| slot.warm_standbys());
            pairs.extend(standbys.filter_map(|standby| Some((item, self.index(standby.node)?))));
        }
        pairs.sort_unstable();
        pairs
    }

    fn retries(&self, sets: &[&mut ItemSet], entry_indexes: &[Vec<usize>]) -> Vec<Retry> {
        let mut retries = Vec::new();
        for (group, (set, indexes)) in sets.iter().zip(entry_indexes).enumerate() {
            retries.extend(indexes.iter().enumerate().filter_map(|(item, &index)| {
                let entry = &set.entries[index];
                let Requirement::Stay(Mobility::Movable | Mobility::Busy) = entry.needs else {
                    return None;
                };
                let node = Some(entry.stuck_on?).filter(|&node| set.nodes.contains(node));
                let served_at = self.index(node.or(entry.target)?)?;
                Some(Retry {
                    group,
                    item,
                    served_at,
                })
            }));
        }
        retries
    }

    /// Solves first as if every retry failed, and then for the retries alone. A move that helped
    /// only together with a retry would be undone after each failure, and redone at the next try.
    fn solve(&self, groups: &mut [BalanceGroup], retries: &[Retry], effort: Effort) {
        if retries.is_empty() {
            return balance::solve(self.objective, &self.nodes, &self.resources, groups, effort);
        }
        let given = groups.to_vec();
        for retry in retries {
            let (item, at) = (&mut groups[retry.group].items[retry.item], retry.served_at);
            (item.mobility, item.home, item.at) = (Mobility::Fixed, Some(at), Some(at));
        }
        balance::solve(self.objective, &self.nodes, &self.resources, groups, effort);

        let limited: Vec<_> = groups.iter().map(|group| group.limited_by_pool).collect();
        let items = groups.iter_mut().flat_map(|group| &mut group.items);
        for item in items.filter(|item| item.mobility != Mobility::Unplaced) {
            item.mobility = Mobility::Fixed;
        }
        for retry in retries {
            let mut item = given[retry.group].items[retry.item];
            item.at = item.home;
            groups[retry.group].items[retry.item] = item;
        }
        balance::solve(self.objective, &self.nodes, &self.resources, groups, effort);
        postpone_dependent(groups, retries);

        for ((group, given), limited) in groups.iter_mut().zip(given).zip(limited) {
            group.limited_by_pool |= limited;
            for (item, given) in group.items.iter_mut().zip(given.items) {
                item.mobility = given.mobility;
            }
        }
    }

    /// The set as a balance group, and the index of the entry behind each of the group's items.
    fn group(
        &mut self,
        view: &ClusterView,
        set: &ItemSet,
        effort: Effort,
    ) -> (BalanceGroup, Vec<usize>) {
        if self.last_nodes.0 != set.nodes {
            let indexes = set.nodes.iter().filter_map(|node| self.index(node));
            self.last_nodes = (set.nodes.clone(), indexes.collect());
        }
        let mut group = BalanceGroup {
            nodes: self.last_nodes.1.clone(),
            zones: self.zones.clone(),
            ..BalanceGroup::default()
        };
        let replica = set.replica.filter(|_| set.is_partial);
        let rest = replica.and_then(|replica| view.replica_totals().get(set.collection, replica));
        for (&node, &(count, weight)) in rest.into_iter().flatten() {
            let index = self.index(node).filter(|_| set.nodes.contains(node));
            group.rest.extend(index.map(|index| (index, count, weight)));
        }
        let mut entry_indexes = Vec::with_capacity(set.entries.len());
        for (index, entry) in set.entries.iter().enumerate() {
            if effort > Effort::Place && entry.is_ignored() {
                continue;
            }
            let item = self.item(entry, &set.nodes, effort);
            if item.is_some() || entry.needs == Requirement::Ignore {
                self.remove_from_background(entry, item.is_some());
            }
            let Some(item) = item else { continue };
            let number = entry_indexes.len() as u32;
            if let Requirement::AnyNode { excluded, .. } = &entry.needs {
                let nodes = excluded.iter().filter_map(|&node| self.index(node));
                group.excluded.extend(nodes.map(|node| (number, node)));
            }
            if entry.failed || entry.stuck_on.is_some() {
                group.excluded.push((number, NO_NODE));
            }
            group.items.push(item);
            entry_indexes.push(index);
        }
        group.excluded.sort_unstable();
        (group, entry_indexes)
    }

    /// `None` for an entry that the solver may not move, and that is on none of the set's nodes.
    fn item(&self, entry: &Entry, nodes: &NodeSet, effort: Effort) -> Option<balance::Item> {
        let index = |node: Option<NodeId>| self.index(node.filter(|&node| nodes.contains(node))?);
        let (rows, home) = (entry.rows, index(entry.target));
        Some(match entry.needs {
            Requirement::Ignore => return None,
            Requirement::Stay(mobility) => balance::Item {
                rows,
                mobility,
                home: Some(home?),
                at: index(entry.planned()),
            },
            Requirement::Node(..)
            | Requirement::FullNode(_)
            | Requirement::BackOff
            | Requirement::Wait(_) => balance::Item {
                rows,
                mobility: Mobility::Fixed,
                home,
                at: Some(index(entry.planned())?),
            },
            // Only the balancer plans balancing moves, and it plans no others.
            Requirement::AnyNode { reason, .. }
                if entry.pending.is_none()
                    && (reason == Reason::Balance) == (effort == Effort::Place) =>
            {
                return None;
            }
            Requirement::AnyNode { preferred, .. } => balance::Item {
                at: index(entry.pending.map(|pending| pending.node)),
                ..balance::Item::unplaced(rows, index(preferred))
            },
        })
    }

    /// If the solver gets the entry, it also accounts for the room that its pending move takes.
    fn remove_from_background(&mut self, entry: &Entry, solved: bool) {
        let Some(index) = entry.planned().and_then(|node| self.index(node)) else {
            return;
        };
        let weight = self.objective.weight(entry.rows);
        let node = &mut self.nodes[index as usize];
        node.background = node.background.saturating_sub(weight);
        if solved && entry.pending.is_some() {
            node.room = node.room.saturating_add(entry.rows);
        }
    }
}
