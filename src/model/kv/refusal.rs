//! The reasons for which the key-value store refuses a request.

use minicbor::{Decode, Encode};

use super::limits::*;
use crate::model::{Error, ErrorKind};

/// Why a request was refused. The etcd API maps each variant to the error text that etcd's clients match on. The
/// messages here are for our own client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, Encode, Decode)]
#[cbor(index_only)]
pub enum Refusal {
    #[error("the key is empty: give a key of at least one byte")]
    #[n(0)]
    EmptyKey,
    #[error("no such key: only a key that exists can keep its value or lease")]
    #[n(1)]
    KeyNotFound,
    #[error("a put that keeps the value cannot also give one")]
    #[n(2)]
    ValueProvided,
    #[error("a put that keeps the lease cannot also give one")]
    #[n(3)]
    LeaseProvided,
    #[error(
        "the transaction is too large: the limits are {TXN_OPS} operations and {TXN_DEPTH} levels of nesting"
    )]
    #[n(4)]
    TooManyOps,
    #[error("the transaction writes one key twice: keep only the last write")]
    #[n(5)]
    DuplicateKey,
    #[error(
        "that revision has been compacted: read the newest entries, and go on from their revision"
    )]
    #[n(6)]
    Compacted,
    #[error("the store has not reached that revision")]
    #[n(7)]
    FutureRevision,
    #[error("the store is full: delete keys, or raise the setting kv-quota")]
    #[n(8)]
    NoSpace,
    #[error("no such lease: it has run out or been revoked, so grant a new one")]
    #[n(9)]
    LeaseNotFound,
    #[error("a lease with that id exists: choose another id")]
    #[n(10)]
    LeaseExists,
    #[error("the lease is too long: the limit is {MAX_LEASE_SECS} seconds")]
    #[n(11)]
    LeaseTooLong,
    #[error("the request is too large: the limit is {REQUEST_BYTES} bytes of keys and values")]
    #[n(12)]
    RequestTooLarge,
    #[error("the key is too long: the limit is {KEY_BYTES} bytes")]
    #[n(13)]
    KeyTooLong,
    #[error(
        "the response would exceed {RESPONSE_BYTES} bytes: set a limit, or ask for a narrower range"
    )]
    #[n(14)]
    ResponseTooLarge,
    #[error("the transaction writes, and reads more than {TXN_READ_KEYS} keys: narrow its ranges")]
    #[n(15)]
    TooManyKeysRead,
    #[error("the range to watch is empty: its end must lie after its start")]
    #[n(16)]
    EmptyWatchRange,
    #[error("too many watches: the limit is {WATCHES} on one member")]
    #[n(17)]
    TooManyWatches,
    #[error("unknown sort order or sort target")]
    #[n(18)]
    UnknownSort,
    #[error("unknown comparison or comparison target")]
    #[n(19)]
    UnknownComparison,
    #[error(
        "a write may read at most {WRITE_READ_KEYS} keys and return {WRITE_RESPONSE_BYTES} bytes: narrow its ranges, or read the entries in a separate request"
    )]
    #[n(20)]
    WriteReadsTooMuch,
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        use Refusal::*;
        let kind = match refusal {
            EmptyKey | ValueProvided | LeaseProvided | DuplicateKey | EmptyWatchRange
            | UnknownSort | UnknownComparison => ErrorKind::Invalid,
            KeyNotFound | LeaseNotFound => ErrorKind::NotFound,
            LeaseExists => ErrorKind::AlreadyExists,
            Compacted => ErrorKind::Compacted,
            FutureRevision => ErrorKind::Conflict,
            TooManyOps | NoSpace | LeaseTooLong | RequestTooLarge | KeyTooLong
            | ResponseTooLarge | TooManyKeysRead | TooManyWatches | WriteReadsTooMuch => {
                ErrorKind::Limit
            }
        };
        Self::new(kind, refusal.to_string())
    }
}
