//! The leader's care of the key-value store: it renews and expires leases, and finishes compactions.

mod keeper;
mod timers;

pub(crate) use keeper::Keeper;
