//! What only the leader runs: leases, the checker loop and the command streams.
//!
//! `core` decides, and `shell` connects it to consensus, the clock and the streams.

pub(crate) mod core;
mod handle;
pub(crate) mod kv_leases;
mod shell;
mod streams;
#[cfg(test)]
mod tests;

pub(crate) use self::core::{LeaderView, Metrics};
pub(crate) use handle::{Attachment, Leader};
