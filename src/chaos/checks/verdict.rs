//! The definition of a check, and the result of running one on a history.

use serde::Serialize;

use crate::chaos::history::History;

#[derive(Clone, Copy)]
pub(crate) struct Check {
    pub name: &'static str,
    /// What it must see at least once for a pass to mean anything. It completes "it saw no".
    pub needs: &'static str,
    pub run: fn(&History) -> Checked,
}

/// How many cases passed, or the first that failed.
pub(super) type Checked = Result<usize, Violation>;

/// The first place at which a history breaks a promise.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Violation {
    pub at_ms: u64,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Verdict {
    pub check: &'static str,
    /// Also set if there was nothing to check, which counts as a failure.
    pub violation: Option<Violation>,
    /// How many cases it checked. `None` if one of them broke the promise.
    pub checked: Option<usize>,
}

impl Verdict {
    /// One line, unless the check passed.
    pub(crate) fn failure(&self) -> Option<String> {
        let Violation { at_ms, message } = self.violation.as_ref()?;
        Some(format!("{} failed at {at_ms} ms: {message}", self.check))
    }
}

pub(crate) fn run_checks(
    history: &History,
    checks: impl IntoIterator<Item = Check>,
) -> Vec<Verdict> {
    let verdict = |check: Check| {
        let outcome = (check.run)(history);
        Verdict {
            check: check.name,
            checked: outcome.as_ref().ok().copied(),
            violation: match outcome {
                Ok(0) => Some(Violation {
                    at_ms: history.end_ms(),
                    message: format!("no verdict: it saw no {}", check.needs),
                }),
                other => other.err(),
            },
        }
    };
    checks.into_iter().map(verdict).collect()
}

/// Panics with every check that did not pass.
#[cfg(test)]
#[track_caller]
pub(crate) fn assert_passes(history: &History, checks: impl IntoIterator<Item = Check>) {
    let verdicts = run_checks(history, checks);
    let failures = Vec::from_iter(verdicts.iter().filter_map(Verdict::failure));
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

pub(super) fn violation<T>(at_ms: u64, message: String) -> Result<T, Violation> {
    Err(Violation { at_ms, message })
}

#[cfg(test)]
mod tests {
    use super::super::{PLACEMENT, faults_fired, no_panic};
    use super::*;

    #[test]
    fn no_check_passes_a_history_in_which_nothing_happened() {
        let checks = [no_panic::CHECK, faults_fired::CHECK];
        for verdict in run_checks(&History::default(), PLACEMENT.into_iter().chain(checks)) {
            assert_eq!(verdict.checked, Some(0), "{}", verdict.check);
            let message = verdict.violation.unwrap().message;
            assert!(message.starts_with("no verdict: it saw no "), "{message}");
        }
    }
}
