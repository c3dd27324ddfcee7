//! The leader's care of the key-value store: it renews and expires leases, and finishes large
//! deletions and compactions.

mod keeper;
#[cfg(test)]
mod tests;
mod timers;

pub(crate) use keeper::Lessor;
pub(crate) use timers::{LeaseStatus, Timers, next_step};
