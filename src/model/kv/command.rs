//! Changes to the store as the log carries them, and their replies.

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
    /// Revokes leases that the leader found expired. Ignored in any other term.
    #[n(6)]
    Expire {
        #[n(0)]
        term: u64,
        #[n(1)]
        leases: Vec<LeaseGrant>,
    },
    /// Frees one more batch of compacted history.
    #[n(7)]
    Sweep,
    /// Takes the place of `Sweep` from cluster version 2. It visits at most this many keys, to
    /// tear down large deletions and then to free compacted history. Until the next step, that is
    /// also the most keys that a command deletes one by one.
    #[n(8)]
    Step {
        #[n(0)]
        keys: u32,
    },
    #[n(9)]
    Checkpoint(#[n(0)] Checkpoint),
}

/// A lease checkpoint: which leases are idle and since when, so that a new leader need not restart their timers.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Checkpoint {
    /// The checkpoint is ignored in any other term.
    #[n(0)]
    pub(crate) term: u64,
    /// The checkpoint is ignored unless this is higher than in every earlier one.
    #[n(1)]
    pub(crate) sequence: u64,
    /// The time on the lease clock, which runs only while there is a leader to renew leases.
    #[n(2)]
    pub(crate) clock_ms: u64,
    /// Leases that have not been renewed since `idle_since_ms`.
    #[n(3)]
    pub(crate) idle: Vec<LeaseGrant>,
    #[n(4)]
    pub(crate) idle_since_ms: u64,
    /// Leases that are no longer idle.
    #[n(5)]
    pub(crate) renewed: Vec<LeaseGrant>,
}

/// Identifies one grant of a lease. An id can be granted again, and a command about the earlier grant must not affect
/// the later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) struct LeaseGrant {
    #[n(0)]
    pub(crate) id: LeaseId,
    /// The log index of the grant.
    #[n(1)]
    pub(crate) granted_at: u64,
}

/// The result of a [`Command`].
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
    /// The command changed nothing. This is a reply, not an `Error`, so that the exact refusal reaches the client.
    #[n(5)]
    Refused(#[n(0)] Refusal),
}
