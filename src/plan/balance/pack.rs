//! Runs the phases for the items that use resources: they are placed, and then moved singly and in
//! chains.

use std::cmp::Reverse;

use super::exchange::{exchange, make_room};
use super::loads::Scope;
use super::pool::Pool;
use super::problem::{BalanceGroup, Effort};
use super::relieve::{best_target, relieve, spread, take_back, troubled};
use super::resources::Resources;
use super::usage::Usage;

/// The work after which balancing pauses in a running cluster, for one resource. It takes about a
/// tenth of a second.
const LIVE_BUDGET: u64 = 12_000_000;
/// The most work on swaps and chains for an end state.
const EXCHANGE_BUDGET: u64 = 100_000_000;

/// Returns whether it ran out of time.
pub(super) fn pack(
    pool: &mut Pool,
    groups: &mut [BalanceGroup],
    resources: &Resources,
    effort: Effort,
) -> bool {
    let scope = match effort {
        Effort::Place => Scope::Free,
        _ => Scope::All,
    };
    let mut usage = Usage::new(pool, groups, resources, scope);
    let mut unplaced: Vec<_> = (usage.items().filter(|&i| usage.item(i).at.is_none())).collect();
    // Small items last, where they fill the gaps that the large ones leave.
    unplaced.sort_by_cached_key(|&i| (usage.item(i).home.is_none(), Reverse(usage.size(i))));
    let placing = !unplaced.is_empty();
    unplaced.retain(|&item| !place(&mut usage, item));

    let mut phases = Phases {
        budget: match resources.live {
            true => usage.work + LIVE_BUDGET * 3 / (resources.count as u64 + 2),
            false => u64::MAX,
        },
        exchange_budget: EXCHANGE_BUDGET,
        usage,
    };
    unplaced.retain(|&item| !phases.make_room(item, scope));
    // A first placement runs the same search, so that it needs no move later.
    if placing {
        phases.balance(Scope::Free);
    }
    loop {
        phases.balance(scope);
        // Moves can make room for an item that fitted nowhere.
        let before = unplaced.len();
        unplaced.retain(|&item| !phases.make_room(item, scope));
        if unplaced.len() == before {
            break;
        }
    }
    for item in unplaced {
        overload(&mut phases.usage, item);
    }
    phases.usage.work >= phases.budget
}

/// Puts the item on its preferred node, or else the best that has room. Returns whether it did.
fn place(usage: &mut Usage<'_>, item: u32) -> bool {
    let preferred = usage.item(item).home;
    let preferred = preferred.filter(|&node| usage.allows(node, item) && usage.fits(node, item));
    let node = preferred.or_else(|| best_target(usage, item));
    node.inspect(|&node| usage.move_item(item, node)).is_some()
}

/// If the item must have a node, puts it on the one that it leaves least overloaded.
fn overload(usage: &mut Usage<'_>, item: u32) {
    if !usage.must_place(item) {
        return;
    }
    let nodes = usage.group(item).nodes.iter().copied();
    let nodes = nodes.filter(|&node| usage.allows(node, item));
    if let Some(node) = nodes.min_by_key(|&node| usage.cost_with(node, Some(item), None)) {
        usage.move_item(item, node);
    }
}

struct Phases<'a> {
    usage: Usage<'a>,
    /// The value of `usage.work` at which all searches stop.
    budget: u64,
    /// The work that is left for swaps and chains.
    exchange_budget: u64,
}

impl Phases<'_> {
    fn balance(&mut self, scope: Scope) {
        loop {
            let mut changed = spread(&mut self.usage, scope);
            let nodes = troubled(&self.usage, scope);
            changed |= relieve(&mut self.usage, &nodes, scope, self.budget);
            changed |= take_back(&mut self.usage);
            if changed {
                continue;
            }
            for node in nodes {
                while self.spend(|usage| exchange(usage, node, scope)) {
                    relieve(&mut self.usage, &[node], scope, self.budget);
                    changed = true;
                }
            }
            if !changed {
                break;
            }
        }
    }

    fn make_room(&mut self, item: u32, scope: Scope) -> bool {
        place(&mut self.usage, item) || self.spend(|usage| make_room(usage, item, scope))
    }

    /// Runs a search for swaps and chains, if the budgets allow it.
    fn spend(&mut self, search: impl FnOnce(&mut Usage<'_>) -> bool) -> bool {
        let before = self.usage.work;
        let found = self.exchange_budget > 0 && before < self.budget && search(&mut self.usage);
        let spent = self.usage.work - before;
        self.exchange_budget = self.exchange_budget.saturating_sub(spent);
        found
    }
}
