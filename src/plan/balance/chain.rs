//! Improves the plan by redirecting moves that it already has, without adding any.

use std::collections::{BTreeMap, BTreeSet};

use super::loads::{GroupLoads, Scope};
use super::pool::{Pool, PoolNode};
use super::problem::{BalanceGroup, Mobility};

/// How many nodes and items one search may visit, which bounds its time to some milliseconds.
const SEARCH_BUDGET: usize = 400_000;

/// How the search came to a node: by sending it this item from a node reached earlier.
#[derive(Clone, Copy)]
enum Visit {
    Start,
    Hop { group: usize, item: u32 },
}

/// Evens out the pool's counts along chains of hops that add no move: these are the augmenting
/// paths of zero cost in a minimum-cost flow. Returns whether there were any.
pub(super) fn reroute(pool: &mut Pool, groups: &mut [BalanceGroup], scope: Scope) -> bool {
    if pool.objective.by_rows || pool.is_even() {
        return false;
    }
    let planned: Vec<usize> = (0..groups.len())
        .filter(|&group| groups[group].is_counted())
        .filter(|&group| groups[group].items.iter().any(|item| item.is_free()))
        .collect();
    let mut search = Search {
        planned,
        scope,
        budget: SEARCH_BUDGET,
    };
    let mut any = false;
    let can_give: fn(&PoolNode) -> bool = |node| node.weight > node.band.low;
    let can_take: fn(&PoolNode) -> bool = |node| node.weight < node.band.high;
    let above: fn(&PoolNode) -> bool = PoolNode::is_above;
    for (start, goal) in [(above, can_take), (can_give, PoolNode::is_below)] {
        while search.augment(pool, groups, start, goal) {
            any = true;
        }
    }
    any
}

struct Search {
    planned: Vec<usize>,
    scope: Scope,
    budget: usize,
}

impl Search {
    fn augment(
        &mut self,
        pool: &mut Pool,
        groups: &mut [BalanceGroup],
        start: fn(&PoolNode) -> bool,
        goal: fn(&PoolNode) -> bool,
    ) -> bool {
        let mut visits: Vec<_> = pool
            .nodes()
            .iter()
            .map(|node| start(node).then_some(Visit::Start))
            .collect();
        let mut reached_more = visits.iter().any(Option::is_some) && pool.nodes().iter().any(goal);
        // Two hops between zones could each keep a group's spread, and together break it.
        let mut crossed = BTreeSet::new();
        while std::mem::take(&mut reached_more) {
            for &group in &self.planned {
                let size = groups[group].nodes.len() + groups[group].items.len();
                let Some(left) = self.budget.checked_sub(size) else {
                    return false;
                };
                self.budget = left;
                let mut loads = GroupLoads::new(pool, &mut groups[group], self.scope, false);
                let may_cross = !crossed.contains(&group);
                for (node, item) in hops(&mut loads, &visits) {
                    if groups[group].crossing(item, node).is_some() {
                        if !may_cross {
                            continue;
                        }
                        crossed.insert(group);
                    }
                    visits[node as usize] = Some(Visit::Hop { group, item });
                    reached_more = true;
                    if goal(&pool.nodes()[node as usize]) {
                        apply_path(pool, groups, &visits, node);
                        return true;
                    }
                }
            }
        }
        false
    }
}

/// The unvisited nodes that an item of this group can go to, each with that item. An item that is
/// not moving yet may go only to a node that another is leaving: [`merge_moves`] merges the two.
fn hops(loads: &mut GroupLoads<'_>, visits: &[Option<Visit>]) -> Vec<(u32, u32)> {
    let mut offers = Vec::new();
    for pos in loads.positions() {
        let load = loads.at(pos);
        if visits[load.node as usize].is_some() && load.count > load.count_band.low {
            loads.sort(pos);
            offers.extend(loads.at(pos).candidates().first().copied());
        }
    }
    offers.sort_unstable();
    let mut vacated = vec![false; loads.len()];
    for item in &loads.group.items {
        if let Some(home) = item
            .home
            .filter(|_| item.mobility != Mobility::Unplaced && item.is_moving())
        {
            vacated[loads.pos_of(home) as usize] = true;
        }
    }
    let open = loads.positions().filter(|&pos| {
        let load = loads.at(pos);
        visits[load.node as usize].is_none() && load.count < load.count_band.high
    });
    open.filter_map(|pos| {
        let offer = offers
            .iter()
            .find(|candidate| loads.admits(pos, candidate.item))?;
        (vacated[pos as usize] || loads.group.items[offer.item as usize].is_free())
            .then_some((loads.at(pos).node, offer.item))
    })
    .collect()
}

fn apply_path(pool: &mut Pool, groups: &mut [BalanceGroup], visits: &[Option<Visit>], goal: u32) {
    let mut next = Some(goal);
    while let Some(node) = next
        && let Some(Visit::Hop { group, item }) = visits[node as usize]
    {
        next = pool.transfer(&mut groups[group].items[item as usize], node);
    }
    for visit in visits {
        if let Some(Visit::Hop { group, .. }) = *visit {
            merge_moves(pool, &mut groups[group]);
        }
    }
}

/// Where one item moves from A to B and an equal one from B to C, the first goes straight to C and
/// the second stays. No node's load changes, and the plan has one move fewer.
pub(super) fn merge_moves(pool: &mut Pool, group: &mut BalanceGroup) {
    let objective = pool.objective;
    let mut departed: BTreeMap<(u32, u64), Vec<usize>> = BTreeMap::new();
    let mut arrived = Vec::new();
    for (index, item) in group.items.iter().enumerate() {
        if item.is_moving() {
            arrived.push(index);
            if let Some(home) = item.home {
                departed
                    .entry((home, objective.weight(item.rows)))
                    .or_default()
                    .push(index);
            }
        }
    }
    while !departed.is_empty()
        && let Some(index) = arrived.pop()
    {
        let incoming = group.items[index];
        let Some(here) = incoming.at.filter(|_| incoming.at != incoming.home) else {
            continue;
        };
        let Some(departures) = departed.get_mut(&(here, objective.weight(incoming.rows))) else {
            continue;
        };
        let free = |node: u32| pool.nodes()[node as usize].rows_free();
        let exchangeable = |&leaving: &usize| {
            let leaving = group.items[leaving];
            let there = leaving.at.unwrap_or(here);
            there != here
                && leaving.room_needed_on(here).saturating_sub(incoming.rows) <= free(here)
                && incoming.room_needed_on(there).saturating_sub(leaving.rows) <= free(there)
                && (incoming.home == Some(there) || !group.excludes(index as u32, there))
        };
        // Prefer to keep an item whose departure costs a move over one that is unplaced anyway.
        let saves_move = |leaving: &usize| {
            group.items[*leaving].mobility != Mobility::Unplaced && exchangeable(leaving)
        };
        let Some(position) = departures
            .iter()
            .rposition(saves_move)
            .or_else(|| departures.iter().rposition(exchangeable))
        else {
            continue;
        };
        let leaving = &mut group.items[departures.swap_remove(position)];
        let there = pool.transfer(leaving, here).unwrap_or(here);
        pool.transfer(&mut group.items[index], there);
        arrived.push(index);
    }
}
