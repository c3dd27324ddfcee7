//! One family laid out over its nodes, for the phases to work on.

use std::collections::BTreeSet;

use super::cost::{Band, Change, Cost};
use super::pool::{Member, Pool};
use super::problem::{BalanceGroup, Mobility};

/// An item that may move, in the order in which items are looked through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Piece {
    pub weight: u64,
    pub rank: u8,
    pub item: u32,
}

impl Piece {
    pub(super) fn first_of(weight: u64) -> Self {
        Self {
            weight,
            rank: 0,
            item: 0,
        }
    }
}

/// Which items may move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reach {
    /// Those that add no move to the plan.
    Free,
    All,
}

/// One node's part of the family.
#[derive(Debug, Default)]
pub(super) struct Seat {
    pub node: u32,
    pub count: u64,
    pub count_band: Band,
    pub weight: u64,
    pub band: Band,
    /// Most seats never give anything, so pieces are sorted only when they are asked for.
    unsorted: Vec<Piece>,
    sorted: BTreeSet<Piece>,
}

impl Seat {
    pub(super) fn has_pieces(&self) -> bool {
        !self.unsorted.is_empty() || !self.sorted.is_empty()
    }

    pub(super) fn lightest_piece(&self) -> Option<u64> {
        self.unsorted
            .iter()
            .chain(self.sorted.first())
            .map(|piece| piece.weight)
            .min()
    }

    pub(super) fn sort(&mut self) {
        if self.sorted.is_empty() {
            self.sorted = std::mem::take(&mut self.unsorted).into_iter().collect();
        } else {
            self.sorted.extend(self.unsorted.drain(..));
        }
    }

    /// Complete only after [`Self::sort`].
    pub(super) fn pieces(&self) -> &BTreeSet<Piece> {
        &self.sorted
    }
}

/// How well a seat suits as one end of a move: lower is better. Inside the bands the cost is
/// flat, so the plain loads decide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Bid {
    pub cost: Cost,
    family_load: i128,
    pool_load: i128,
    pub seat: u32,
}

pub(super) struct Board<'a> {
    pub pool: &'a mut Pool,
    pub family: &'a mut BalanceGroup,
    pub seats: Vec<Seat>,
    /// The weight of the lightest piece.
    pub lightest: u64,
    pub mean_weight: u64,
    /// An item is too heavy for any node's band, so the bands are wider.
    pub coarse: bool,
    factor: i128,
}

impl<'a> Board<'a> {
    /// With `expecting`, the shares include the items that have no node yet.
    pub(super) fn open(
        pool: &'a mut Pool,
        family: &'a mut BalanceGroup,
        reach: Reach,
        expecting: bool,
    ) -> Self {
        let rule = pool.rule;
        let mut seats = Vec::with_capacity(family.nodes.len());
        let mut all = 0;
        for &node in family.nodes.iter() {
            let member = &mut pool.members[node as usize];
            member.seat = seats.len() as u32;
            all += u64::from(member.capacity);
            seats.push(Seat {
                node,
                ..Seat::default()
            });
        }
        let (mut count, mut total, mut lightest, mut heaviest) = (0, 0, u64::MAX, 0);
        for (index, item) in family.items.iter().enumerate() {
            let weight = rule.weight(item.rows);
            if item.at.is_some() || expecting {
                count += 1;
                total += weight;
            }
            let Some(node) = item.at else { continue };
            let seat = &mut seats[pool.members[node as usize].seat as usize];
            seat.count += 1;
            seat.weight += weight;
            heaviest = heaviest.max(weight);
            if item.is_free() || (reach == Reach::All && item.mobility != Mobility::Fixed) {
                seat.unsorted.push(Piece {
                    weight,
                    rank: item.rank(),
                    item: index as u32,
                });
                lightest = lightest.min(weight);
            }
        }
        let mut count_band_of = Band::by_capacity(count, all, false);
        let mut band_of = Band::by_capacity(total, all, rule.by_rows);
        for seat in &mut seats {
            let capacity = pool.members[seat.node as usize].capacity;
            (seat.count_band, seat.band) = (count_band_of(capacity), band_of(capacity));
        }
        // No node can hold the heaviest item and stay in its band. Then no move is worth making for
        // the family's sake unless its source is well above what that item's node has to bear.
        let widest = seats.iter().map(|seat| seat.band.high).max().unwrap_or(0);
        let coarse = !expecting && heaviest > widest && widest > 0;
        if coarse {
            seats
                .iter_mut()
                .for_each(|seat| seat.band = seat.band.widened(heaviest + widest / 2, widest));
        }
        // A lone item can't be spread, and its family's term would only pull it to the largest node.
        let factor = if count > 1 {
            rule.family_factor.into()
        } else {
            0
        };
        Self {
            pool,
            family,
            seats,
            lightest,
            mean_weight: total / count.max(1),
            coarse,
            factor,
        }
    }

    pub(super) fn seat(&self, seat: u32) -> &Seat {
        &self.seats[seat as usize]
    }

    pub(super) fn member(&self, seat: u32) -> &Member {
        &self.pool.members[self.seat(seat).node as usize]
    }

    pub(super) fn seat_of(&self, node: u32) -> u32 {
        self.pool.members[node as usize].seat
    }

    pub(super) fn seat_numbers(&self) -> std::ops::Range<u32> {
        0..self.seats.len() as u32
    }

    /// Whether the family's weights count at all.
    pub(super) fn weighs_family(&self) -> bool {
        self.factor > 0
    }

    /// Whether the family's own terms of the cost are zero.
    pub(super) fn is_even(&self) -> bool {
        self.seats.iter().all(|seat| {
            (!self.pool.rule.even_counts || seat.count_band.holds(seat.count))
                && (!self.weighs_family() || seat.band.holds(seat.weight))
        })
    }

    /// What it does to the cost if `seat` gains `count` items and `weight`.
    pub(super) fn change(&self, seat: u32, count: i64, weight: i64) -> Change {
        let (member, seat) = (self.member(seat), self.seat(seat));
        let (price, scale) = (i128::from(member.price), self.pool.scale);
        let mut change = Change {
            pool: member.band.strain(member.weight, weight, scale) * price,
            ..Change::default()
        };
        if self.pool.rule.even_counts {
            change.counts = seat.count_band.strain(seat.count, count, 0) as i64;
        }
        if self.weighs_family() {
            change.family = seat.band.strain(seat.weight, weight, scale) * price * self.factor;
        }
        change
    }

    /// The seat's bid for taking an item of `weight`, or for giving one if that is negative.
    pub(super) fn bid(&self, seat: u32, weight: i64) -> Bid {
        let member = self.member(seat);
        let price = member.price as i64 * weight.signum();
        let load = |held: u64| {
            i128::from(held.saturating_add_signed(weight / 2)) * i128::from(price) * 2
                + i128::from(weight % 2 * price)
        };
        Bid {
            cost: self.change(seat, weight.signum(), weight).cost(),
            family_load: if self.weighs_family() {
                load(self.seat(seat).weight)
            } else {
                0
            },
            pool_load: load(member.weight),
            seat,
        }
    }

    pub(super) fn admits(&self, seat: u32, item: u32) -> bool {
        let node = self.seat(seat).node;
        self.family.items[item as usize].claim_on(node) <= self.member(seat).rows_free()
            && !self.family.bars(item, node)
    }

    /// Sends an item to the seat `to`, and returns the seat that it was on.
    pub(super) fn send(&mut self, index: u32, to: u32) -> Option<u32> {
        let item = self.family.items[index as usize];
        let weight = self.pool.rule.weight(item.rows);
        let from = item.at.map(|node| self.seat_of(node));
        if let Some(from) = from {
            let seat = &mut self.seats[from as usize];
            seat.sort();
            seat.sorted.remove(&Piece {
                weight,
                rank: item.rank(),
                item: index,
            });
            seat.count -= 1;
            seat.weight -= weight;
        }
        let seat = &mut self.seats[to as usize];
        let item = &mut self.family.items[index as usize];
        self.pool.transfer(item, seat.node);
        seat.unsorted.push(Piece {
            weight,
            rank: item.rank(),
            item: index,
        });
        seat.count += 1;
        seat.weight += weight;
        from
    }
}
