//! The cost where items use resources.

use std::ops::{Add, Sub};

/// The cost, or a change of it. Each outranks the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct UseCost {
    /// Use above the amounts. It is exact, so that the smallest excess counts.
    pub overload: i128,
    /// How unevenly groups lie over zones. No single node has a part in this.
    pub spread: i64,
    /// Use outside the bands.
    pub imbalance: i64,
}

impl UseCost {
    pub(super) const ZERO: Self = Self::imbalance(0);

    pub(super) const fn imbalance(imbalance: i64) -> Self {
        Self {
            overload: 0,
            spread: 0,
            imbalance,
        }
    }
}

impl Add for UseCost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            overload: self.overload + other.overload,
            spread: self.spread + other.spread,
            imbalance: self.imbalance + other.imbalance,
        }
    }
}

impl Sub for UseCost {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            overload: self.overload - other.overload,
            spread: self.spread - other.spread,
            imbalance: self.imbalance - other.imbalance,
        }
    }
}

/// One node's use of one resource, against its band.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Level {
    /// The use, less the band's upper edge.
    pub above: i64,
    pub width: i64,
    /// `2^64` over the share.
    pub steepness: i64,
}

impl Level {
    pub(super) fn distance(&self, added: i64) -> i64 {
        let above = self.above + added;
        above.max(-above - self.width).max(0)
    }

    /// `value` as a part of the share, in units of `2^-32`.
    pub(super) fn relative(&self, value: i64) -> i64 {
        ((i128::from(value) * i128::from(self.steepness)) >> 32) as i64
    }

    /// The distance from the band, plus its square over the share. The first makes any use outside
    /// the band worth moving, and the second puts the worst node first.
    pub(super) fn cost(&self, added: i64) -> i64 {
        let distance = self.distance(added);
        distance + ((i128::from(self.relative(distance)) * i128::from(distance)) >> 32) as i64
    }
}
