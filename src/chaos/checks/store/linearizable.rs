//! Each key behaves as one register, whose calls each take effect at one moment while they last.

use std::time::Duration;

use porcupine_rs::{CheckResult, Model, Operation, check_operations_timeout};

use super::observed;
use crate::chaos::checks::{Check, Checked, violation};
use crate::chaos::history::History;
use crate::chaos::history::store::{Call, Request, Response};

pub(super) const CHECK: Check = Check {
    name: "linearizable",
    needs: "read of a key that was answered",
    run: check,
};

const SEARCH_PER_KEY: Duration = Duration::from_secs(60);

#[derive(Clone)]
struct Register;

impl Model for Register {
    type State = Option<u64>;
    type Op = (Request, Response);
    type Metadata = ();

    fn init() -> Option<u64> {
        None
    }

    fn step(&held: &Option<u64>, &(request, answer): &Self::Op) -> (bool, Option<u64>) {
        match (request, answer) {
            (Request::Get, _) => (answer == Response::Read { found: held }, held),
            (Request::Swap { expected, .. }, _) if expected != held => (
                matches!(answer, Response::Mismatch | Response::Unknown),
                held,
            ),
            _ => (answer != Response::Mismatch, request.value()),
        }
    }
}

fn check(history: &History) -> Checked {
    let mut reads = 0;
    for (key, calls) in observed::calls(history) {
        // A lone write is in order by itself, and there are very many of those.
        if !calls[0].request.is_on_one_key()
            || matches!(calls[..], [only] if matches!(only.request, Request::Put { .. }))
        {
            continue;
        }
        let operations = Vec::from_iter(calls.iter().filter_map(|call| operation(call)));
        let message = match check_operations_timeout(&operations, SEARCH_PER_KEY) {
            CheckResult::Ok => {
                let is_read = |call: &&&Call| matches!(call.answer, Response::Read { .. });
                reads += calls.iter().filter(is_read).count();
                continue;
            }
            CheckResult::Unknown => {
                format!("no verdict: the search for an order of the calls on {key} took too long")
            }
            CheckResult::Illegal => format!("no order explains the calls on {key}"),
        };
        return violation(calls[0].sent_ms(), message);
    }
    Ok(reads)
}

fn operation(call: &Call) -> Option<Operation<Register>> {
    let return_time = match (call.request, call.answer) {
        (_, Response::NotApplied) | (Request::Get, Response::Unknown) => return None,
        // It may take effect at any later time, and after all else is as good as never.
        (_, Response::Unknown) => i64::MAX,
        _ => call.answered_us as i64,
    };
    Some(Operation {
        client_id: Some(call.client),
        call_time: call.sent_us as i64,
        return_time,
        op: (call.request, call.answer),
        metadata: None,
    })
}

#[cfg(test)]
mod tests {
    use super::super::story::*;
    use super::*;

    fn then_read(story: Story, value: u64) -> Story {
        story.call(Request::Get, Response::Read { found: Some(value) })
    }

    #[test]
    fn a_stale_read_fails() {
        let reading = |value| check(&then_read(story().put(2).put(3), value).history);
        assert_eq!(reading(3), Ok(1));
        assert!(reading(2).is_err());
    }

    #[test]
    fn only_a_write_of_unknown_outcome_may_show_later() {
        let late = |answer| {
            let story = story().put(2).call(Request::Put { value: 9 }, answer);
            check(&then_read(then_read(story, 2), 9).history)
        };
        assert!(late(Response::Unknown).is_ok());
        assert!(late(Response::NotApplied).is_err());
    }

    #[test]
    fn a_swap_must_tell_the_truth() {
        let swap = |expected, answer, found| {
            let swap = Request::Swap {
                expected: Some(expected),
                value: 3,
            };
            check(&then_read(story().put(2).call(swap, answer), found).history)
        };
        let written = Response::Written { revision: 3 };
        assert!(swap(2, written, 3).is_ok());
        assert!(swap(7, written, 3).is_err());
        assert!(swap(2, Response::Mismatch, 2).is_err());
    }
}
