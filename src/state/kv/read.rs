//! Reads of ranges, at the newest revision or an earlier one.

use std::cmp::Ordering;
use std::sync::Arc;

use super::Store;
use super::version::{Stamp, Version};
use crate::model::kv::{Entry, Get, KeyRange, Order, Page, Refusal, Revision, SortBy, limits};

/// How much one request may still read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    keys: usize,
    bytes: usize,
}

impl Budget {
    /// For a read that has a thread to itself.
    pub(crate) const FULL: Self = Self {
        keys: usize::MAX,
        bytes: limits::ANSWER_BYTES,
    };
    /// For a read on the async runtime, which is then not held up noticeably.
    pub(crate) const BRIEF: Self = Self {
        keys: 2048,
        ..Self::FULL
    };
    /// For the reads of a command.
    pub(super) const APPLY: Self = Self {
        keys: limits::TXN_READ_KEYS,
        ..Self::FULL
    };

    pub(super) fn visit(&mut self, keys: usize) -> Result<(), Refusal> {
        self.keys = self
            .keys
            .checked_sub(keys)
            .ok_or(Refusal::TooManyKeysRead)?;
        Ok(())
    }

    /// Accounts for an entry that goes into the answer.
    pub(super) fn answer(&mut self, entry: Entry) -> Result<Entry, Refusal> {
        self.bytes = self
            .bytes
            .checked_sub(entry.size())
            .ok_or(Refusal::AnswerTooLarge)?;
        Ok(entry)
    }
}

impl Store {
    /// Answers a read.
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
        let (mut found, mut count) = (Vec::new(), 0);
        self.scan(&get.range, get.revision, budget, |version| {
            count += 1;
            if found.len() < wanted
                && within(get.modified, version.stamp.revision)
                && within(get.created, version.created)
            {
                found.push(version);
            }
        })?;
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
            .map(|version| budget.answer(shape(version)));
        Ok(Page {
            revision: self.clock.revision,
            entries: entries.collect::<Result<_, _>>()?,
            more: found.len() > limit,
            count,
        })
    }

    pub(super) fn check_readable(&self, revision: Option<Revision>) -> Result<(), Refusal> {
        match revision {
            Some(revision) if revision > self.clock.revision => Err(Refusal::FutureRevision),
            Some(revision) if revision < self.clock.compacted => Err(Refusal::Compacted),
            _ => Ok(()),
        }
    }

    /// Visits, in key order, the keys of `range` that were live at `revision`.
    pub(super) fn scan<'a>(
        &'a self,
        range: &KeyRange,
        revision: Option<Revision>,
        budget: &mut Budget,
        mut visit: impl FnMut(&'a Version),
    ) -> Result<(), Refusal> {
        let mut step = |newest: &'a Arc<Version>| {
            let version = match revision {
                Some(revision) if revision < newest.stamp.revision => {
                    self.older_than(&newest.key, Stamp::first_of(revision + 1))
                }
                _ => Some(newest),
            };
            if let Some(version) = version.filter(|version| version.is_live()) {
                visit(version);
            }
            budget.visit(1)
        };
        if range.is_single() {
            return self.newest.get(&range.start[..]).map_or(Ok(()), step);
        }
        self.newest
            .range::<_, [u8]>(range.bounds())
            .try_for_each(|(_, newest)| step(newest))
    }
}

pub(super) fn within((min, max): (Revision, Revision), revision: Revision) -> bool {
    (min == 0 || revision >= min) && (max == 0 || revision <= max)
}

fn compare(by: SortBy, a: &Version, b: &Version) -> Ordering {
    match by {
        SortBy::Key => a.key.cmp(&b.key),
        SortBy::Version => a.count.cmp(&b.count),
        SortBy::CreateRevision => a.created.cmp(&b.created),
        SortBy::ModRevision => a.stamp.revision.cmp(&b.stamp.revision),
        SortBy::Value => a.value.cmp(&b.value),
    }
}
