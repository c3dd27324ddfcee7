//! A slice of the random runs. `shardwright simulate --runs` does the long ones.

use std::time::Duration;

use crate::chaos::sim::{Fault, Options, run};

fn passes(seed: u64, options: &Options) {
    let failures: Vec<_> = run(seed, options).failures().collect();
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn the_promises_hold_through_random_faults_and_commands() {
    (0..4).for_each(|seed| passes(seed, &Options::default()));
}

/// In 923 a stopping node's last report made a route. In 5536 a route became complete under a plan to retire it.
#[test]
fn the_seeds_that_once_failed_pass() {
    for seed in [923, 5536] {
        passes(seed, &Options::default());
    }
}

#[test]
fn one_seed_gives_one_history() {
    let options = Options {
        duration: Duration::from_secs(60),
        ..Options::default()
    };
    let [first, again, other] = [7, 7, 8].map(|seed| run(seed, &options));
    assert_eq!(first.history.entries(), again.history.entries());
    assert_eq!(first.digest, again.digest);
    assert_ne!(first.digest, other.digest);
}

#[test]
fn a_fault_that_had_no_time_to_strike_gets_some() {
    let faults = vec![Fault::KillLeader, Fault::Delay, Fault::FailLoads];
    passes(
        0,
        &Options {
            duration: Duration::ZERO,
            nodes: Some(3),
            faults,
        },
    );
}
