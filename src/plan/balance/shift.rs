//! Moves single items from heavy nodes to light ones, for as long as that lowers the cost.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use super::board::{Bid, Board, Piece};
use super::cost::{Band, Change};
use super::problem::Effort;

/// Targets that a source tries without finding a piece that pays, before it gives up.
const TARGETS_TRIED: usize = 4;

/// Items and the seats that they left, in order.
pub(super) type Journal = Vec<(u32, u32)>;

/// Returns the moves made. After a round without any, no single move of this effort is left.
pub(super) fn shift(board: &mut Board<'_>, effort: Effort) -> Journal {
    let mut journal = Journal::new();
    if board.lightest == u64::MAX || (board.is_even() && board.pool.is_even()) {
        return journal;
    }
    let mut round = Round::new(board, effort);
    while let Some(source) = round.sources.pop() {
        match round.find_move(board, source) {
            Found::Move { item, target } => {
                board.send(item, target);
                journal.push((item, source.seat));
                round.rebid(board, source.seat);
                round.rebid(board, target);
            }
            Found::NoneHere => {}
            Found::NoneAtAll => break,
        }
    }
    journal
}

/// Whether some move would even out the family's weights, whatever it did to the pool.
pub(super) fn could_shift(board: &Board<'_>) -> bool {
    let mut lightest_by_capacity = BTreeMap::new();
    for seat in board.seat_numbers() {
        let lightest = lightest_by_capacity
            .entry(board.member(seat).capacity)
            .or_insert(seat);
        if board.seat(seat).weight < board.seat(*lightest).weight {
            *lightest = seat;
        }
    }
    board.seat_numbers().any(|from| {
        let Some(weight) = board
            .seat(from)
            .lightest_piece()
            .map(|weight| weight as i64)
        else {
            return false;
        };
        let gain = board.change(from, -1, -weight).family;
        lightest_by_capacity
            .values()
            .any(|&to| gain + board.change(to, 1, weight).family < 0)
    })
}

enum Found {
    Move { item: u32, target: u32 },
    NoneHere,
    NoneAtAll,
}

/// Seats in the order of their bids. A new bid voids the seat's earlier ones.
struct Ranking {
    heap: BinaryHeap<Reverse<(Bid, u32)>>,
    editions: Vec<u32>,
}

impl Ranking {
    fn new(seats: usize, bids: impl Iterator<Item = Bid>) -> Self {
        Self {
            heap: bids.map(|bid| Reverse((bid, 0))).collect(),
            editions: vec![0; seats],
        }
    }

    fn push(&mut self, bid: Bid) {
        let edition = &mut self.editions[bid.seat as usize];
        *edition += 1;
        self.heap.push(Reverse((bid, *edition)));
    }

    fn pop(&mut self) -> Option<Bid> {
        loop {
            let Reverse((bid, edition)) = self.heap.pop()?;
            if edition == self.editions[bid.seat as usize] {
                return Some(bid);
            }
        }
    }
}

struct Round {
    effort: Effort,
    /// Bids are for the lightest piece. The cost is convex, so where that one doesn't pay,
    /// none does.
    bid_weight: i64,
    sources: Ranking,
    targets: Ranking,
    /// The weight of everything on the family's nodes, and their capacity.
    neighbourhood: (u64, u64),
    /// Moves left that serve only the pool. Families take turns at those, or the first would
    /// fill an empty node all by itself.
    turns: usize,
}

impl Round {
    fn new(board: &Board<'_>, effort: Effort) -> Self {
        let bid_weight = board.lightest.max(1 << board.pool.scale) as i64;
        let sources = board
            .seat_numbers()
            .filter(|&seat| board.seat(seat).has_pieces());
        let neighbourhood = board
            .seat_numbers()
            .map(|seat| board.member(seat))
            .fold((0, 0), |(weight, all), member| {
                (weight + member.weight, all + u64::from(member.capacity))
            });
        let seats = board.seats.len();
        Self {
            effort,
            bid_weight,
            sources: Ranking::new(seats, sources.map(|seat| board.bid(seat, -bid_weight))),
            targets: Ranking::new(
                seats,
                board.seat_numbers().map(|seat| board.bid(seat, bid_weight)),
            ),
            neighbourhood,
            turns: 1 + board.family.items.len() / 32,
        }
    }

    fn rebid(&mut self, board: &Board<'_>, seat: u32) {
        self.targets.push(board.bid(seat, self.bid_weight));
        if board.seat(seat).has_pieces() {
            self.sources.push(board.bid(seat, -self.bid_weight));
        }
    }

    fn find_move(&mut self, board: &mut Board<'_>, source: Bid) -> Found {
        let mut passed_over = Vec::new();
        let mut tried = 0;
        let found = loop {
            let Some(target) = self.targets.pop() else {
                break Found::NoneHere;
            };
            passed_over.push(target);
            if !(source.cost + target.cost).falls() {
                break if passed_over.len() == 1 {
                    Found::NoneAtAll
                } else {
                    Found::NoneHere
                };
            }
            board.seats[source.seat as usize].sort();
            let mut pieces = candidates(board, source.seat, target.seat).peekable();
            // A target that is full, or excluded, says nothing of the next one.
            tried += usize::from(pieces.peek().is_some());
            if let Some((piece, change)) = self.best(board, pieces, source.seat, target.seat) {
                self.turns -= usize::from(!change.family_cost().falls());
                passed_over.pop();
                break Found::Move {
                    item: piece.item,
                    target: target.seat,
                };
            }
            if tried == TARGETS_TRIED {
                break Found::NoneHere;
            }
        };
        passed_over
            .into_iter()
            .for_each(|bid| self.targets.push(bid));
        found
    }

    fn best(
        &self,
        board: &Board<'_>,
        pieces: impl Iterator<Item = Piece>,
        from: u32,
        to: u32,
    ) -> Option<(Piece, Change)> {
        let smallest = board.seat(from).pieces().first()?.weight;
        let ends = [End::source(board, from), End::target(board, to)];
        let waste = |weight| {
            ends.iter()
                .map(|end| end.waste(weight, smallest, board.mean_weight))
                .sum::<u64>()
        };
        pieces
            .map(|piece| {
                let weight = piece.weight as i64;
                (
                    piece,
                    board.change(from, -1, -weight) + board.change(to, 1, weight),
                )
            })
            .filter(|&(_, change)| from != to && self.allows(board, change, from, to))
            .min_by_key(|(piece, _)| (waste(piece.weight), Reverse(piece.weight)))
    }

    fn allows(&self, board: &Board<'_>, change: Change, from: u32, to: u32) -> bool {
        if !change.cost().falls() {
            return false;
        }
        if change.family_cost().falls() {
            return true;
        }
        let (source, target) = (board.member(from), board.member(to));
        let harmless = !change.family_cost().rises();
        let wanted = match self.effort {
            Effort::Group => false,
            Effort::Extremes => {
                harmless && source.weight > source.band.high && target.weight < target.band.low
            }
            Effort::Pool => harmless,
            Effort::Place | Effort::Trade => true,
        };
        // A replica with fewer nodes than its siblings keeps all of them above the pool's band.
        // Polishing them against each other would never mend that.
        let (weight, all) = self.neighbourhood;
        let local = |capacity| Band::around(weight, capacity, all, board.pool.rule.by_rows);
        wanted
            && self.turns > 0
            && (source.weight > local(source.capacity).high
                || target.weight < local(target.capacity).low)
    }
}

/// One end of a move, by the weight that it is after.
struct End {
    /// What brings it into its band.
    needs: u64,
    /// What brings it to the far edge.
    bears: u64,
}

impl End {
    fn source(board: &Board<'_>, seat: u32) -> Self {
        let (band, weight) = Self::measure(board, seat, Band::excess);
        Self {
            needs: band.excess(weight),
            bears: weight.saturating_sub(band.low),
        }
    }

    fn target(board: &Board<'_>, seat: u32) -> Self {
        let (band, weight) = Self::measure(board, seat, Band::deficit);
        Self {
            needs: band.deficit(weight),
            bears: band.high.saturating_sub(weight),
        }
    }

    /// The family's band, unless only the pool's is broken on this side.
    fn measure(board: &Board<'_>, seat: u32, broken_by: fn(Band, u64) -> u64) -> (Band, u64) {
        let (member, seat) = (board.member(seat), board.seat(seat));
        let only_pool =
            broken_by(seat.band, seat.weight) == 0 && broken_by(member.band, member.weight) > 0;
        if board.weighs_family() && !only_pool {
            (seat.band, seat.weight)
        } else {
            (member.band, member.weight)
        }
    }

    /// The weight that a piece moves for nothing, now or by leaving a rest that nothing fits.
    fn waste(&self, weight: u64, smallest: u64, mean: u64) -> u64 {
        let overshoot = match self.needs.checked_sub(weight) {
            _ if self.needs == 0 => 0,
            // A later piece will miss the rest by a little too.
            Some(rest) if rest > 0 => smallest.saturating_sub(rest) + mean / 64,
            _ => weight - self.needs,
        };
        overshoot + weight.saturating_sub(self.bears)
    }
}

/// The few pieces worth weighing: the smallest, and those next to the weights that the ends are after.
fn candidates<'a>(board: &'a Board<'_>, from: u32, to: u32) -> impl Iterator<Item = Piece> + 'a {
    let pieces = board.seat(from).pieces();
    let (source, target) = (End::source(board, from), End::target(board, to));
    let by_rows = board.pool.rule.by_rows;
    let heaviest = if by_rows {
        board.member(to).rows_free().max(1)
    } else {
        1
    };
    let nearer = [source.needs, target.needs]
        .into_iter()
        .filter(|&needs| needs > 0)
        .min();
    let aims = [
        source.needs,
        target.needs,
        nearer.unwrap_or(0) / 2,
        source.bears.min(target.bears),
    ];
    let near = aims
        .into_iter()
        .filter(move |&aim| by_rows && aim > 0)
        .flat_map(move |aim| {
            let aim = aim.min(heaviest);
            let below = pieces.range(..Piece::first_of(aim)).next_back();
            below.map(|piece| piece.weight).into_iter().chain([aim])
        });
    near.chain([0]).filter_map(move |least| {
        pieces
            .range(Piece::first_of(least)..)
            .take_while(|piece| piece.weight <= heaviest)
            .find(|piece| board.admits(to, piece.item))
            .copied()
    })
}
