//! A watcher is sent every revision once, whole and in order, and nothing that no call explains.

use std::collections::BTreeMap;

use super::observed::{self, Delivery};
use crate::chaos::checks::verdict::{Check, Checked, violation};
use crate::chaos::history::History;
use crate::chaos::history::store::{Call, Change, FIRST_REVISION, Request, Response};

pub(super) const CHECK: Check = Check {
    name: "watches",
    needs: "watched write, or could not read the last revision",
    run: check,
};

fn check(history: &History) -> Checked {
    let Some(contents) = observed::contents(history) else {
        return Ok(0);
    };
    let calls = Calls::of(history);
    let mut first = BTreeMap::<i64, &[Change]>::new();
    let mut deliveries = 0;
    for (watcher, watch) in observed::watches(history) {
        let mut expected = FIRST_REVISION;
        for delivery in watch {
            let revision = delivery.revision;
            let what = if revision != expected {
                format!("revision {revision} in place of {expected}")
            } else if let Some(Change { key, .. }) = calls.unexplained(&delivery) {
                format!("a change of {key} at revision {revision}, which no call explains")
            } else if *first.entry(revision).or_insert(delivery.changes) != delivery.changes {
                format!("other changes at revision {revision} than another watcher")
            } else {
                (expected, deliveries) = (expected + 1, deliveries + 1);
                continue;
            };
            let message = format!("watcher {watcher} was sent {what}");
            return violation(delivery.seen_us / 1000, message);
        }
        if expected <= contents.revision {
            let message = format!("watcher {watcher} was never sent revision {expected}");
            return violation(history.end_ms(), message);
        }
    }
    for (&value, write) in &calls.writes {
        if let Response::Written { revision } = write.response
            && deliveries > 0
            && first.get(&revision).map(|changes| changes[0].value) != Some(Some(value))
        {
            let key = &write.key;
            let message = format!("no watcher was sent the write of {key} at revision {revision}");
            return violation(write.sent_ms(), message);
        }
    }
    Ok(deliveries)
}

struct Calls<'a> {
    by_key: BTreeMap<&'a str, Vec<&'a Call>>,
    /// By the value that they write.
    writes: BTreeMap<u64, &'a Call>,
}

impl<'a> Calls<'a> {
    fn of(history: &'a History) -> Self {
        let by_key = observed::calls(history);
        let all = by_key.values().flatten();
        let writes = all.filter_map(|&call| Some((call.request.value()?, call)));
        Self {
            writes: writes.collect(),
            by_key,
        }
    }

    fn unexplained(&self, delivery: &Delivery<'a>) -> Option<&'a Change> {
        let is_explained = |change: &Change| match change.value {
            Some(value) => (self.writes.get(&value)).is_some_and(|w| wrote(w, change, delivery)),
            // `range-deletes` and `leases` check whether it came at the right time.
            None => self.by_key.contains_key(change.range()),
        };
        delivery.changes.iter().find(|change| !is_explained(change))
    }
}

fn wrote(write: &Call, change: &Change, delivery: &Delivery) -> bool {
    let (key, keys) = match write.request {
        Request::Fill { keys, .. } => (change.range(), keys as usize),
        _ => (&*change.key, 1),
    };
    let written = Response::Written {
        revision: delivery.revision,
    };
    write.key == key
        && keys == delivery.changes.len()
        && [written, Response::Unknown].contains(&write.response)
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;

    fn put(revision: i64) -> Change {
        Change {
            revision,
            key: "k".into(),
            value: Some(revision as u64),
        }
    }

    fn watched(changes: Vec<Change>) -> Checked {
        let written = fixture().put(2).put(3).put(4);
        check(&written.watched(changes).ends(4, 3).history)
    }

    #[test]
    fn a_gap_a_repeat_a_swap_an_early_end_and_a_wrong_value_fail() {
        let sent = |revisions: &[i64]| watched(revisions.iter().copied().map(put).collect());
        assert_eq!(sent(&[2, 3, 4]), Ok(3));
        for wrong in [&[2, 4][..], &[2, 3, 3, 4], &[3, 2, 4], &[2, 3], &[]] {
            assert!(sent(wrong).is_err(), "{wrong:?}");
        }
        for value in [Some(3), None] {
            assert!(watched(vec![put(2), put(3), Change { value, ..put(4) }]).is_err());
        }
    }

    #[test]
    fn a_revision_that_comes_in_two_responses_fails() {
        let whole = fixture().filled().watched(changes(3, 0..3, None));
        assert_eq!(check(&whole.ends(3, 0).history), Ok(2));
        let split = fixture().filled().watched(changes(3, 0..1, None));
        assert!(check(&split.watched(changes(3, 1..3, None)).ends(3, 0).history).is_err());
    }
}
