//! Queries. They hold no lock while they read, so they never delay `apply`.

use std::io;
use std::ops::Range;

use super::contents::{Part, Piece, Run};
use super::{History, index};
use crate::model::history::{Event, Query};

const EXPIRED: &str = "they are past the history's limit of age or size";
const MISSING: &str = "this member lost them or never applied them, or a restore skipped them, and no other member has \
                       supplied them";

/// One query's progress.
pub(super) struct Search<'a> {
    query: &'a Query,
    pub keys: Vec<u32>,
    /// The entries that are still to be searched.
    pub indexes: Range<u64>,
    pub newest_first: bool,
    limit: usize,
    found: Vec<Event>,
}

impl Search<'_> {
    pub(super) fn is_full(&self) -> bool {
        self.found.len() >= self.limit
    }

    /// Takes the wanted ones of `events`, which are oldest first.
    pub(super) fn offer(&mut self, events: &[Event]) {
        let room = self.limit.saturating_sub(self.found.len());
        let wanted =
            |event: &&Event| self.indexes.contains(&event.index) && self.query.matches(event);
        let wanted = events.iter().filter(wanted);
        match self.newest_first {
            true => self.found.extend(wanted.rev().take(room).cloned()),
            false => self.found.extend(wanted.take(room).cloned()),
        }
    }

    fn search_run(&mut self, run: &Run) {
        let ending_before = |index: u64| {
            let found = run.batches.binary_search_by(|batch| match batch.last() {
                Some(last) if last.index < index => std::cmp::Ordering::Less,
                _ => std::cmp::Ordering::Greater,
            });
            found.unwrap_or_else(|position| position)
        };
        let first = ending_before(self.indexes.start);
        let end = run.batches.len().min(ending_before(self.indexes.end) + 1);
        for step in 0..end.saturating_sub(first) {
            if self.is_full() {
                return;
            }
            let position = if self.newest_first {
                end - 1 - step
            } else {
                first + step
            };
            self.offer(&run.batches[position]);
        }
    }

    fn offer_gap(&mut self, indexes: &Range<u64>, times: [u64; 2], why: &str) {
        let (first, end) = (
            indexes.start.max(self.indexes.start),
            indexes.end.min(self.indexes.end),
        );
        self.offer(&[Event::gap(first, end - 1, times, why)]);
    }
}

impl History {
    /// The first `limit` events that `query` wants, and the gaps among them. This blocks.
    pub(crate) fn oldest(&self, query: &Query, limit: usize) -> Vec<Event> {
        self.search(query, false, limit)
    }

    /// Like [`Self::oldest`], for the last ones. They too come oldest first.
    pub(crate) fn newest(&self, query: &Query, limit: usize) -> Vec<Event> {
        let mut found = self.search(query, true, limit);
        found.reverse();
        found
    }

    fn search(&self, query: &Query, newest_first: bool, limit: usize) -> Vec<Event> {
        let wanted = query.indexes();
        let mut search = Search {
            query,
            keys: index::keys_of(query),
            indexes: wanted.start..wanted.end.min(self.end()),
            newest_first,
            limit,
            found: Vec::new(),
        };
        while !search.indexes.is_empty() && !search.is_full() {
            let next = if newest_first {
                search.indexes.end - 1
            } else {
                search.indexes.start
            };
            let piece = self.contents.lock().piece_at(next);
            let Some(done) = self.search_piece(piece, &mut search) else {
                continue;
            };
            match newest_first {
                true => search.indexes.end = done.start,
                false => search.indexes.start = done.end,
            }
        }
        search.found
    }

    /// Returns the entries that it has dealt with, or `None` if something else covers them now.
    fn search_piece(&self, piece: Piece, search: &mut Search<'_>) -> Option<Range<u64>> {
        let part = match piece {
            Piece::Part(part) => part,
            Piece::Gap {
                indexes,
                times,
                expired,
            } => {
                search.offer_gap(&indexes, times, if expired { EXPIRED } else { MISSING });
                return Some(indexes);
            }
        };
        let (span, found_before) = (part.span(), search.found.len());
        match part {
            _ if span.events == 0 || !search.query.overlaps(span.first_ms, span.last_ms) => {}
            Part::Memory(run) => search.search_run(&run),
            Part::File(file) => {
                if let Err(error) = file.search(search) {
                    search.found.truncate(found_before);
                    let is_lost = matches!(
                        error.kind(),
                        io::ErrorKind::InvalidData | io::ErrorKind::NotFound
                    );
                    if is_lost && self.salvage(&file, &error) {
                        return None;
                    }
                    let why = format!("this member cannot read its file: {error}");
                    search.offer_gap(&(span.start..span.end), [span.first_ms, span.last_ms], &why);
                }
            }
        }
        Some(span.start..span.end)
    }
}
