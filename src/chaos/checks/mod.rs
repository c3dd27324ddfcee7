//! The promises, as checks of a run's history: one check per file, with a test that it can fail.
//! Every kind of run records a history, and lists the checks that apply to its workload.

mod allowances;
pub(crate) mod checkpoint_reads;
mod checkpoints;
mod commits;
pub(crate) mod digests_compared;
mod drops;
pub(crate) mod equal_digests;
pub(crate) mod faults_fired;
#[cfg(test)]
mod fixtures;
pub(crate) mod held;
mod holdings;
mod key_checkpoints;
mod key_owners;
pub(crate) mod limited_credentials;
pub(crate) mod load_settles;
mod no_false_death;
pub(crate) mod no_panic;
mod no_read_gap;
#[cfg(test)]
pub(crate) mod one_leader;
mod one_owner;
pub(crate) mod own_service;
pub(crate) mod owners_told;
pub(crate) mod permits;
mod rising_tokens;
pub(crate) mod rolls;
mod routes;
mod routes_served;
mod safe_to_stop;
mod settles;
mod span;
mod standbys_placed;
mod stays_put;
pub(crate) mod stays_up;
pub(crate) mod store;
pub(crate) mod trouble_contained;
pub(crate) mod true_causes;
mod verdict;
mod warm_failover;
pub(crate) mod within_amounts;
pub(crate) mod zone_losable;

pub(crate) use store::STORE;
pub(crate) use verdict::{Check, Verdict, Violation, run_checks};

#[cfg(test)]
pub(crate) use verdict::assert_passes;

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

/// Those that need nothing but what workers print.
pub(crate) const OWNERS: [Check; 2] = [one_owner::CHECK, rising_tokens::CHECK];

/// For a run that splits and merges channels.
pub(crate) const KEYS: [Check; 2] = [key_owners::CHECK, key_checkpoints::CHECK];

/// For a run that has several services, and puts one of them in trouble.
pub(crate) const SERVICES: [Check; 2] = [own_service::CHECK, trouble_contained::CHECK];

/// For a run that has standbys, and kills an owner that has one.
pub(crate) const STANDBYS: [Check; 2] = [standbys_placed::CHECK, warm_failover::CHECK];
