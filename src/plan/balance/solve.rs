//! Runs the phases in order, from those that cost no move to those that cost most.

use super::chain::{merge_moves, reroute};
use super::loads::{GroupLoads, Scope};
use super::pack::pack;
use super::place::place;
use super::pool::Pool;
use super::problem::{BalanceGroup, Effort, Node, Objective};
use super::resources::Resources;
use super::shift::{could_shift, shift};
use super::sparse::SparseGroups;
use super::spread::spread;
use super::swap::{could_swap_later, swap};
use super::zones::ZoneCapacities;

/// Sets each item's `at`. Solving the result again, with everything settled, changes nothing.
pub(crate) fn solve(
    objective: Objective,
    nodes: &[Node],
    resources: &Resources,
    groups: &mut [BalanceGroup],
    effort: Effort,
) {
    for group in groups.iter_mut() {
        group.beyond_swaps = false;
    }
    let mut solver = Solver {
        pool: Pool::new(objective, nodes, groups),
        even: vec![false; groups.len()],
        groups,
    };
    if !solver.groups.iter().all(BalanceGroup::is_counted) {
        let unfinished = pack(&mut solver.pool, solver.groups, resources, effort);
        (solver.groups.iter_mut()).for_each(|group| group.unfinished = unfinished);
    }
    solver.place();
    // Moves can make room for an item that fitted nowhere.
    loop {
        solver.rearrange_free_items(effort);
        solver.balance(effort);
        if !solver.place() {
            break;
        }
    }
    if effort > Effort::Place && objective.group_factor > 0 {
        for group in solver.groups.iter_mut() {
            group.limited_by_pool = false;
        }
        solver.each_group(Scope::All, false, |loads| {
            loads.group.limited_by_pool =
                !loads.is_even() && (could_swap_later(loads) || could_shift(loads));
            false
        });
    }
}

struct Solver<'a> {
    pool: Pool,
    groups: &'a mut [BalanceGroup],
    /// Groups known to be inside their own bands.
    even: Vec<bool>,
}

impl Solver<'_> {
    /// Returns whether any item found a node.
    fn place(&mut self) -> bool {
        let unplaced =
            |group: &BalanceGroup| group.items.iter().filter(|item| item.at.is_none()).count();
        let (mut placed, mut sparse) = (false, SparseGroups::default());
        for group in self.groups.iter_mut() {
            let before = unplaced(group);
            if before > 0 && !group.nodes.is_empty() {
                if !sparse.place(&mut self.pool, group) {
                    place(&mut GroupLoads::new(
                        &mut self.pool,
                        group,
                        Scope::Free,
                        true,
                    ));
                }
                placed |= unplaced(group) < before;
            }
        }
        // Items that found no node no longer count towards the fair shares.
        self.pool.compute_bands(0);
        if placed {
            self.even.fill(false);
        }
        placed
    }

    fn balance(&mut self, effort: Effort) {
        if effort > Effort::Place {
            self.spread(Scope::All);
        }
        let mut level = Effort::Group;
        while level <= effort {
            self.shift(Scope::All, level);
            if level == Effort::Group {
                self.merge_moves();
                self.reroute(Scope::All);
            }
            level = match level.next() {
                Some(next) if next <= effort => next,
                _ if self.swap(Scope::All) => Effort::Group,
                _ => break,
            };
        }
        self.merge_moves();
    }

    /// Runs the balancing phases on the items that are not loaded yet, so that a first placement
    /// needs no move later.
    fn rearrange_free_items(&mut self, effort: Effort) {
        self.spread(Scope::Free);
        let objective = self.pool.objective;
        if objective.groups_first && objective.group_factor > 0 && effort <= Effort::Group {
            return self.even_out_groups_first();
        }
        loop {
            self.shift(Scope::Free, Effort::Place);
            if !self.reroute(Scope::Free) && !self.swap(Scope::Free) {
                break;
            }
        }
    }

    /// Evens out each group by itself, and then the totals where no group gets worse. However the totals change
    /// later, no group then has a move to make for its own sake.
    fn even_out_groups_first(&mut self) {
        let by_itself = |loads: &mut GroupLoads<'_>| {
            loads.ignores_pool = true;
            !shift(loads, Effort::Group).is_empty() || swap(loads)
        };
        let for_totals = |loads: &mut GroupLoads<'_>| !shift(loads, Effort::Pool).is_empty();
        while self.each_group(Scope::Free, false, by_itself)
            || !self.pool.is_even() && self.each_group(Scope::Free, true, for_totals)
        {}
    }

    fn spread(&mut self, scope: Scope) {
        let mut capacities = ZoneCapacities::default();
        for (group, even) in self.groups.iter_mut().zip(&mut self.even) {
            let placed = || group.items.iter().filter(|item| item.at.is_some()).count();
            if group.zones.is_some()
                && group.items.len() > 1
                && (scope == Scope::All || group.items.iter().any(|item| item.is_free()))
                && !(group.rest.is_empty()
                    && capacities.counts(&self.pool, group, placed()).is_even())
                && spread(&mut GroupLoads::new(&mut self.pool, group, scope, false))
            {
                *even = false;
            }
        }
    }

    fn shift(&mut self, scope: Scope, effort: Effort) {
        let for_pool = effort != Effort::Group;
        if effort == Effort::Extremes && !self.pool.has_extremes() {
            return;
        }
        while self.each_group(scope, for_pool, |loads| !shift(loads, effort).is_empty()) {}
    }

    fn swap(&mut self, scope: Scope) -> bool {
        self.pool.objective.group_factor > 0 && self.each_group(scope, false, swap)
    }

    fn reroute(&mut self, scope: Scope) -> bool {
        reroute(&mut self.pool, self.groups, scope)
    }

    fn merge_moves(&mut self) {
        for group in self.groups.iter_mut().filter(|group| group.is_counted()) {
            merge_moves(&mut self.pool, group);
        }
    }

    /// Runs `phase` on each group that could gain from it, and returns whether any changed.
    fn each_group(
        &mut self,
        scope: Scope,
        for_pool: bool,
        mut phase: impl FnMut(&mut GroupLoads<'_>) -> bool,
    ) -> bool {
        let mut changed = false;
        for (group, even) in self.groups.iter_mut().zip(&mut self.even) {
            let only_group = !for_pool || self.pool.is_even();
            if group.nodes.is_empty()
                || !group.is_counted()
                || (only_group && *even)
                || (scope == Scope::Free && !group.items.iter().any(|item| item.is_free()))
                || (only_group && self.pool.uniform && is_scattered(group))
            {
                continue;
            }
            let mut loads = GroupLoads::new(&mut self.pool, group, scope, false);
            changed |= phase(&mut loads);
            *even = loads.is_even();
        }
        changed
    }
}

/// Whether no two items share a node. On equal nodes that is optimal. The check avoids a pass over
/// the nodes, of which a small group may have thousands.
fn is_scattered(group: &BalanceGroup) -> bool {
    if group.items.len() > group.nodes.len() || !group.rest.is_empty() {
        return false;
    }
    let mut nodes: Vec<u32> = group.items.iter().filter_map(|item| item.at).collect();
    nodes.sort_unstable();
    nodes.windows(2).all(|pair| pair[0] != pair[1])
}
