//! The store's data, and the one place where versions enter its indexes.

use std::sync::Arc;

use imbl::OrdMap;
use minicbor::{Decode, Encode};
use xxhash_rust::xxh3::xxh3_64;

use super::index::Index;
use super::lease::{Lease, LeaseClock};
use super::pending::Pending;
use super::version::{Key, Stamp, Version};
use crate::model::kv::{LeaseId, Revision};

/// Keys with their history, and leases. A clone costs O(1) and never changes.
///
/// `clock`, `log`, `leases`, `lease_clock` and `pending` are stored; the rest follows from them.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Store {
    pub(super) clock: Clock,
    /// Every version that is still held, oldest first. A watch is a cursor over this.
    pub(super) log: OrdMap<Stamp, Arc<Version>>,
    pub(super) leases: OrdMap<LeaseId, Lease>,
    pub(super) lease_clock: LeaseClock,
    pub(super) pending: Pending,
    /// Each key's newest version, which may be a deletion, or be hidden by a pending one.
    pub(super) newest: Index,
    /// All other versions, by key.
    older: OrdMap<Place, Arc<Version>>,
    /// Those of `newest` that have a lease.
    pub(super) attached: OrdMap<LeaseId, Index>,
    /// The weight of leases and of live keys, hidden ones included.
    pub(super) live_bytes: u64,
    /// The weight of replaced versions and of deletions.
    pub(super) history_bytes: u64,
}

/// Where an older version lies. The key's hash comes first, so that a search seldom has to fetch other keys.
type Place = (u64, Key, Stamp);

fn place(key: &Key, stamp: Stamp) -> Place {
    (xxh3_64(key), key.clone(), stamp)
}

/// How far history reaches, at both ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub(super) struct Clock {
    #[n(0)]
    pub(super) revision: Revision,
    /// Revisions below this may not be asked for. As in etcd, it starts at -1.
    #[n(1)]
    pub(super) compacted: Revision,
    /// What the changes up to this one replaced has been freed. It trails `compacted`.
    #[n(2)]
    pub(super) swept: Stamp,
    /// The size of a step, if the leader has named one other than the usual.
    #[n(3)]
    pub(super) step_keys: Option<u32>,
}

impl Default for Clock {
    fn default() -> Self {
        Self {
            revision: 1,
            compacted: -1,
            swept: Stamp::default(),
            step_keys: None,
        }
    }
}

impl Store {
    /// The revision of the newest change.
    pub(crate) fn revision(&self) -> Revision {
        self.clock.revision
    }

    /// The oldest revision that can be read or watched from.
    pub(crate) fn compacted(&self) -> Revision {
        self.clock.compacted
    }

    /// The bytes that count towards the quota.
    pub(crate) fn live_bytes(&self) -> u64 {
        self.live_bytes.saturating_sub(self.pending.hidden_bytes)
    }

    /// The bytes that only history takes.
    pub(crate) fn history_bytes(&self) -> u64 {
        self.history_bytes
    }

    /// Raises the revision past any that a lost future of this store may have used, and compacts
    /// up to there, so that clients who knew that future have to read afresh.
    pub(crate) fn jump(&mut self, amount: u64) {
        // Half of the range stays free, so that no later write can overflow.
        let room = (Revision::MAX / 2 - self.clock.revision).max(0);
        self.clock.revision += Revision::try_from(amount).map_or(room, |amount| amount.min(room));
        self.clock.compacted = self.clock.revision;
        self.restart_leases();
    }

    pub(super) fn live(&self, key: &[u8]) -> Option<&Arc<Version>> {
        let newest = self.newest.get(key);
        newest.filter(|version| version.is_live() && !self.pending.hides(version, Stamp::MAX))
    }

    /// Given a key's newest version, the one that it had just before `at`, if it existed then.
    pub(super) fn live_before<'a>(&'a self, newest: &'a Version, at: Stamp) -> Option<&'a Version> {
        let version = if newest.stamp < at {
            newest
        } else {
            &**self.older_than(&newest.key, at)?
        };
        (version.is_live() && !self.pending.hides(version, at)).then_some(version)
    }

    /// The newest version of `key` before `stamp`, not counting the newest of all.
    pub(super) fn older_than(&self, key: &Key, stamp: Stamp) -> Option<&Arc<Version>> {
        let span = place(key, Stamp::default())..place(key, stamp);
        self.older
            .range(span)
            .next_back()
            .map(|(_, version)| version)
    }

    /// Adds a version that is newer than any other of its key.
    pub(super) fn append(&mut self, version: Version) {
        let version = Arc::new(version);
        self.log.insert(version.stamp, version.clone());
        if let Some(replaced) = self.newest.insert(version.clone()) {
            if replaced.is_live() {
                self.live_bytes -= replaced.weight();
                self.history_bytes += replaced.weight();
            }
            if let Some(lease) = replaced.lease
                && let Some(keys) = self.attached.get_mut(&lease)
            {
                keys.remove(&replaced.key);
                if keys.is_empty() {
                    self.attached.remove(&lease);
                }
            }
            self.older
                .insert(place(&replaced.key, replaced.stamp), replaced);
        }
        if version.is_live() {
            self.live_bytes += version.weight();
        } else {
            self.history_bytes += version.weight();
        }
        if let Some(lease) = version.lease {
            self.attached.entry(lease).or_default().insert(version);
        }
    }

    /// Adds a version that may be older than others of its key.
    pub(super) fn insert(&mut self, mut version: Version) {
        let Some(newest) = self.newest.get(&version.key) else {
            return self.append(version);
        };
        version.key = newest.key.clone();
        if newest.stamp < version.stamp {
            return self.append(version);
        }
        let version = Arc::new(version);
        self.history_bytes += version.weight();
        self.log.insert(version.stamp, version.clone());
        self.older
            .insert(place(&version.key, version.stamp), version);
    }

    /// Frees a version that is replaced, or is a deletion.
    pub(super) fn forget(&mut self, version: &Version) {
        self.log.remove(&version.stamp);
        if self
            .older
            .remove(&place(&version.key, version.stamp))
            .is_none()
        {
            self.newest.remove(&version.key);
        }
        self.history_bytes -= version.weight();
    }
}
