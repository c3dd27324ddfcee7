//! Each key behaves as one register: every call takes effect at one instant between its request and
//! its response.

use std::time::Duration;

use porcupine_rs::{CheckResult, Model, Operation, check_operations_timeout};

use super::observed;
use crate::chaos::checks::verdict::{Check, Checked, violation};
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

    fn step(&held: &Option<u64>, &(request, response): &Self::Op) -> (bool, Option<u64>) {
        match (request, response) {
            (Request::Get, _) => (response == Response::Read { found: held }, held),
            (Request::Swap { expected, .. }, _) if expected != held => (
                matches!(response, Response::Mismatch | Response::Unknown),
                held,
            ),
            _ => (response != Response::Mismatch, request.value()),
        }
    }
}

fn check(history: &History) -> Checked {
    let mut reads = 0;
    for (key, calls) in observed::calls(history) {
        // A single write is trivially linearizable, and there are very many of those.
        if !calls[0].request.is_on_one_key()
            || matches!(calls[..], [only] if matches!(only.request, Request::Put { .. }))
        {
            continue;
        }
        let operations = Vec::from_iter(calls.iter().filter_map(|call| operation(call)));
        let message = match check_operations_timeout(&operations, SEARCH_PER_KEY) {
            CheckResult::Ok => {
                let is_read = |call: &&&Call| matches!(call.response, Response::Read { .. });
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
    let return_time = match (call.request, call.response) {
        (_, Response::NotApplied) | (Request::Get, Response::Unknown) => return None,
        // It may take effect at any later time. Ordering it last is the same as never.
        (_, Response::Unknown) => i64::MAX,
        _ => call.answered_us as i64,
    };
    Some(Operation {
        client_id: Some(call.client),
        call_time: call.sent_us as i64,
        return_time,
        op: (call.request, call.response),
        metadata: None,
    })
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;

    fn then_read(fixture: Fixture, value: u64) -> Fixture {
        fixture.call(Request::Get, Response::Read { found: Some(value) })
    }

    #[test]
    fn a_stale_read_fails() {
        let reading = |value| check(&then_read(fixture().put(2).put(3), value).history);
        assert_eq!(reading(3), Ok(1));
        assert!(reading(2).is_err());
    }

    #[test]
    fn only_a_write_of_unknown_outcome_may_show_later() {
        let late = |response| {
            let fixture = fixture().put(2).call(Request::Put { value: 9 }, response);
            check(&then_read(then_read(fixture, 2), 9).history)
        };
        assert!(late(Response::Unknown).is_ok());
        assert!(late(Response::NotApplied).is_err());
    }

    #[test]
    fn a_swap_must_report_its_real_outcome() {
        let swap = |expected, response, found| {
            let swap = Request::Swap {
                expected: Some(expected),
                value: 3,
            };
            check(&then_read(fixture().put(2).call(swap, response), found).history)
        };
        let written = Response::Written { revision: 3 };
        assert!(swap(2, written, 3).is_ok());
        assert!(swap(7, written, 3).is_err());
        assert!(swap(2, Response::Mismatch, 2).is_err());
    }
}
