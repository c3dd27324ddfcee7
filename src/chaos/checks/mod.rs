//! The promises, as checks of a [`History`]: one to a file, each with a test that it can fail.
//! Every kind of run records a history, and names the checks that its workload gives work to.

pub(crate) mod checkpoint_reads;
mod checkpoints;
pub(crate) mod digests_compared;
pub(crate) mod equal_digests;
mod excuses;
pub(crate) mod faults_fired;
pub(crate) mod held;
mod holdings;
mod no_false_death;
pub(crate) mod no_panic;
mod no_read_gap;
#[cfg(test)]
pub(crate) mod one_leader;
mod one_owner;
pub(crate) mod owners_told;
mod rising_tokens;
mod routes;
mod routes_served;
mod safe_to_stop;
mod settles;
mod span;
mod stays_put;
pub(crate) mod stays_up;
pub(crate) mod store;
#[cfg(test)]
mod story;
mod verdict;

pub(crate) use store::STORE;
pub(crate) use verdict::{Check, Verdict, judge};
use verdict::{Checked, violation};
#[cfg(test)]
pub(crate) use verdict::{Violation, assert_passes};

/// For every run that has workers.
pub(crate) const PLACEMENT: [Check; 10] = [
    one_owner::CHECK,
    rising_tokens::CHECK,
    checkpoints::CHECK,
    no_read_gap::CHECK,
    routes_served::CHECK,
    safe_to_stop::CHECK,
    no_false_death::CHECK,
    equal_digests::CHECK,
    settles::CHECK,
    stays_put::CHECK,
];
