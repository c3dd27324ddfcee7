//! Finds a node for each item that has none: its preferred one, or else the lightest.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::board::{Bid, Board};

pub(super) fn place(board: &mut Board<'_>) {
    let mut homeless = Vec::new();
    for index in 0..board.family.items.len() as u32 {
        let item = board.family.items[index as usize];
        if item.at.is_some() {
            continue;
        }
        match item.home.map(|node| board.seat_of(node)) {
            Some(seat) if board.admits(seat, index) => _ = board.send(index, seat),
            _ => homeless.push((Reverse(item.rows), index)),
        }
    }
    // Small items last, where they fill the gaps that the large ones leave.
    homeless.sort_unstable();

    let mut bids = BinaryHeap::new();
    let mut bid_weight = 0;
    let mut passed_over = Vec::new();
    let mut fits_nowhere = None;
    for (Reverse(rows), index) in homeless {
        if fits_nowhere.is_some_and(|least| rows >= least) {
            continue;
        }
        let weight = board.pool.rule.weight(rows) as i64;
        // Between unequal nodes the better one depends on the item's size.
        if bid_weight == 0 || (!board.pool.uniform && weight <= bid_weight / 2) {
            bid_weight = weight;
            bids = board
                .seat_numbers()
                .map(|seat| Reverse(board.bid(seat, weight)))
                .collect();
        }
        match pop_admitting(board, &mut bids, &mut passed_over, index) {
            Some(seat) => {
                board.send(index, seat);
                bids.push(Reverse(board.bid(seat, bid_weight)));
            }
            None => {
                let free = board
                    .seat_numbers()
                    .map(|seat| board.member(seat).rows_free());
                fits_nowhere = Some(free.max().unwrap_or(0).saturating_add(1));
            }
        }
        bids.extend(passed_over.drain(..));
    }
}

fn pop_admitting(
    board: &Board<'_>,
    bids: &mut BinaryHeap<Reverse<Bid>>,
    passed_over: &mut Vec<Reverse<Bid>>,
    item: u32,
) -> Option<u32> {
    loop {
        let Reverse(bid) = bids.pop()?;
        if board.admits(bid.seat, item) {
            return Some(bid.seat);
        }
        passed_over.push(Reverse(bid));
    }
}
