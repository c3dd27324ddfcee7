//! Puts and deletions, grouped under one revision.

use bytes::Bytes;

use super::version::{Key, Stamp, Version};
use super::{Budget, Store};
use crate::model::kv::{Delete, Deleted, Put, Refusal, Written};

/// The changes of one command. The first of them raises the store's revision.
///
/// Each method changes nothing if it fails.
pub(super) struct Writer<'a> {
    pub(super) store: &'a mut Store,
    pub(super) budget: Budget,
    next: Stamp,
}

impl<'a> Writer<'a> {
    pub(super) fn new(store: &'a mut Store) -> Self {
        let next = Stamp::first_of(store.clock.revision + 1);
        Self {
            store,
            budget: Budget::APPLY,
            next,
        }
    }

    /// Writes a key, unless that would grow the store beyond `quota`.
    pub(super) fn put(&mut self, put: &Put, quota: u64) -> Result<Written, Refusal> {
        if put
            .lease
            .is_some_and(|lease| !self.store.leases.contains_key(&lease))
        {
            return Err(Refusal::LeaseNotFound);
        }
        let newest = self.store.newest.get(&put.key[..]);
        let old = newest.filter(|version| version.is_live());
        let kept = || old.ok_or(Refusal::KeyNotFound);
        let version = Version {
            stamp: self.next,
            key: newest.map_or_else(|| Key::from(&put.key[..]), |newest| newest.key.clone()),
            // A copy, because the request's bytes may be a slice of a far larger receive buffer.
            value: match put.keep_value {
                true => kept()?.value.clone(),
                false => Bytes::copy_from_slice(&put.value),
            },
            created: old.map_or(self.next.revision, |old| old.created),
            count: old.map_or(1, |old| old.count + 1),
            lease: if put.keep_lease {
                kept()?.lease
            } else {
                put.lease
            },
        };
        let growth = version
            .weight()
            .saturating_sub(old.map_or(0, |old| old.weight()));
        self.store.check_room(growth, quota)?;
        let previous = old
            .filter(|_| put.previous)
            .map(|old| self.budget.answer(old.entry()));
        let previous = previous.transpose()?;
        self.append(version);
        Ok(Written {
            revision: self.store.clock.revision,
            previous,
        })
    }

    pub(super) fn delete(&mut self, delete: &Delete) -> Result<Deleted, Refusal> {
        // Deleting is the way out of a full store, so no number of keys is too many.
        let (mut doomed, mut unbounded) = (Vec::new(), Budget::FULL);
        self.store
            .scan(&delete.range, None, &mut unbounded, |version| {
                doomed.push(version)
            })?;
        let mut previous = Vec::new();
        if delete.previous {
            let entries = doomed
                .iter()
                .map(|version| self.budget.answer(version.entry()));
            previous = entries.collect::<Result<_, _>>()?;
        }
        let keys: Vec<Key> = doomed.iter().map(|version| version.key.clone()).collect();
        let count = keys.len() as u64;
        self.delete_keys(keys);
        Ok(Deleted {
            revision: self.store.clock.revision,
            count,
            previous,
        })
    }

    pub(super) fn delete_keys(&mut self, keys: Vec<Key>) {
        for key in keys {
            self.append(Version::deletion(self.next, key));
        }
    }

    fn append(&mut self, version: Version) {
        self.store.clock.revision = self.next.revision;
        self.store.append(version);
        self.next.step += 1;
    }
}

impl Store {
    /// What does not grow the store is allowed even when it is over its quota.
    pub(super) fn check_room(&self, growth: u64, quota: u64) -> Result<(), Refusal> {
        if growth > 0 && self.live_bytes + growth > quota {
            Err(Refusal::NoSpace)
        } else {
            Ok(())
        }
    }
}
