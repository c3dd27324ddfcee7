//! Hashes of what can be read from the store. They do not depend on how far teardown and sweeps have got.

use std::ops::ControlFlow;

use xxhash_rust::xxh3::Xxh3;

use super::{Budget, Cursor, Store};
use crate::model::kv::{Entry, KeyRange, LeaseId, Refusal, Revision, Watch};

impl Store {
    /// Hashes the keys as they were at `revision`. Compaction does not change the result.
    pub(crate) fn hash_keys(&self, revision: Revision) -> Result<u64, Refusal> {
        self.check_readable(Some(revision))?;
        let (mut hasher, mut budget) = (Xxh3::new(), Budget::FULL);
        self.scan(&KeyRange::all(), Some(revision), &mut budget, |version| {
            add(&mut hasher, &version.entry());
            ControlFlow::Continue(())
        })?;
        Ok(hasher.digest())
    }

    /// Hashes the keys at the compacted revision, every change since, and the leases.
    pub(crate) fn hash(&self) -> Result<u64, Refusal> {
        let first = self.compacted().max(1);
        let mut hasher = Xxh3::with_seed(self.hash_keys(first)?);
        let (watch, mut cursor) = (Watch::new(KeyRange::all()), Cursor::at(first + 1));
        while cursor.revision() <= self.revision() {
            let (events, next) = self.events(&watch, &cursor)?;
            events
                .iter()
                .for_each(|event| add(&mut hasher, &event.entry));
            cursor = next;
        }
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
