//! The promises, as checks of a [`History`]: one to a file, each with a test that it can fail.

mod checkpoints;
mod equal_digests;
mod faults_fired;
mod held;
mod no_read_gap;
mod one_owner;
mod rising_tokens;
mod routes_served;
mod safe_to_stop;
mod settles;
mod stays_put;
#[cfg(test)]
mod story;

use serde::Serialize;

use super::history::History;

/// The first place at which a history breaks a promise.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Violation {
    pub at_ms: u64,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Verdict {
    pub check: &'static str,
    pub violation: Option<Violation>,
}

type Check = fn(&History) -> Result<(), Violation>;

const ALL: [(&str, Check); 10] = [
    ("one-owner", one_owner::check),
    ("rising-tokens", rising_tokens::check),
    ("checkpoints", checkpoints::check),
    ("no-read-gap", no_read_gap::check),
    ("routes-served", routes_served::check),
    ("safe-to-stop", safe_to_stop::check),
    ("equal-digests", equal_digests::check),
    ("settles", settles::check),
    ("stays-put", stays_put::check),
    ("faults-fired", faults_fired::check),
];

pub(crate) fn judge(history: &History) -> Vec<Verdict> {
    let verdict = |(check, run): (_, Check)| Verdict {
        check,
        violation: run(history).err(),
    };
    ALL.map(verdict).into()
}

fn violation(at_ms: u64, message: String) -> Result<(), Violation> {
    Err(Violation { at_ms, message })
}
