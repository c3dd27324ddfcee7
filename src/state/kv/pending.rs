//! Large deletions that have taken effect, but whose keys have yet to be marked deleted one by one.
//!
//! Such a deletion reserves a stamp for each of its keys, and is known by the last of them. Until
//! it is torn down it hides every older version that it selects, like a range tombstone in an LSM tree.

use std::ops::Bound;

use bytes::Bytes;
use imbl::OrdMap;
use minicbor::bytes::ByteVec;
use minicbor::{Decode, Encode};

use super::index::Bounds;
use super::version::{Key, Stamp, Version};
use crate::model::cbor;
use crate::model::kv::{KeyRange, LeaseId};

/// A range delete, or the end of a lease.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(super) struct Deletion {
    /// For a lease, a range that holds all of its keys.
    #[n(0)]
    pub(super) range: KeyRange,
    #[n(1)]
    pub(super) lease: Option<LeaseId>,
    /// The keys below this one have been torn down.
    #[cbor(n(2), with = "cbor::bytes")]
    pub(super) next: Bytes,
    /// How many keys have not.
    #[n(3)]
    pub(super) left: u32,
}

impl Deletion {
    pub(super) fn selects(&self, version: &Version) -> bool {
        self.lease.is_none_or(|lease| version.lease == Some(lease))
            && self.range.contains(&version.key)
    }

    /// The stamp that the next key to be torn down gets.
    pub(super) fn next_stamp(&self, last: Stamp) -> Stamp {
        Stamp {
            step: last.step.saturating_sub(self.left.saturating_sub(1)),
            ..last
        }
    }
}

/// `deletions`, `rewritten` and `hidden_bytes` are stored; the rest follows from them.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Pending {
    /// By last stamp. They are torn down oldest first.
    pub(super) deletions: OrdMap<Stamp, Deletion>,
    /// Keys of an ended lease that were written again before their turn, and so left the lease's index.
    pub(super) rewritten: OrdMap<(Stamp, ByteVec), ()>,
    /// The weight of the hidden versions that are still the newest of their keys.
    pub(super) hidden_bytes: u64,
    /// From each of these keys up to the next, range deletes hide what is older than this stamp.
    cutoffs: OrdMap<Key, Stamp>,
    /// The deletions of each lease, oldest first. An id may be granted and revoked again.
    by_lease: OrdMap<LeaseId, Vec<Stamp>>,
}

impl Pending {
    pub(super) fn insert(&mut self, last: Stamp, deletion: Deletion) {
        match deletion.lease {
            None => self.edit_cutoffs(&deletion.range, |cutoff| cutoff.max(last)),
            Some(lease) => {
                let stamps = self.by_lease.entry(lease).or_default();
                stamps.insert(stamps.partition_point(|stamp| *stamp < last), last);
            }
        }
        self.deletions.insert(last, deletion);
    }

    pub(super) fn remove_oldest(&mut self) {
        let Some((last, deletion)) = self.deletions.get_min().cloned() else {
            return;
        };
        self.deletions.remove(&last);
        match deletion.lease {
            None => self.edit_cutoffs(&deletion.range, |cutoff| {
                if cutoff == last { Stamp::MIN } else { cutoff }
            }),
            Some(lease) => {
                let mut stamps = self.by_lease.remove(&lease).unwrap_or_default();
                stamps.retain(|stamp| *stamp != last);
                if !stamps.is_empty() {
                    self.by_lease.insert(lease, stamps);
                }
            }
        }
    }

    /// Whether a deletion that came after `version` and before `at` selects it.
    pub(super) fn hides(&self, version: &Version, at: Stamp) -> bool {
        if self.deletions.is_empty() {
            return false;
        }
        if self.end_of_lease(version).is_some_and(|end| end < at) {
            return true;
        }
        let cutoff = self.cutoff(&version.key);
        if cutoff < at || cutoff < version.stamp {
            return version.stamp < cutoff;
        }
        // The newest range delete over this key came too late, but it may overlap earlier ones.
        let later = self.deletions.range(version.stamp..);
        later
            .take_while(|(last, _)| **last < at)
            .any(|(_, deletion)| deletion.selects(version))
    }

    /// About how many visits to a key one call of `hides` for a past stamp is worth.
    pub(super) fn lookup_cost(&self) -> usize {
        1 + self.deletions.len() / 16
    }

    /// Takes note that a hidden version is no longer the newest of its key.
    pub(super) fn note_rewrite(&mut self, hidden: &Version) {
        self.hidden_bytes = self.hidden_bytes.saturating_sub(hidden.weight());
        if let Some(end) = self.end_of_lease(hidden)
            && !self.hides(hidden, end)
        {
            self.rewritten.insert((end, hidden.key.to_vec().into()), ());
        }
    }

    fn end_of_lease(&self, version: &Version) -> Option<Stamp> {
        let ends = self.by_lease.get(&version.lease?)?;
        ends.iter().copied().find(|end| version.stamp < *end)
    }

    /// The stamp below which the keys attached to this id belong to grants that have ended.
    pub(super) fn lease_cutoff(&self, lease: LeaseId) -> Stamp {
        let ends = self.by_lease.get(&lease);
        ends.and_then(|ends| ends.last().copied())
            .unwrap_or(Stamp::MIN)
    }

    pub(super) fn leases(&self) -> impl ExactSizeIterator<Item = LeaseId> {
        self.by_lease.keys().copied()
    }

    /// Cuts `bounds` into parts, each with the stamp below which range deletes hide its versions.
    pub(super) fn parts<'a>(
        &'a self,
        bounds: Bounds<'a>,
    ) -> impl Iterator<Item = (Bounds<'a>, Stamp)> {
        let first = match bounds.0 {
            Bound::Included(start) | Bound::Excluded(start) => self.cutoff(start),
            Bound::Unbounded => Stamp::MIN,
        };
        let mut cuts = self.cutoffs.range::<_, [u8]>(bounds);
        let mut from = Some((bounds.0, first));
        std::iter::from_fn(move || {
            let (start, cutoff) = from?;
            let cut = cuts.next();
            from = cut.map(|(key, cutoff)| (Bound::Included(&key[..]), *cutoff));
            let end = cut.map_or(bounds.1, |(key, _)| Bound::Excluded(&key[..]));
            Some(((start, end), cutoff))
        })
    }

    fn cutoff(&self, key: &[u8]) -> Stamp {
        self.cutoffs
            .get_prev(key)
            .map_or(Stamp::MIN, |(_, cutoff)| *cutoff)
    }

    /// Leaves no entry that repeats the one before, so that equal deletions give equal maps.
    fn edit_cutoffs(&mut self, range: &KeyRange, edit: impl Fn(Stamp) -> Stamp) {
        let parts = self
            .parts(range.bounds())
            .filter_map(|((start, _), cutoff)| match start {
                Bound::Included(start) => Some((Key::from(start), edit(cutoff))),
                _ => None,
            });
        let mut cuts = Vec::from_iter(parts);
        if let Bound::Excluded(end) = range.bounds().1 {
            cuts.push((end.into(), self.cutoff(end)));
        }
        for (key, cutoff) in cuts {
            self.cutoffs.remove(&key);
            if self.cutoff(&key) != cutoff {
                self.cutoffs.insert(key, cutoff);
            }
        }
    }
}
