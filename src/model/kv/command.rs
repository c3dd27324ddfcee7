//! Changes to the store as the log carries them, and their answers.

use minicbor::{Decode, Encode};

use super::{Delete, Deleted, LeaseId, Put, Refusal, Revision, Txn, TxnResult, Written};

/// A change to the store.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) enum Command {
    #[n(0)]
    Put(#[n(0)] Put),
    #[n(1)]
    Delete(#[n(0)] Delete),
    #[n(2)]
    Txn(#[n(0)] Txn),
    /// Makes revisions below this one unreadable.
    #[n(3)]
    Compact(#[n(0)] Revision),
    #[n(4)]
    Grant {
        /// `None` lets the store choose.
        #[n(0)]
        id: Option<LeaseId>,
        #[n(1)]
        ttl_secs: u64,
    },
    #[n(5)]
    Revoke(#[n(0)] LeaseId),
    /// The leader's finding that leases have run out. Void in any other term.
    #[n(6)]
    Expire {
        #[n(0)]
        term: u64,
        #[n(1)]
        leases: Vec<Expiry>,
    },
    /// Frees one more batch of compacted history.
    #[n(7)]
    Sweep,
}

/// One grant of a lease. An id can be granted again, and the later grant must not be hit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Expiry {
    #[n(0)]
    pub(crate) id: LeaseId,
    /// The log index of the grant.
    #[n(1)]
    pub(crate) granted_at: u64,
}

/// The answer to a [`Command`].
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) enum Reply {
    #[n(0)]
    Put(#[n(0)] Written),
    #[n(1)]
    Delete(#[n(0)] Deleted),
    #[n(2)]
    Txn(#[n(0)] TxnResult),
    #[n(3)]
    Granted {
        #[n(0)]
        revision: Revision,
        #[n(1)]
        id: LeaseId,
        #[n(2)]
        ttl_secs: u64,
    },
    /// Done, at this revision.
    #[n(4)]
    Done(#[n(0)] Revision),
    /// Nothing changed. It is a reply and not an error so that its exact kind reaches the client.
    #[n(5)]
    Refused(#[n(0)] Refusal),
}
