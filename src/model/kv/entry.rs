//! What the store holds: entries, and the leases that they may be attached to.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use minicbor::{Decode, Encode};

use crate::model::cbor;

/// A version number of the whole store. It starts at 1, and each command that changes a key raises it by one.
pub type Revision = i64;

/// A key and its value, as of one revision.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[non_exhaustive]
pub struct Entry {
    /// The key.
    #[cbor(n(0), with = "cbor::bytes")]
    pub key: Bytes,
    /// The value.
    #[cbor(n(1), with = "cbor::bytes")]
    pub value: Bytes,
    /// When the key was last created.
    #[n(2)]
    pub create_revision: Revision,
    /// When the key was last written.
    #[n(3)]
    pub mod_revision: Revision,
    /// How many times the key has been written since it was created.
    #[n(4)]
    pub version: i64,
    /// The lease that the key is attached to. The key is deleted when that lease ends.
    #[n(5)]
    pub lease: Option<LeaseId>,
}

impl Entry {
    /// About how many bytes the entry takes in a response.
    pub(crate) fn size(&self) -> usize {
        self.key.len() + self.value.len() + size_of::<Self>()
    }
}

/// A lease's id. It prints in hexadecimal, as etcd's tools show it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(transparent)]
pub struct LeaseId(#[n(0)] i64);

impl LeaseId {
    /// The lease with this number, or `None` for 0, which stands for no lease.
    pub fn new(id: i64) -> Option<Self> {
        (id != 0).then_some(Self(id))
    }

    /// The lease's number.
    pub fn get(self) -> i64 {
        self.0
    }

    /// The number that stands for `lease` in comparisons and on the wire.
    pub(crate) fn number(lease: Option<Self>) -> i64 {
        lease.map_or(0, Self::get)
    }
}

impl fmt::Display for LeaseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// A live lease, as the leader sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LeaseStatus {
    /// How long each renewal lasts.
    pub ttl: Duration,
    /// How long it has left unless it is renewed, in whole seconds.
    pub remaining: Duration,
    /// The keys attached to it, in order.
    pub keys: Vec<Bytes>,
}
