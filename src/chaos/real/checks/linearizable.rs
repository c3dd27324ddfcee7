//! Each key behaves as one register, whose calls each take effect at one moment while they last.

use std::collections::BTreeMap;
use std::time::Duration;

use porcupine_rs::{CheckResult, Model, Operation, check_operations_timeout};

use super::{Record, Violation, unknown, violation};
use crate::chaos::real::record::{Answer, Call, Request};

const SEARCH_PER_KEY: Duration = Duration::from_secs(60);

#[derive(Clone)]
struct Register;

impl Model for Register {
    type State = Option<u64>;
    type Op = (Request, Answer);
    type Metadata = ();

    fn init() -> Option<u64> {
        None
    }

    fn step(&held: &Option<u64>, &(request, answer): &Self::Op) -> (bool, Option<u64>) {
        match (request, answer) {
            (Request::Get, _) => (answer == Answer::Read { found: held }, held),
            (Request::Swap { expected, .. }, _) if expected != held => {
                (matches!(answer, Answer::Mismatch | Answer::Unknown), held)
            }
            _ => (answer != Answer::Mismatch, request.value()),
        }
    }
}

pub(super) fn check(record: &Record) -> Result<(), Violation> {
    let mut keys = BTreeMap::<&str, Vec<_>>::new();
    for call in &record.calls {
        keys.entry(&call.key).or_default().extend(operation(call));
    }
    if !record
        .calls
        .iter()
        .any(|call| matches!(call.answer, Answer::Read { .. }))
    {
        return unknown(record, "no read was answered");
    }
    // A lone write is in order by itself, and there are very many of those.
    for (key, history) in keys.into_iter().filter(
        |(_, history)| !matches!(&history[..], [only] if matches!(only.op.0, Request::Put { .. })),
    ) {
        match check_operations_timeout(&history, SEARCH_PER_KEY) {
            CheckResult::Ok => {}
            CheckResult::Unknown => {
                return unknown(
                    record,
                    &format!("the search for an order of the calls on {key} took too long"),
                );
            }
            CheckResult::Illegal => {
                let first_us = history.iter().map(|call| call.call_time).min().unwrap_or(0);
                return violation(
                    first_us as u64 / 1000,
                    format!("no order explains the calls on {key}"),
                );
            }
        }
    }
    Ok(())
}

fn operation(call: &Call) -> Option<Operation<Register>> {
    let return_time = match (call.request, call.answer) {
        (_, Answer::NotApplied) | (Request::Get, Answer::Unknown) => return None,
        // It may take effect at any later time, and after all else is as good as never.
        (_, Answer::Unknown) => i64::MAX,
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

    fn read(value: u64) -> (Request, Answer) {
        (Request::Get, Answer::Read { found: Some(value) })
    }

    #[test]
    fn a_stale_read_fails() {
        assert!(check(&calls(&[put(2), put(3), read(3)])).is_ok());
        assert!(check(&calls(&[put(2), put(3), read(2)])).is_err());
    }

    #[test]
    fn only_a_write_of_unknown_outcome_may_show_later() {
        let late = |answer| {
            calls(&[
                put(2),
                (Request::Put { value: 9 }, answer),
                read(2),
                read(9),
            ])
        };
        assert!(check(&late(Answer::Unknown)).is_ok());
        assert!(check(&late(Answer::NotApplied)).is_err());
    }

    #[test]
    fn a_swap_must_tell_the_truth() {
        let swap = |expected, answer| {
            (
                Request::Swap {
                    expected: Some(expected),
                    value: 3,
                },
                answer,
            )
        };
        let written = Answer::Written { revision: 3 };
        assert!(check(&calls(&[put(2), swap(2, written), read(3)])).is_ok());
        assert!(check(&calls(&[put(2), swap(7, written), read(3)])).is_err());
        assert!(check(&calls(&[put(2), swap(2, Answer::Mismatch), read(2)])).is_err());
    }
}
