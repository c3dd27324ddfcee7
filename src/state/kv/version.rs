//! One version of one key, and its place in history.

use std::sync::Arc;

use bytes::Bytes;
use minicbor::{Decode, Encode};

use crate::model::kv::{Entry, LeaseId, Revision};

/// Shared by all versions of a key and by the indexes.
pub(super) type Key = Arc<[u8]>;

/// What a version takes in memory beside its key and value, indexes included.
const OVERHEAD_BYTES: u64 = 192;

/// Orders all changes: by revision, and then within the command that made them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub(super) struct Stamp {
    #[n(0)]
    pub(super) revision: Revision,
    #[n(1)]
    pub(super) step: u32,
}

impl Stamp {
    /// Before and after every change.
    pub(super) const MIN: Self = Self {
        revision: 0,
        step: 0,
    };
    pub(super) const MAX: Self = Self {
        revision: Revision::MAX,
        step: u32::MAX,
    };

    /// The stamp that lies `steps` later in the same revision.
    pub(super) fn plus(self, steps: u32) -> Self {
        Self {
            step: self.step.saturating_add(steps),
            ..self
        }
    }

    pub(super) fn first_of(revision: Revision) -> Self {
        Self { revision, step: 0 }
    }
}

/// What one change made of a key.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Version {
    pub(super) stamp: Stamp,
    pub(super) key: Key,
    pub(super) value: Bytes,
    pub(super) created: Revision,
    /// Writes since the key was created; 0 marks a deletion.
    pub(super) count: i64,
    pub(super) lease: Option<LeaseId>,
}

impl Version {
    pub(super) fn deletion(stamp: Stamp, key: Key) -> Self {
        Self {
            stamp,
            key,
            value: Bytes::new(),
            created: 0,
            count: 0,
            lease: None,
        }
    }

    pub(super) fn is_live(&self) -> bool {
        self.count > 0
    }

    /// The bytes that it is accounted for.
    pub(super) fn weight(&self) -> u64 {
        (self.key.len() + self.value.len()) as u64 + OVERHEAD_BYTES
    }

    pub(super) fn entry(&self) -> Entry {
        Entry {
            value: self.value.clone(),
            ..self.entry_without_value()
        }
    }

    pub(super) fn entry_without_value(&self) -> Entry {
        Entry {
            key: Bytes::copy_from_slice(&self.key),
            value: Bytes::new(),
            create_revision: self.created,
            mod_revision: self.stamp.revision,
            version: self.count,
            lease: self.lease,
        }
    }
}
