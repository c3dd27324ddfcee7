//! The three operations on keys, and their results.

use bytes::Bytes;
use minicbor::{Decode, Encode};

use super::{Entry, KeyRange, LeaseId, Revision};
use crate::model::cbor;

/// A read of a range of keys.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[must_use]
pub struct Get {
    #[n(0)]
    pub(crate) range: KeyRange,
    #[n(1)]
    pub(crate) revision: Option<Revision>,
    #[n(2)]
    pub(crate) limit: Option<u64>,
    #[n(3)]
    pub(crate) sort_by: SortBy,
    #[n(4)]
    pub(crate) order: Option<Order>,
    #[n(5)]
    pub(crate) keys_only: bool,
    #[n(6)]
    pub(crate) count_only: bool,
    #[n(7)]
    pub(crate) stale: bool,
    /// Inclusive bounds on `mod_revision`, with 0 for none.
    #[n(8)]
    pub(crate) modified: (Revision, Revision),
    /// The same for `create_revision`.
    #[n(9)]
    pub(crate) created: (Revision, Revision),
}

impl Get {
    /// Reads the newest entries of `range`, in key order.
    pub fn new(range: impl Into<KeyRange>) -> Self {
        Self {
            range: range.into(),
            revision: None,
            limit: None,
            sort_by: SortBy::Key,
            order: None,
            keys_only: false,
            count_only: false,
            stale: false,
            modified: (0, 0),
            created: (0, 0),
        }
    }

    /// Reads the keys that begin with `prefix`.
    pub fn prefix(prefix: impl AsRef<[u8]>) -> Self {
        Self::new(KeyRange::prefix(prefix))
    }

    /// Reads the store as it was at `revision`. 0 means the newest.
    pub fn at(mut self, revision: Revision) -> Self {
        self.revision = (revision > 0).then_some(revision);
        self
    }

    /// Returns at most `limit` entries. 0 means no limit.
    pub fn limit(mut self, limit: u64) -> Self {
        self.limit = (limit > 0).then_some(limit);
        self
    }

    /// Sorts the entries, before the limit is applied. Ties stay in key order.
    pub fn sort(mut self, sort_by: SortBy, order: Order) -> Self {
        self.sort_by = sort_by;
        self.order = Some(order);
        self
    }

    /// Leaves the values empty.
    pub fn keys_only(mut self) -> Self {
        self.keys_only = true;
        self
    }

    /// Returns the count and no entries.
    pub fn count_only(mut self) -> Self {
        self.count_only = true;
        self
    }

    /// Reads from the local state of one member, which may be out of date. Such a read needs no quorum.
    pub fn stale(mut self) -> Self {
        self.stale = true;
        self
    }
}

/// What a read's entries are sorted by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
#[non_exhaustive]
pub enum SortBy {
    /// [`Entry::key`].
    #[n(0)]
    Key,
    /// [`Entry::version`].
    #[n(1)]
    Version,
    /// [`Entry::create_revision`].
    #[n(2)]
    CreateRevision,
    /// [`Entry::mod_revision`].
    #[n(3)]
    ModRevision,
    /// [`Entry::value`].
    #[n(4)]
    Value,
}

/// The direction of a sort.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum Order {
    /// Lowest first.
    #[n(0)]
    Ascending,
    /// Highest first.
    #[n(1)]
    Descending,
}

/// The result of a [`Get`].
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[non_exhaustive]
pub struct Page {
    /// The store's revision when it was read. To see every later change, watch from the next revision.
    #[n(0)]
    pub revision: Revision,
    /// The entries found.
    #[n(1)]
    pub entries: Vec<Entry>,
    /// Whether more entries matched than the limit allowed.
    #[n(2)]
    pub more: bool,
    /// How many keys the whole range holds.
    #[n(3)]
    pub count: u64,
}

/// A write of one key.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[must_use]
pub struct Put {
    #[cbor(n(0), with = "cbor::bytes")]
    pub(crate) key: Bytes,
    #[cbor(n(1), with = "cbor::bytes")]
    pub(crate) value: Bytes,
    #[n(2)]
    pub(crate) lease: Option<LeaseId>,
    #[n(3)]
    pub(crate) previous: bool,
    #[n(4)]
    pub(crate) keep_value: bool,
    #[n(5)]
    pub(crate) keep_lease: bool,
}

impl Put {
    /// Sets `key` to `value`, and detaches it from any lease.
    pub fn new(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        Self {
            key: Bytes::copy_from_slice(key.as_ref()),
            value: Bytes::copy_from_slice(value.as_ref()),
            lease: None,
            previous: false,
            keep_value: false,
            keep_lease: false,
        }
    }

    /// Attaches the key to `lease`, so that it is deleted when the lease ends.
    pub fn lease(mut self, lease: LeaseId) -> Self {
        self.lease = Some(lease);
        self.keep_lease = false;
        self
    }

    /// Keeps the key's current lease. The key must exist.
    pub fn keep_lease(mut self) -> Self {
        self.lease = None;
        self.keep_lease = true;
        self
    }

    /// Also returns the entry that is replaced.
    pub fn with_previous(mut self) -> Self {
        self.previous = true;
        self
    }
}

/// The result of a [`Put`].
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[non_exhaustive]
pub struct Written {
    /// The revision of the write.
    #[n(0)]
    pub revision: Revision,
    /// The entry that was replaced, if there was one and it was asked for.
    #[n(1)]
    pub previous: Option<Entry>,
}

/// A deletion of a range of keys.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[must_use]
pub struct Delete {
    #[n(0)]
    pub(crate) range: KeyRange,
    #[n(1)]
    pub(crate) previous: bool,
}

impl Delete {
    /// Deletes every key in `range`.
    pub fn new(range: impl Into<KeyRange>) -> Self {
        Self {
            range: range.into(),
            previous: false,
        }
    }

    /// Also returns the deleted entries.
    pub fn with_previous(mut self) -> Self {
        self.previous = true;
        self
    }
}

/// The result of a [`Delete`].
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[non_exhaustive]
pub struct Deleted {
    /// The store's revision afterwards.
    #[n(0)]
    pub revision: Revision,
    /// How many keys were deleted.
    #[n(1)]
    pub count: u64,
    /// Their entries, if they were asked for.
    #[n(2)]
    pub previous: Vec<Entry>,
}
