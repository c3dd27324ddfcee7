//! Tears pending deletions down in steps. Afterwards the store is as if each had been done at once.

use std::iter;
use std::ops::Bound;

use bytes::Bytes;

use super::Store;
use super::pending::Deletion;
use super::version::{SeqNo, Version};

/// Keys in one step, unless the leader has set another number.
pub(crate) const STEP_KEYS: u32 = 512;

impl Store {
    /// The most keys that one command deletes one by one.
    pub(crate) fn step_keys(&self) -> u32 {
        self.meta.step_keys.unwrap_or(STEP_KEYS)
    }

    /// How many deleted keys have yet to be torn down.
    pub(crate) fn keys_to_tear_down(&self) -> u64 {
        let deletions = self.pending.deletions.values();
        deletions.map(|deletion| u64::from(deletion.left)).sum()
    }

    /// Visits at most `steps` keys, and returns how many steps are left over.
    pub(super) fn tear_down(&mut self, mut steps: usize) -> usize {
        while steps > 0
            && let Some((last, mut deletion)) = self.pending.deletions.get_min().cloned()
        {
            let (mut keys, mut next) = (Vec::new(), None);
            for (newest, deleted) in self.candidates(last, &deletion, &deletion.next) {
                if keys.len() == deletion.left as usize {
                    break;
                }
                if steps == 0 {
                    next = Some(Bytes::copy_from_slice(&newest.key));
                    break;
                }
                steps -= 1;
                if deleted {
                    let hidden_bytes = if newest.seq < last {
                        newest.weight()
                    } else {
                        0
                    };
                    keys.push((newest.key.clone(), hidden_bytes));
                }
            }
            for (key, hidden_bytes) in keys {
                self.pending.hidden_bytes = self.pending.hidden_bytes.saturating_sub(hidden_bytes);
                if hidden_bytes == 0 {
                    self.pending.rewritten.remove(&(last, key.to_vec().into()));
                }
                self.insert(Version::deletion(deletion.next_seq(last), key));
                deletion.left -= 1;
            }
            match next {
                Some(next) => {
                    deletion.next = next;
                    self.pending.deletions.insert(last, deletion);
                }
                None => self.pending.remove_oldest(),
            }
        }
        steps
    }

    /// In key order from `from`, the newest version of each key that the deletion may have
    /// deleted, and whether it did.
    pub(super) fn candidates<'a>(
        &'a self,
        last: SeqNo,
        deletion: &'a Deletion,
        from: &'a [u8],
    ) -> impl Iterator<Item = (&'a Version, bool)> {
        let bounds = (Bound::Included(from), deletion.range.bounds().1);
        let newest: Box<dyn Iterator<Item = &Version>> = match deletion.lease {
            None => Box::new(self.newest.range(bounds)),
            Some(lease) => {
                let attached = self.attached.get(&lease).into_iter();
                let attached = attached.flat_map(move |index| index.range(bounds));
                let rewritten = self.pending.rewritten.range((last, from.to_vec().into())..);
                let rewritten = rewritten
                    .take_while(move |((seq, _), ())| *seq == last)
                    .filter_map(|((_, key), ())| self.newest.get(key).map(|newest| &**newest));
                Box::new(union(attached, rewritten))
            }
        };
        newest.map(move |newest| (newest, self.is_deleted_by(newest, last, deletion)))
    }

    /// Whether a pending deletion deleted the key whose newest version this is.
    pub(super) fn is_deleted_by(&self, newest: &Version, last: SeqNo, deletion: &Deletion) -> bool {
        self.live_before(newest, last)
            .is_some_and(|version| deletion.selects(version))
    }
}

/// Merges two sequences that are in key order.
fn union<'a>(
    left: impl Iterator<Item = &'a Version>,
    right: impl Iterator<Item = &'a Version>,
) -> impl Iterator<Item = &'a Version> {
    let (mut left, mut right) = (left.peekable(), right.peekable());
    iter::from_fn(move || {
        let heads = left.peek().into_iter().chain(right.peek());
        let lowest = *heads.min_by(|a, b| a.key.cmp(&b.key))?;
        left.next_if(|version| version.key == lowest.key);
        right.next_if(|version| version.key == lowest.key);
        Some(lowest)
    })
}
