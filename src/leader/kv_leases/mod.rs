//! The leader's care of the key-value store: it renews and expires leases, and finishes large
//! deletions and compactions.

mod keeper;
#[cfg(test)]
mod tests;
mod timers;

pub(crate) use keeper::Keeper;
pub(crate) use timers::{Timers, Verdict, next_step};
