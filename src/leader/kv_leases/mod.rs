//! The leader's work for the key-value store: it renews and expires leases, and finishes large
//! deletions and compactions.

mod lessor;
#[cfg(test)]
mod tests;
mod timers;

pub(crate) use lessor::Lessor;
pub(crate) use timers::{LeaseStatus, Timers, next_step};
