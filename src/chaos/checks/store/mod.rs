//! The checks of the key-value store.

#[cfg(test)]
mod fixtures;
mod leases;
mod linearizable;
mod no_lost_write;
mod observed;
mod range_deletes;
mod watches;

use super::verdict::Check;

/// For every run whose clients use keys, ranges and leases, and watch them.
pub(crate) const STORE: [Check; 5] = [
    linearizable::CHECK,
    no_lost_write::CHECK,
    watches::CHECK,
    range_deletes::CHECK,
    leases::CHECK,
];

/// For a run whose clients only write and read single keys.
#[cfg(test)]
pub(crate) const KEYS: [Check; 2] = [linearizable::CHECK, no_lost_write::CHECK];

/// For a run whose clients use only ranges and leases, and watch them.
pub(crate) const RANGES_AND_LEASES: [Check; 3] =
    [watches::CHECK, range_deletes::CHECK, leases::CHECK];
