//! Hashes of what can be read from the store. They do not depend on how far teardown and sweeps have got.

use std::ops::ControlFlow;

use xxhash_rust::xxh3::Xxh3;

use super::{Budget, Cursor, Store};
use crate::model::kv::{Entry, KeyRange, LeaseId, Refusal, Revision, Watch};

impl Store {
    /// Hashes the keys at the compacted revision, and every change from there up to `revision`.
    pub(crate) fn hash_keys(&self, revision: Revision) -> Result<u64, Refusal> {
        self.check_readable(Some(revision))?;
        let (first, mut hasher) = (self.compacted().max(1), Xxh3::new());
        let (all, mut budget) = (KeyRange::all(), Budget::FULL);
        self.scan(&all, Some(first), &mut budget, |version| {
            add(&mut hasher, &version.entry());
            ControlFlow::Continue(())
        })?;
        let (watch, mut cursor) = (Watch::new(all), Cursor::at(first + 1));
        while cursor.revision() <= revision {
            let (events, next) = self.events(&watch, &cursor)?;
            for event in events.iter().filter(|event| event.revision() <= revision) {
                add(&mut hasher, &event.entry);
            }
            cursor = next;
        }
        Ok(hasher.digest())
    }

    /// Hashes the keys up to the newest revision, and the leases.
    pub(crate) fn hash(&self) -> Result<u64, Refusal> {
        let mut hasher = Xxh3::with_seed(self.hash_keys(self.revision())?);
        for (id, lease) in &self.leases {
            hasher.update(&id.get().to_be_bytes());
            hasher.update(&lease.ttl_secs.to_be_bytes());
        }
        Ok(hasher.digest())
    }
}

fn add(hasher: &mut Xxh3, entry: &Entry) {
    let numbers = [
        entry.key.len() as i64,
        entry.value.len() as i64,
        entry.create_revision,
        entry.mod_revision,
        entry.version,
        LeaseId::number(entry.lease),
    ];
    hasher.update(numbers.map(i64::to_be_bytes).as_flattened());
    hasher.update(&entry.key);
    hasher.update(&entry.value);
}
