//! Hands spreads of one pool to the solver, and turns its answer into intents.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::agenda::{Intent, Lanes};
use super::balance::{self, BalanceGroup, Effort, Mobility};
use super::planner_state::PlannerState;
use super::roster::Pool;
use super::spread::{Entry, Need, Spread};
use crate::state::placement::{CollectionId, NodeId, NodeSet, Reason};

/// Marks an item as one with a record of failures, without barring it from any real node.
const NO_NODE: u32 = u32::MAX;

/// Brings the agenda, and each entry's `intent`, up to date. Returns whether any changed.
pub(super) fn decide(
    planner_state: &mut PlannerState,
    lanes: &mut Lanes,
    pool: &Pool,
    spreads: &mut [Spread],
    effort: Effort,
) -> bool {
    let mut changed = false;
    for spread in spreads.iter_mut() {
        for entry in &mut spread.entries {
            let intent = standing_intent(entry, &spread.open);
            changed |= record(planner_state, lanes, spread.collection, entry, intent);
        }
    }
    let mut solved: Vec<_> = spreads
        .iter_mut()
        .filter(|spread| !spread.open.is_empty())
        .filter(|spread| effort > Effort::Place || spread.entries.iter().any(awaits_a_choice))
        .collect();
    if solved.is_empty() {
        return changed;
    }

    let mut problem = Problem::new(planner_state, pool, &solved);
    let (mut families, members): (Vec<_>, Vec<_>) = solved
        .iter()
        .map(|spread| problem.family(spread, effort))
        .unzip();
    let retries = match effort {
        Effort::Place => Vec::new(),
        _ => problem.retries(&solved, &members),
    };
    problem.solve(&mut families, &retries, effort);

    for ((spread, family), members) in solved.iter_mut().zip(families).zip(members) {
        spread.limited_by_pool = family.limited_by_pool;
        for (item, index) in family
            .items
            .iter()
            .zip(members)
            .filter(|(item, _)| item.mobility != Mobility::Fixed)
        {
            let entry = &mut spread.entries[index];
            let reason = match entry.need {
                Need::AnyNode { reason, .. } => reason,
                _ => Reason::Balance,
            };
            let node = item
                .at
                .map(|at| problem.ids[at as usize])
                .filter(|&node| Some(node) != entry.target);
            let intent = node.map(|node| intent(entry, node, reason));
            changed |= record(planner_state, lanes, spread.collection, entry, intent);
        }
    }
    changed
}

/// A move that only the balancer wants is not among these.
pub(super) fn awaits_a_choice(entry: &Entry) -> bool {
    entry.intent.is_none()
        && matches!(entry.need, Need::AnyNode { reason, .. } if reason != Reason::Balance)
}

fn intent(entry: &Entry, node: NodeId, reason: Reason) -> Intent {
    Intent {
        node,
        from: entry.target,
        rows: entry.rows,
        reason,
    }
}

/// The intent that the entry has before the solver is asked: an earlier one, if it still suits.
fn standing_intent(entry: &Entry, open: &NodeSet) -> Option<Intent> {
    let earlier = entry.intent.filter(|intent| open.contains(intent.node));
    match &entry.need {
        &Need::Node(node, reason) => Some(intent(entry, node, reason)),
        Need::AnyNode { reason, barred, .. } => earlier
            .filter(|earlier| !barred.contains(&earlier.node))
            .map(|earlier| intent(entry, earlier.node, *reason)),
        Need::Nothing(Mobility::Fixed) | Need::Disregard | Need::Room(_) | Need::Rest => None,
        Need::Nothing(_) => earlier.filter(|intent| {
            intent.is_balancing() && entry.target.is_some_and(|node| open.contains(node))
        }),
    }
}

fn record(
    planner_state: &mut PlannerState,
    lanes: &mut Lanes,
    collection: CollectionId,
    entry: &mut Entry,
    intent: Option<Intent>,
) -> bool {
    let changed = entry.intent != intent;
    if changed {
        planner_state
            .agenda
            .set(lanes, collection, entry.item, intent);
        entry.intent = intent;
    }
    changed
}

/// An item that the balancer may move, but probably in vain.
struct Retry {
    family: usize,
    item: usize,
    /// Where it stays if the move fails.
    served_at: u32,
}

/// Takes back each retry to a node that another retry has yet to leave, unless none would be left.
fn postpone_dependent(families: &mut [BalanceGroup], retries: &[Retry]) {
    let moves = retries.iter().filter_map(|retry| {
        let to = families[retry.family].items[retry.item].at?;
        (to != retry.served_at).then_some((retry, to))
    });
    let moves: Vec<_> = moves.collect();
    let sources: BTreeSet<_> = moves.iter().map(|(retry, _)| retry.served_at).collect();
    if moves.iter().all(|(_, to)| sources.contains(to)) {
        return;
    }
    for (retry, _) in moves.iter().filter(|(_, to)| sources.contains(to)) {
        let family = &mut families[retry.family];
        family.items[retry.item].at = family.items[retry.item].home;
        family.limited_by_pool = true;
    }
}

/// The pool in the solver's terms.
struct Problem {
    rule: balance::Objective,
    nodes: Vec<balance::Node>,
    ids: Vec<NodeId>,
    /// By node id.
    indexes: Vec<u32>,
    /// Neighbouring spreads mostly have the same nodes.
    last_nodes: (NodeSet, Rc<[u32]>),
}

impl Problem {
    fn new(planner_state: &PlannerState, pool: &Pool, spreads: &[&mut Spread]) -> Self {
        let open = planner_state.open_among(planner_state.roster.members(pool));
        let ids: Vec<_> = spreads
            .iter()
            .fold(open, |all, spread| all.union(&spread.open))
            .iter()
            .collect();
        let mut indexes = vec![NO_NODE; planner_state.roster.width()];
        let nodes = (0..).zip(&ids).map(|(index, &id)| {
            indexes[id.0 as usize] = index;
            balance::Node {
                capacity: planner_state.roster.capacity(id),
                background: planner_state.weight(pool, id),
                room: planner_state.room(id),
            }
        });
        Self {
            rule: planner_state.rule(pool),
            nodes: nodes.collect(),
            ids,
            indexes,
            last_nodes: Default::default(),
        }
    }

    fn index(&self, node: NodeId) -> Option<u32> {
        self.indexes
            .get(node.0 as usize)
            .copied()
            .filter(|&index| index != NO_NODE)
    }

    fn retries(&self, spreads: &[&mut Spread], members: &[Vec<usize>]) -> Vec<Retry> {
        let mut retries = Vec::new();
        for (family, (spread, members)) in spreads.iter().zip(members).enumerate() {
            retries.extend(members.iter().enumerate().filter_map(|(item, &index)| {
                let entry = &spread.entries[index];
                let movable = matches!(
                    entry.need,
                    Need::Nothing(Mobility::Movable | Mobility::Busy)
                );
                let node = entry.stuck_on.filter(|_| movable)?;
                let node = Some(node).filter(|&node| spread.open.contains(node));
                Some(Retry {
                    family,
                    item,
                    served_at: self.index(node.or(entry.target)?)?,
                })
            }));
        }
        retries
    }

    /// Solves first as if every retry failed, and then for the retries alone. A move that paid only
    /// together with a retry would be undone after each failure, and made again at the next try.
    fn solve(&self, families: &mut [BalanceGroup], retries: &[Retry], effort: Effort) {
        if retries.is_empty() {
            return balance::solve(self.rule, &self.nodes, families, effort);
        }
        let given = families.to_vec();
        for retry in retries {
            let item = &mut families[retry.family].items[retry.item];
            (item.mobility, item.home, item.at) = (
                Mobility::Fixed,
                Some(retry.served_at),
                Some(retry.served_at),
            );
        }
        balance::solve(self.rule, &self.nodes, families, effort);

        let limited_by_pool: Vec<_> = families
            .iter()
            .map(|family| family.limited_by_pool)
            .collect();
        let items = families.iter_mut().flat_map(|family| &mut family.items);
        for item in items.filter(|item| item.mobility != Mobility::Unplaced) {
            item.mobility = Mobility::Fixed;
        }
        for retry in retries {
            let item = given[retry.family].items[retry.item];
            families[retry.family].items[retry.item] = balance::Item {
                at: item.home,
                ..item
            };
        }
        balance::solve(self.rule, &self.nodes, families, effort);
        postpone_dependent(families, retries);

        for ((family, given), limited_by_pool) in
            families.iter_mut().zip(given).zip(limited_by_pool)
        {
            family.limited_by_pool |= limited_by_pool;
            for (item, given) in family.items.iter_mut().zip(given.items) {
                item.mobility = given.mobility;
            }
        }
    }

    /// The spread as a family, and which entry each of its items is.
    fn family(&mut self, spread: &Spread, effort: Effort) -> (BalanceGroup, Vec<usize>) {
        if self.last_nodes.0 != spread.open {
            self.last_nodes = (
                spread.open.clone(),
                spread
                    .open
                    .iter()
                    .filter_map(|node| self.index(node))
                    .collect(),
            );
        }
        let mut family = BalanceGroup {
            nodes: self.last_nodes.1.clone(),
            ..BalanceGroup::default()
        };
        let mut members = Vec::with_capacity(spread.entries.len());
        for (index, entry) in spread.entries.iter().enumerate() {
            let retried = matches!(
                entry.need,
                Need::AnyNode {
                    reason: Reason::Retry,
                    ..
                }
            ) && effort > Effort::Place;
            let item = self.item(entry, &spread.open, effort).filter(|_| !retried);
            if item.is_some() || retried || entry.need == Need::Disregard {
                self.take_out(entry, item.is_some());
            }
            let Some(item) = item else { continue };
            let number = members.len() as u32;
            if let Need::AnyNode { barred, .. } = &entry.need {
                family.excluded.extend(
                    barred
                        .iter()
                        .filter_map(|&node| Some((number, self.index(node)?))),
                );
            }
            let may_fail = entry.suspect || entry.stuck_on.is_some();
            family
                .excluded
                .extend(may_fail.then_some((number, NO_NODE)));
            family.items.push(item);
            members.push(index);
        }
        family.excluded.sort_unstable();
        (family, members)
    }

    /// `None` for an entry that the solver has no say in, and that weighs on none of its nodes.
    fn item(&self, entry: &Entry, open: &NodeSet, effort: Effort) -> Option<balance::Item> {
        let seat = |node: Option<NodeId>| self.index(node.filter(|&node| open.contains(node))?);
        let (rows, home) = (entry.rows, seat(entry.target));
        Some(match entry.need {
            Need::Disregard => return None,
            Need::Nothing(mobility) => balance::Item {
                rows,
                mobility,
                home: Some(home?),
                at: seat(entry.planned()),
            },
            Need::Node(..) | Need::Room(_) | Need::Rest => balance::Item {
                rows,
                mobility: Mobility::Fixed,
                home,
                at: Some(seat(entry.planned())?),
            },
            // Placing leaves to the balancer what only it wants moved, and the other way round.
            Need::AnyNode { reason, .. }
                if entry.intent.is_none()
                    && (reason == Reason::Balance) == (effort == Effort::Place) =>
            {
                return None;
            }
            Need::AnyNode { preferred, .. } => balance::Item {
                at: seat(entry.intent.map(|intent| intent.node)),
                ..balance::Item::unplaced(rows, seat(preferred))
            },
        })
    }

    /// Takes an entry out of the background. If the solver gets it, that books its room anew.
    fn take_out(&mut self, entry: &Entry, solved: bool) {
        let Some(index) = entry.planned().and_then(|node| self.index(node)) else {
            return;
        };
        let node = &mut self.nodes[index as usize];
        node.background = node.background.saturating_sub(self.rule.weight(entry.rows));
        if solved && entry.intent.is_some() {
            node.room = node.room.saturating_add(entry.rows);
        }
    }
}
