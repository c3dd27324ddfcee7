//! Exchanges a heavy item for a lighter one, where no single move brings a family into its bands.

use std::cmp::Reverse;

use super::board::{Board, Piece};
use super::cost::Cost;
use super::problem::Effort;
use super::shift::{Journal, shift};

/// Partners that a node outside its band looks at.
const PARTNERS: usize = 16;
/// Pieces that it offers to each.
const OFFERS: usize = 64;

/// Returns whether anything changed. A swap is two moves for a small gain, so swaps are kept only
/// if the family ends up even. Under even counts they are the one way to even out rows, and stay.
pub(super) fn swap(board: &mut Board<'_>) -> bool {
    let keep_any = board.pool.rule.even_counts;
    if board.is_even() || !could_swap(board) {
        return false;
    }
    let mut journal = Journal::new();
    for _ in 0..4 * board.seats.len() {
        let Some([(heavy, to), (light, back)]) = find_swap(board, keep_any) else {
            break;
        };
        board.send(heavy, to);
        board.send(light, back);
        journal.extend([(heavy, back), (light, to)]);
        journal.extend(shift(board, Effort::Group));
    }
    if keep_any || board.is_even() {
        return !journal.is_empty();
    }
    for &(item, seat) in journal.iter().rev() {
        board.send(item, seat);
    }
    false
}

/// Rules out the families that no swaps can make even, which is most of those with few items.
pub(super) fn could_swap(board: &Board<'_>) -> bool {
    let sizes = || {
        board
            .family
            .items
            .iter()
            .filter(|item| item.at.is_some())
            .map(|item| item.rows)
    };
    let fit = sizes().count() > board.seats.len() && !board.coarse;
    board.weighs_family() && sizes().min() != sizes().max() && (fit || board.pool.rule.even_counts)
}

/// The best swap for the seat that is furthest out; with `any`, for the next one if it has none.
fn find_swap(board: &mut Board<'_>, any: bool) -> Option<[(u32, u32); 2]> {
    let mut order: Vec<u32> = board.seat_numbers().collect();
    order.sort_by_key(|&seat| {
        u128::from(board.seat(seat).weight) * u128::from(board.member(seat).price)
    });
    let distance = |seat: u32| {
        let seat = board.seat(seat);
        seat.band.excess(seat.weight) + seat.band.deficit(seat.weight)
    };
    let mut outside: Vec<u32> = board
        .seat_numbers()
        .filter(|&seat| distance(seat) > 0)
        .collect();
    outside.sort_by_key(|&seat| Reverse(distance(seat)));
    outside.truncate(if any { PARTNERS } else { 2 });

    outside.into_iter().find_map(|seat| {
        let heavy = board.seat(seat).weight > board.seat(seat).band.high;
        let pairs: Vec<_> = if heavy {
            order
                .iter()
                .take(PARTNERS)
                .map(|&other| (seat, other))
                .collect()
        } else {
            order
                .iter()
                .rev()
                .take(PARTNERS)
                .map(|&other| (other, seat))
                .collect()
        };
        let swaps = pairs
            .into_iter()
            .filter_map(|(from, to)| best_between(board, from, to));
        swaps.min_by_key(|&(cost, ..)| cost).map(|(_, swap)| swap)
    })
}

fn best_between(board: &mut Board<'_>, from: u32, to: u32) -> Option<(Cost, [(u32, u32); 2])> {
    board.seats[from as usize].sort();
    board.seats[to as usize].sort();
    let board = &*board;
    let (source, target) = (board.seat(from), board.seat(to));
    let (source_price, target_price) = (board.member(from).price, board.member(to).price);
    let apart = (u128::from(source.weight) * u128::from(source_price))
        .checked_sub(u128::from(target.weight) * u128::from(target_price))?;
    let levelling = (apart / u128::from(source_price + target_price)) as u64;
    // An item with a record of failures might leave the swap half done, and the balancer would
    // undo the other half.
    let sound = |piece: &&Piece| {
        let excluded = &board.family.excluded;
        excluded
            .binary_search_by_key(&piece.item, |&(item, _)| item)
            .is_err()
    };
    let offers = source
        .pieces()
        .iter()
        .step_by(source.pieces().len().div_ceil(OFFERS).max(1));
    let pairs = offers.filter(sound).flat_map(|heavy| {
        let aim = Piece::first_of(heavy.weight.saturating_sub(levelling));
        let near = [
            target.pieces().range(..aim).rfind(sound),
            target.pieces().range(aim..).find(sound),
        ];
        near.into_iter().flatten().map(move |light| (heavy, light))
    });
    pairs
        .filter(|(heavy, light)| heavy.weight > light.weight && board.admits(to, heavy.item))
        .filter_map(|(heavy, light)| {
            let weight = (heavy.weight - light.weight) as i64;
            let change = board.change(from, 0, -weight) + board.change(to, 0, weight);
            (change.cost().falls() && change.family_cost().falls())
                .then_some((change.cost(), [(heavy.item, to), (light.item, from)]))
        })
        .min_by_key(|&(cost, _)| cost)
}
