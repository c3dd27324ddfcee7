//! Runs the phases in order, from those that cost no move to those that cost most.

use super::board::{Board, Reach};
use super::chain::{reroute, straighten};
use super::place::place;
use super::pool::Pool;
use super::problem::{BalanceGroup, Effort, Node, Objective};
use super::shift::{could_shift, shift};
use super::swap::{could_swap, swap};

/// Sets each item's `at`. Solving the result again, with everything settled, changes nothing.
pub(crate) fn solve(
    rule: Objective,
    nodes: &[Node],
    families: &mut [BalanceGroup],
    effort: Effort,
) {
    let mut solver = Solver {
        pool: Pool::new(rule, nodes, families),
        even: vec![false; families.len()],
        families,
    };
    solver.place();
    // Moves can make room for an item that fitted nowhere.
    loop {
        solver.rearrange_free_items();
        solver.balance(effort);
        if !solver.place() {
            break;
        }
    }
    if effort > Effort::Place && rule.family_factor > 0 {
        solver
            .families
            .iter_mut()
            .for_each(|family| family.limited_by_pool = false);
        solver.each_board(Reach::All, false, |board| {
            board.family.limited_by_pool =
                !board.is_even() && (could_swap(board) || could_shift(board));
            false
        });
    }
}

struct Solver<'a> {
    pool: Pool,
    families: &'a mut [BalanceGroup],
    /// Families known to be inside their own bands.
    even: Vec<bool>,
}

impl Solver<'_> {
    /// Returns whether any item found a node.
    fn place(&mut self) -> bool {
        let homeless =
            |family: &BalanceGroup| family.items.iter().filter(|item| item.at.is_none()).count();
        let mut placed = false;
        for family in self
            .families
            .iter_mut()
            .filter(|family| !family.nodes.is_empty())
        {
            let before = homeless(family);
            if before > 0 {
                place(&mut Board::open(&mut self.pool, family, Reach::Free, true));
                placed |= homeless(family) < before;
            }
        }
        // What found no node is nobody's share.
        self.pool.draw_bands(0);
        if placed {
            self.even.fill(false);
        }
        placed
    }

    fn balance(&mut self, effort: Effort) {
        let mut level = Effort::Group;
        while level <= effort {
            self.shift(Reach::All, level);
            if level == Effort::Group {
                self.straighten();
                self.reroute(Reach::All);
            }
            level = match level.next() {
                Some(next) if next <= effort => next,
                _ if self.swap(Reach::All) => Effort::Group,
                _ => break,
            };
        }
        self.straighten();
    }

    /// The balancer's own phases, on what is yet to be loaded: so it has nothing to add later.
    fn rearrange_free_items(&mut self) {
        loop {
            self.shift(Reach::Free, Effort::Place);
            if !self.reroute(Reach::Free) && !self.swap(Reach::Free) {
                break;
            }
        }
    }

    fn shift(&mut self, reach: Reach, effort: Effort) {
        let for_pool = effort != Effort::Group;
        if effort == Effort::Extremes && !self.pool.has_extremes() {
            return;
        }
        while self.each_board(reach, for_pool, |board| !shift(board, effort).is_empty()) {}
    }

    fn swap(&mut self, reach: Reach) -> bool {
        self.pool.rule.family_factor > 0 && self.each_board(reach, false, swap)
    }

    fn reroute(&mut self, reach: Reach) -> bool {
        reroute(&mut self.pool, self.families, reach)
    }

    fn straighten(&mut self) {
        for family in self.families.iter_mut() {
            straighten(&mut self.pool, family);
        }
    }

    /// Runs `phase` on each family that could gain from it, and returns whether any changed.
    fn each_board(
        &mut self,
        reach: Reach,
        for_pool: bool,
        mut phase: impl FnMut(&mut Board<'_>) -> bool,
    ) -> bool {
        let mut changed = false;
        for (family, even) in self.families.iter_mut().zip(&mut self.even) {
            let only_family = !for_pool || self.pool.is_even();
            if family.nodes.is_empty()
                || (only_family && *even)
                || (reach == Reach::Free && !family.items.iter().any(|item| item.is_free()))
                || (only_family && self.pool.uniform && is_scattered(family))
            {
                continue;
            }
            let mut board = Board::open(&mut self.pool, family, reach, false);
            changed |= phase(&mut board);
            *even = board.is_even();
        }
        changed
    }
}

/// No two items share a node. On equal nodes that can't be bettered, and seeing it takes no look
/// at the nodes, of which a small family may have thousands.
fn is_scattered(family: &BalanceGroup) -> bool {
    if family.items.len() > family.nodes.len() {
        return false;
    }
    let mut nodes: Vec<u32> = family.items.iter().filter_map(|item| item.at).collect();
    nodes.sort_unstable();
    nodes.windows(2).all(|pair| pair[0] != pair[1])
}
