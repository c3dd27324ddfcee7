//! Gets more out of the moves that are planned already, before any is added.

use std::collections::BTreeMap;

use super::board::{Board, Reach};
use super::pool::{Member, Pool};
use super::problem::{BalanceGroup, Mobility};

/// Seats that one search may look at, which bounds its time to some milliseconds.
const SEATS_SEARCHED: usize = 400_000;

/// How the search came to a node: by sending it this item from a node reached earlier.
#[derive(Clone, Copy)]
enum Visit {
    Start,
    Hop { family: usize, item: u32 },
}

/// Evens out the pool's counts along chains of hops that add no move: these are the augmenting
/// paths of zero cost in a minimum-cost flow. Returns whether there were any.
pub(super) fn reroute(pool: &mut Pool, families: &mut [BalanceGroup], reach: Reach) -> bool {
    if pool.rule.by_rows || pool.is_even() {
        return false;
    }
    let planned: Vec<usize> = (0..families.len())
        .filter(|&family| families[family].items.iter().any(|item| item.is_free()))
        .collect();
    let mut search = Search {
        planned,
        reach,
        seats_left: SEATS_SEARCHED,
    };
    let mut any = false;
    let above: fn(&Member) -> bool = |member| member.weight > member.band.high;
    let below: fn(&Member) -> bool = |member| member.weight < member.band.low;
    let can_give: fn(&Member) -> bool = |member| member.weight > member.band.low;
    let can_take: fn(&Member) -> bool = |member| member.weight < member.band.high;
    for (start, goal) in [(above, can_take), (can_give, below)] {
        while search.augment(pool, families, start, goal) {
            any = true;
        }
    }
    any
}

struct Search {
    planned: Vec<usize>,
    reach: Reach,
    seats_left: usize,
}

impl Search {
    fn augment(
        &mut self,
        pool: &mut Pool,
        families: &mut [BalanceGroup],
        start: fn(&Member) -> bool,
        goal: fn(&Member) -> bool,
    ) -> bool {
        let mut visits: Vec<_> = pool
            .members
            .iter()
            .map(|member| start(member).then_some(Visit::Start))
            .collect();
        let mut spreading = visits.iter().any(Option::is_some) && pool.members.iter().any(goal);
        while std::mem::take(&mut spreading) {
            for &family in &self.planned {
                let Some(left) = self
                    .seats_left
                    .checked_sub(families[family].nodes.len() + families[family].items.len())
                else {
                    return false;
                };
                self.seats_left = left;
                let mut board = Board::open(pool, &mut families[family], self.reach, false);
                for (node, item) in hops(&mut board, &visits) {
                    visits[node as usize] = Some(Visit::Hop { family, item });
                    spreading = true;
                    if goal(&pool.members[node as usize]) {
                        follow(pool, families, &visits, node);
                        return true;
                    }
                }
            }
        }
        false
    }
}

/// The nodes that this family newly leads to, each with the item that would go there. An item at
/// home may go only where a sibling has left, since [`straighten`] then calls that one back.
fn hops(board: &mut Board<'_>, visits: &[Option<Visit>]) -> Vec<(u32, u32)> {
    let mut offers = Vec::new();
    for seat in &mut board.seats {
        if visits[seat.node as usize].is_some()
            && seat.count > seat.count_band.low
            && seat.has_pieces()
        {
            seat.sort();
            offers.extend(seat.pieces().first().copied());
        }
    }
    offers.sort_unstable();
    let mut vacated = vec![false; board.seats.len()];
    for item in &board.family.items {
        if let Some(home) = item
            .home
            .filter(|_| item.mobility != Mobility::Unplaced && item.is_under_way())
        {
            vacated[board.seat_of(home) as usize] = true;
        }
    }
    let open = board.seat_numbers().filter(|&number| {
        let seat = board.seat(number);
        visits[seat.node as usize].is_none() && seat.count < seat.count_band.high
    });
    open.filter_map(|seat| {
        let offer = offers.iter().find(|piece| board.admits(seat, piece.item))?;
        (vacated[seat as usize] || board.family.items[offer.item as usize].is_free())
            .then_some((board.seat(seat).node, offer.item))
    })
    .collect()
}

fn follow(pool: &mut Pool, families: &mut [BalanceGroup], visits: &[Option<Visit>], goal: u32) {
    let mut next = Some(goal);
    while let Some(node) = next
        && let Some(Visit::Hop { family, item }) = visits[node as usize]
    {
        next = pool.transfer(&mut families[family].items[item as usize], node);
    }
    for visit in visits {
        if let Some(Visit::Hop { family, .. }) = *visit {
            straighten(pool, &mut families[family]);
        }
    }
}

/// Where an item leaves a node and an equal one arrives, the first stays, and the second goes on
/// in its place. No node's load changes, and the plan is a move shorter.
pub(super) fn straighten(pool: &mut Pool, family: &mut BalanceGroup) {
    let rule = pool.rule;
    let mut departed: BTreeMap<(u32, u64), Vec<usize>> = BTreeMap::new();
    let mut arrived = Vec::new();
    for (index, item) in family.items.iter().enumerate() {
        if item.is_under_way() {
            arrived.push(index);
            if let Some(home) = item.home {
                departed
                    .entry((home, rule.weight(item.rows)))
                    .or_default()
                    .push(index);
            }
        }
    }
    while !departed.is_empty()
        && let Some(index) = arrived.pop()
    {
        let guest = family.items[index];
        let Some(here) = guest.at.filter(|_| guest.at != guest.home) else {
            continue;
        };
        let Some(natives) = departed.get_mut(&(here, rule.weight(guest.rows))) else {
            continue;
        };
        let free = |node: u32| pool.members[node as usize].rows_free();
        let exchangeable = |&native: &usize| {
            let native = family.items[native];
            let there = native.at.unwrap_or(here);
            there != here
                && native.claim_on(here).saturating_sub(guest.rows) <= free(here)
                && guest.claim_on(there).saturating_sub(native.rows) <= free(there)
                && (guest.home == Some(there) || !family.bars(index as u32, there))
        };
        // One that would cost a move is called back before one that merely prefers this node.
        let paid = |native: &usize| {
            family.items[*native].mobility != Mobility::Unplaced && exchangeable(native)
        };
        let Some(position) = natives
            .iter()
            .rposition(paid)
            .or_else(|| natives.iter().rposition(exchangeable))
        else {
            continue;
        };
        let native = &mut family.items[natives.swap_remove(position)];
        let there = pool.transfer(native, here).unwrap_or(here);
        pool.transfer(&mut family.items[index], there);
        arrived.push(index);
    }
}
