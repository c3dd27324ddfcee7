//! An interval of time that includes both its ends.

use crate::chaos::history::Entry;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Span {
    pub from_ms: u64,
    pub to_ms: u64,
}

impl Span {
    pub fn new(from_ms: u64, to_ms: u64) -> Self {
        Self { from_ms, to_ms }
    }

    /// The interval in which the entry's event happened.
    pub fn of(entry: &Entry) -> Self {
        Self::new(entry.earliest_ms(), entry.at_ms)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.from_ms <= other.to_ms && other.from_ms <= self.to_ms
    }

    pub fn length_ms(self) -> u64 {
        self.to_ms.saturating_sub(self.from_ms)
    }
}
