//! The promises, as checks of a [`Record`]: one to a file, each with a test that it can fail.
//! A check that lacks the evidence to decide fails too.

mod digests_compared;
mod linearizable;
mod no_lost_write;
mod no_read_gap;
mod owners_told;
mod routes_served;
mod stays_up;
#[cfg(test)]
mod story;
mod watches;

use super::record::Record;
use crate::chaos::checks::{self, Verdict, Violation};

/// Those of the simulator's checks that hold for times which workers take themselves.
const SHARED: [&str; 7] = [
    "one-owner",
    "rising-tokens",
    "safe-to-stop",
    "equal-digests",
    "settles",
    "stays-put",
    "faults-fired",
];

type Check = fn(&Record) -> Result<(), Violation>;

const OURS: [(&str, Check); 8] = [
    ("stays-up", stays_up::check),
    ("linearizable", linearizable::check),
    ("no-lost-write", no_lost_write::check),
    ("watches", watches::check),
    ("no-read-gap", no_read_gap::check),
    ("routes-served", routes_served::check),
    ("owners-told", owners_told::check),
    ("digests-compared", digests_compared::check),
];

pub(super) fn judge(record: &Record) -> Vec<Verdict> {
    let ours = OURS.map(|(check, run)| Verdict {
        check,
        violation: run(record).err(),
        checked: None,
    });
    let shared = checks::PLACEMENT
        .into_iter()
        .chain([checks::faults_fired::CHECK]);
    let shared = checks::judge(&record.events, shared).into_iter();
    ours.into_iter()
        .chain(shared.filter(|verdict| SHARED.contains(&verdict.check)))
        .collect()
}

fn violation<T>(at_ms: u64, message: String) -> Result<T, Violation> {
    Err(Violation { at_ms, message })
}

fn unknown<T>(record: &Record, why: &str) -> Result<T, Violation> {
    let end_ms = record
        .events
        .entries()
        .last()
        .map_or(0, |entry| entry.at_ms);
    violation(end_ms, format!("no verdict: {why}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_shared_check_exists_and_a_run_without_evidence_does_not_pass() {
        let verdicts = judge(&Record::default());
        assert_eq!(verdicts.len(), OURS.len() + SHARED.len());
        assert!(
            verdicts[1..OURS.len()]
                .iter()
                .all(|verdict| verdict.violation.is_some())
        );
    }
}
