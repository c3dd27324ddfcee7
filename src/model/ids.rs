//! Ids and fencing tokens.

use std::fmt;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

/// A fencing token. A channel's owner gets one, which is higher than every token issued before it in the cluster.
/// External storage that rejects lower tokens is safe from an owner whose lease has expired.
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

/// Identifies an assignment. Unique in the cluster.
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

/// Makes a write idempotent: a retry gets the response to the first attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) struct RequestId {
    /// A random client id. Only its last response is stored, so it can have one request in flight. A client that writes
    /// concurrently uses several ids.
    #[n(0)]
    pub client: u64,
    /// Rises with each new request.
    #[n(1)]
    pub sequence: u64,
    /// A log index that the client knew before it first sent this request. It distinguishes a new client from one whose
    /// session has been evicted since.
    #[n(2)]
    pub seen: u64,
}
