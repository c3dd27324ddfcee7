//! The checks of the key-value store.

mod leases;
mod linearizable;
mod no_lost_write;
mod observed;
mod range_deletes;
#[cfg(test)]
mod story;
mod watches;

use super::Check;

/// For every run whose clients use keys, ranges and leases, and watch them.
pub(crate) const STORE: [Check; 5] = [
    linearizable::CHECK,
    no_lost_write::CHECK,
    watches::CHECK,
    range_deletes::CHECK,
    leases::CHECK,
];
