//! Reads of ranges, at the newest revision or an earlier one.

use std::cmp::Ordering;
use std::ops::ControlFlow;

use super::index::Total;
use super::version::{SeqNo, Version};
use super::{Budget, Store};
use crate::model::kv::{Entry, Get, KeyRange, Order, Page, Refusal, Revision, SortBy};

/// Sorting a key costs about as much as visiting this many.
const SORT_VISITS: usize = 4;
/// A chunk of a range ends with the entry that takes it past this size.
const CHUNK_BYTES: u64 = 256 << 10;

/// The size of a range at the newest revision.
pub(super) struct RangeSize {
    pub(super) live: Total,
    /// The keys that a scan visits: the live ones, and those of leases that are being torn down.
    pub(super) visited: u64,
}

impl Store {
    /// Executes a read.
    pub(crate) fn get(&self, get: &Get, budget: &mut Budget) -> Result<Page, Refusal> {
        self.check_readable(get.revision)?;
        let limit = get
            .limit
            .and_then(|limit| usize::try_from(limit).ok())
            .unwrap_or(usize::MAX);
        // As in etcd, a sort that names no order sees only the first keys of the range.
        let wanted = match get.order {
            _ if get.count_only => 0,
            Some(Order::Descending) => usize::MAX,
            Some(_) if get.sort_by != SortBy::Key => usize::MAX,
            _ if get.modified != (0, 0) || get.created != (0, 0) => usize::MAX,
            _ => limit.saturating_add(1),
        };
        let past = get
            .revision
            .filter(|revision| *revision < self.meta.revision);
        let (mut found, mut count, mut stopped) = (Vec::new(), 0, false);
        self.scan(&get.range, past, budget, |version| {
            count += 1;
            if found.len() < wanted {
                if within(get.modified, version.seq.revision)
                    && within(get.created, version.created)
                {
                    found.push(version);
                }
            } else if past.is_none() {
                stopped = true;
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        })?;
        if stopped {
            count = self.size(&get.range).live.keys;
        }
        if get.sort_by != SortBy::Key {
            let compared = |version: &&Version| match get.sort_by {
                SortBy::Value => 1 + value_visits(&version.value),
                _ => 1,
            };
            budget.visit(SORT_VISITS * found.iter().map(compared).sum::<usize>())?;
        }
        match get.order {
            Some(Order::Descending) => found.sort_by(|a, b| compare(get.sort_by, b, a)),
            _ if get.sort_by == SortBy::Key => {}
            _ => found.sort_by(|a, b| compare(get.sort_by, a, b)),
        }
        let shape = if get.keys_only {
            Version::entry_without_value
        } else {
            Version::entry
        };
        let entries = found
            .iter()
            .take(limit)
            .map(|version| budget.add_entry(shape(version)));
        Ok(Page {
            revision: self.meta.revision,
            entries: entries.collect::<Result<_, _>>()?,
            more: found.len() > limit,
            count,
        })
    }

    /// The first entries of a read by key: at most `limit`, and few enough for one message. As in etcd, they are
    /// sorted among themselves if the read names a target. Unlike [`Self::get`], it never visits the rest of the range.
    pub(crate) fn chunk(
        &self,
        get: &Get,
        limit: u64,
        budget: &mut Budget,
    ) -> Result<Vec<Entry>, Refusal> {
        self.check_readable(get.revision)?;
        let past = get.revision.filter(|at| *at < self.meta.revision);
        let (mut found, mut bytes) = (Vec::new(), 0);
        self.scan(&get.range, past, budget, |version| {
            if found.len() as u64 == limit || bytes >= CHUNK_BYTES {
                return ControlFlow::Break(());
            }
            bytes += version.weight();
            found.push(version);
            ControlFlow::Continue(())
        })?;
        found.sort_by(|a, b| compare(get.sort_by, a, b));
        let entries = found.into_iter().map(|version| match get.keys_only {
            true => version.entry_without_value(),
            false => version.entry(),
        });
        Ok(entries.collect())
    }

    pub(super) fn check_readable(&self, revision: Option<Revision>) -> Result<(), Refusal> {
        match revision {
            Some(revision) if revision > self.meta.revision => Err(Refusal::FutureRevision),
            Some(revision) if revision < self.meta.compacted => Err(Refusal::Compacted),
            _ => Ok(()),
        }
    }

    /// Measures a range without visiting its keys.
    pub(super) fn size(&self, range: &KeyRange) -> RangeSize {
        let (mut live, mut visited) = (Total::default(), 0);
        for (bounds, cutoff) in self.pending.parts(range.bounds()) {
            let part = self.newest.total(bounds, cutoff..SeqNo::MAX);
            visited += part.keys;
            live += part;
            for lease in self.pending.leases() {
                if let Some(keys) = self.attached.get(&lease) {
                    live -= keys.total(bounds, cutoff..self.pending.lease_cutoff(lease));
                }
            }
        }
        RangeSize { live, visited }
    }

    /// Visits, in key order, the keys of `range` that are live, or were at a `past` revision.
    pub(super) fn scan<'a>(
        &'a self,
        range: &KeyRange,
        past: Option<Revision>,
        budget: &mut Budget,
        mut visit: impl FnMut(&'a Version) -> ControlFlow<()>,
    ) -> Result<(), Refusal> {
        budget.open_range(|| self.newest.summary(range.bounds()).versions)?;
        let at = past.map_or(SeqNo::MAX, |revision| SeqNo::first_of(revision + 1));
        if range.is_single() {
            let newest = self.newest.get(&range.start);
            _ = newest
                .and_then(|newest| self.live_before(newest, at))
                .map(visit);
            return budget.visit(1);
        }
        if past.is_some() {
            for newest in self.newest.range(range.bounds()) {
                budget.visit(self.pending.lookup_cost())?;
                if self
                    .live_before(newest, at)
                    .is_some_and(|version| visit(version).is_break())
                {
                    break;
                }
            }
            return Ok(());
        }
        // The keys of ended leases can't be skipped, but none need be visited after the last live key.
        let mut left = u64::MAX;
        if self.pending.leases().len() > 0 {
            budget.visit(self.pending.deletions.len())?;
            left = self.size(range).live.keys;
        }
        for (bounds, cutoff) in self.pending.parts(range.bounds()) {
            budget.visit(1)?;
            for version in self.newest.live_after(bounds, cutoff) {
                if left == 0 {
                    return Ok(());
                }
                budget.visit(1)?;
                if !self.pending.hides(version, at) {
                    left -= 1;
                    if visit(version).is_break() {
                        return Ok(());
                    }
                }
            }
        }
        Ok(())
    }
}

/// Comparing a value costs about as much as visiting this many keys.
pub(super) fn value_visits(value: &[u8]) -> usize {
    value.len() / 1024
}

pub(super) fn within((min, max): (Revision, Revision), revision: Revision) -> bool {
    (min == 0 || revision >= min) && (max == 0 || revision <= max)
}

fn compare(by: SortBy, a: &Version, b: &Version) -> Ordering {
    match by {
        SortBy::Key => a.key.cmp(&b.key),
        SortBy::Version => a.count.cmp(&b.count),
        SortBy::CreateRevision => a.created.cmp(&b.created),
        SortBy::ModRevision => a.seq.revision.cmp(&b.seq.revision),
        SortBy::Value => a.value.cmp(&b.value),
    }
}
