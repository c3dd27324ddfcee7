//! Which parts the history consists of, and where its gaps are.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use imbl::Vector;
use minicbor::{Decode, Encode};

use super::sealed::Sealed;
use crate::model::history::Event;

/// What a part covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub(super) struct Span {
    /// The log entries `start..end`.
    #[n(0)]
    pub start: u64,
    #[n(1)]
    pub end: u64,
    /// The earliest and the latest time of its events. Without any, when the part was begun.
    #[n(2)]
    pub first_ms: u64,
    #[n(3)]
    pub last_ms: u64,
    #[n(4)]
    pub events: u64,
}

/// A part in memory. A clone takes constant time.
#[derive(Clone, Debug)]
pub(super) struct Run {
    pub span: Span,
    /// None of them is empty.
    pub batches: Vector<Arc<Vec<Event>>>,
}

#[derive(Clone, Debug)]
pub(super) enum Part {
    Memory(Run),
    File(Arc<Sealed>),
}

/// What covers one log entry.
pub(super) enum Piece {
    Part(Part),
    Gap {
        indexes: Range<u64>,
        /// When the history breaks off, and when it goes on.
        times: [u64; 2],
        expired: bool,
    },
}

pub(super) struct Contents {
    /// The parts that are complete, by their first index. Those in memory are waiting to be sealed.
    pub closed: BTreeMap<u64, Part>,
    /// The part that is being added to. It follows all others.
    pub open: Run,
    /// The events of the entries before this one have passed their retention.
    pub horizon: u64,
}

impl Run {
    pub(super) fn empty(start: u64, now_ms: u64) -> Self {
        let span = Span {
            start,
            end: start,
            first_ms: now_ms,
            last_ms: now_ms,
            events: 0,
        };
        let batches = Vector::new();
        Self { span, batches }
    }

    pub(super) fn of(indexes: Range<u64>, now_ms: u64, events: Arc<Vec<Event>>) -> Self {
        let mut run = Self::empty(indexes.start, now_ms);
        run.extend(indexes.end, events);
        run
    }

    /// Adds the entries up to `end`, which have these events.
    pub(super) fn extend(&mut self, end: u64, events: Arc<Vec<Event>>) {
        let span = &mut self.span;
        span.end = end;
        let Some(first) = events.first() else { return };
        if span.events == 0 {
            (span.first_ms, span.last_ms) = (first.at_ms, first.at_ms);
        }
        for event in events.iter() {
            span.first_ms = span.first_ms.min(event.at_ms);
            span.last_ms = span.last_ms.max(event.at_ms);
        }
        span.events += events.len() as u64;
        self.batches.push_back(events);
    }
}

impl Part {
    pub(super) fn span(&self) -> Span {
        match self {
            Self::Memory(run) => run.span,
            Self::File(file) => file.span,
        }
    }
}

impl Contents {
    /// The first entry that has not been recorded.
    pub(super) fn end(&self) -> u64 {
        self.open.span.end
    }

    /// Closes the open part, and begins another at `start`.
    pub(super) fn begin_part(&mut self, start: u64, now_ms: u64) {
        let run = std::mem::replace(&mut self.open, Run::empty(start, now_ms));
        if run.span.start < run.span.end {
            self.closed.insert(run.span.start, Part::Memory(run));
        }
    }

    pub(super) fn unsealed(&self) -> impl Iterator<Item = &Run> {
        self.closed.values().filter_map(|part| match part {
            Part::Memory(run) => Some(run),
            Part::File(_) => None,
        })
    }

    pub(super) fn piece_at(&self, index: u64) -> Piece {
        if index >= self.open.span.start {
            return Piece::Part(Part::Memory(self.open.clone()));
        }
        let before = self
            .closed
            .range(..=index)
            .next_back()
            .map(|(_, part)| part);
        if let Some(part) = before.filter(|part| index < part.span().end) {
            return Piece::Part(part.clone());
        }
        let next = self.closed.range(index..).next();
        let next = next.map_or(self.open.span, |(_, part)| part.span());
        let expired = index < self.horizon;
        let indexes = match expired {
            true => 0..self.horizon,
            false => before.map_or(self.horizon, |part| part.span().end)..next.start,
        };
        Piece::Gap {
            indexes,
            times: [before.map_or(0, |part| part.span().last_ms), next.first_ms],
            expired,
        }
    }

    /// The ranges that no part covers, and that have not expired, oldest first.
    pub(super) fn gaps(&self) -> Vec<Range<u64>> {
        let (mut gaps, mut covered) = (Vec::new(), self.horizon);
        for span in self.closed.values().map(Part::span).chain([self.open.span]) {
            if covered < span.start {
                gaps.push(covered..span.start);
            }
            covered = span.end;
        }
        gaps
    }
}
