//! A watcher is sent every write once and in order, and nothing else. Each write of the run has a
//! revision to itself, so those must count up by one.

use std::collections::HashMap;

use super::{Record, Violation, unknown, violation};
use crate::chaos::real::record::{Answer, Call, Stored};
use crate::chaos::real::workload::keys::FIRST_REVISION;

pub(super) fn check(record: &Record) -> Result<(), Violation> {
    let Some(contents) = record
        .contents
        .as_ref()
        .filter(|_| !record.watches.is_empty())
    else {
        return unknown(
            record,
            "there was no watcher, or no last revision to hold it to",
        );
    };
    let writes = record
        .calls
        .iter()
        .filter_map(|call| Some((call.request.value()?, call)));
    let writes: HashMap<u64, &Call> = writes.collect();
    for (number, watch) in (1..).zip(&record.watches) {
        let (mut due, mut at_ms) = (FIRST_REVISION, 0);
        for event @ Stored {
            revision,
            key,
            value,
        } in watch
        {
            if *revision != due {
                return violation(
                    at_ms,
                    format!("watcher {number} was sent revision {revision} in place of {due}"),
                );
            }
            let Some(write) = writes.get(value).filter(|write| explains(write, event)) else {
                return violation(
                    at_ms,
                    format!(
                        "watcher {number} was sent {key} = {value} at revision {revision}, which no write explains"
                    ),
                );
            };
            (due, at_ms) = (due + 1, write.sent_us / 1000);
        }
        if due <= contents.revision {
            return violation(
                at_ms,
                format!("watcher {number} was never sent revision {due}"),
            );
        }
    }
    Ok(())
}

fn explains(write: &Call, event: &Stored) -> bool {
    let written = Answer::Written {
        revision: event.revision,
    };
    write.key == event.key && [written, Answer::Unknown].contains(&write.answer)
}

#[cfg(test)]
mod tests {
    use super::super::story::*;
    use super::*;

    fn watched(watch: Vec<Stored>) -> Result<(), Violation> {
        let record = calls(&[put(2), put(3), put(4)]);
        check(&Record {
            watches: vec![watch],
            contents: contents(4, 3),
            ..record
        })
    }

    #[test]
    fn a_gap_a_repeat_a_swap_an_early_end_and_a_wrong_value_fail() {
        let sent = |revisions: &[i64]| watched(revisions.iter().copied().map(stored).collect());
        assert!(sent(&[2, 3, 4]).is_ok());
        for wrong in [&[2, 4][..], &[2, 3, 3, 4], &[3, 2, 4], &[2, 3]] {
            assert!(sent(wrong).is_err(), "{wrong:?}");
        }
        assert!(
            watched(vec![
                stored(2),
                stored(3),
                Stored {
                    value: 3,
                    ..stored(4)
                }
            ])
            .is_err()
        );
    }
}
