//! Bounds on what the store accepts. Where etcd has a bound, ours is its default.

/// Bytes in one key.
pub(crate) const KEY_BYTES: usize = 64 << 10;
/// Bytes of keys and values in one write or transaction.
pub(crate) const REQUEST_BYTES: usize = 1536 << 10;
/// Bytes of entries in one response.
pub(crate) const RESPONSE_BYTES: usize = 256 << 20;
/// Conditions, or operations in a branch. A nested transaction gets what its parents leave.
pub(crate) const TXN_OPS: usize = 128;
/// Transactions inside one another.
pub(crate) const TXN_DEPTH: usize = 32;
/// Keys that a write may read. Every member does that reading while it applies, and other writes wait.
pub(crate) const WRITE_READ_KEYS: usize = 100_000;
/// Bytes of entries in the response to a write.
pub(crate) const WRITE_RESPONSE_BYTES: usize = 32 << 20;
/// Keys that a writing transaction may read under cluster version 1.
pub(crate) const TXN_READ_KEYS: usize = 1_000_000;
/// A shorter lease is raised to this, so that it outlasts an election.
pub(crate) const MIN_LEASE_SECS: u64 = 2;
/// The longest lease.
pub(crate) const MAX_LEASE_SECS: u64 = 9_000_000_000;
/// Watches open on one member.
pub(crate) const WATCHES: usize = 100_000;
