//! What only the leader runs: leases, the planning loop and the command streams.
//!
//! `core` decides, and `leader_term` connects it to consensus, the clock and the streams.

pub(crate) mod core;
mod driver;
mod handle;
pub(crate) mod kv_leases;
mod leader_term;
mod streams;
mod telemetry;
#[cfg(test)]
mod tests;

pub(crate) use self::core::Metrics;
pub(crate) use handle::Leader;
pub(crate) use streams::Attachment;
