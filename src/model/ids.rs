//! Numbers that name things.

use std::fmt;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

/// Comes with the ownership of a channel, and is higher than every token issued before it in
/// the cluster. Storage that refuses lower tokens shuts out an owner that has outlived its lease.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode, Serialize, Deserialize,
)]
#[cbor(transparent)]
#[serde(transparent)]
pub struct Token(#[n(0)] pub u64);

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The kind of an assignment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Kind {
    /// The one node in the cluster that may act for a channel.
    Owner,
    /// The node that serves a channel's reads in one replica.
    Reader,
    /// A segment's copy in one replica.
    Segment,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Owner => "owner",
            Self::Reader => "reader",
            Self::Segment => "segment",
        })
    }
}

/// One thing on one node. Unique in the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(transparent)]
pub(crate) struct AssignmentId(#[n(0)] pub u64);

/// One run of a node's process: its start time, in microseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(transparent)]
pub(crate) struct Incarnation(#[n(0)] pub u64);

/// A replica within its collection, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(transparent)]
pub(crate) struct ReplicaId(#[n(0)] pub u32);

/// Makes a write safe to send again: a repeat gets the first answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) struct RequestId {
    /// Drawn at random. Only the last answer is kept, so one id has one request in flight, and
    /// a client that writes concurrently keeps several ids.
    #[n(0)]
    pub client: u64,
    /// Rises with each new request.
    #[n(1)]
    pub sequence: u64,
    /// A log index that the client had heard of before it first sent this request. It tells a
    /// new client from one that has been forgotten since then.
    #[n(2)]
    pub seen: u64,
}
