//! A range delete is one revision: watchers, readers and its own response all show every key of the
//! range before that revision, and none from it on.

use super::observed::{self, Ranges};
use crate::chaos::checks::verdict::{Check, Checked, violation};
use crate::chaos::history::History;
use crate::chaos::history::store::{Call, Request, Response};

pub(super) const CHECK: Check = Check {
    name: "range-deletes",
    needs: "range delete of several keys",
    run: check,
};

fn check(history: &History) -> Checked {
    let (ranges, mut deletes) = (Ranges::of(history), 0);
    for (range, calls) in observed::calls(history) {
        let is_delete = |call: &&Call| call.request == Request::DeleteRange;
        if !calls.iter().any(is_delete) {
            continue;
        }
        let uncertain = |call: &&&Call| is_delete(call) && call.response == Response::Unknown;
        let mut unanswered = calls.iter().filter(uncertain);
        for step in ranges.steps(range).iter().filter(|step| step.deleted > 0) {
            let (revision, count, left) = (step.revision, step.deleted, step.left);
            let response = Response::Deleted { revision, count };
            let what = if left > 0 {
                format!("but left {left}")
            } else if calls.iter().any(|call| call.response == response)
                || unanswered
                    .next()
                    .is_some_and(|call| call.sent_us <= step.seen_us)
            {
                deletes += usize::from(count > 1);
                continue;
            } else {
                "which no response agrees with".to_owned()
            };
            let message = format!("revision {revision} deleted {count} keys of {range}, {what}");
            return violation(step.seen_us / 1000, message);
        }
        check_counts(&ranges, &calls)?;
    }
    Ok(deletes)
}

/// The calls on one range agree with what the watchers were sent, and none is out of date.
pub(super) fn check_counts(ranges: &Ranges, calls: &[&Call]) -> Checked {
    // When each response came, and the highest revision that responses had shown by then.
    let mut known = Vec::<(u64, i64)>::new();
    for call in calls {
        let range = &call.key;
        let (Response::Written { revision }
        | Response::Counted { revision, .. }
        | Response::Deleted { revision, .. }) = call.response
        else {
            continue;
        };
        let earlier = &known[..known.partition_point(|&(at_us, _)| at_us < call.sent_us)];
        if let Some(&(_, newer)) = earlier.last().filter(|&&(_, newer)| newer > revision)
            && !matches!(call.request, Request::Count { at: Some(_) })
        {
            let message = format!(
                "a call on {range} was answered at revision {revision}, after one at {newer}"
            );
            return violation(call.sent_ms(), message);
        }
        let highest = known.last().map_or(revision, |last| last.1.max(revision));
        known.push((call.answered_us, highest));

        let step = ranges.at(range, revision);
        let left = step.map_or(0, |step| step.left);
        let at_revision = step.filter(|step| step.revision == revision);
        let deleted = at_revision.map_or(0, |step| step.deleted);
        let message = match call.response {
            _ if revision > ranges.last_revision => continue,
            Response::Counted { count, .. } if count != left => {
                format!(
                    "a reader found {count} keys of {range} at revision {revision}, but watchers {left}"
                )
            }
            Response::Deleted { count, .. } if left > 0 || count > 0 && count != deleted => {
                format!(
                    "a delete of {range} counted {count} keys at revision {revision}, but watchers saw {deleted} go and {left} stay"
                )
            }
            _ => continue,
        };
        return violation(call.sent_ms(), message);
    }
    Ok(known.len())
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;

    fn deleted(response: Response) -> Fixture {
        fixture().filled().call(Request::DeleteRange, response)
    }

    const ALL: Response = Response::Deleted {
        revision: 3,
        count: 3,
    };

    #[test]
    fn a_delete_in_two_revisions_fails() {
        let at_once = deleted(ALL).watched(changes(3, 0..3, None));
        assert_eq!(check(&at_once.history), Ok(1));
        let part = deleted(ALL).watched(changes(3, 0..2, None));
        assert!(check(&part.watched(changes(4, 2..3, None)).history).is_err());
    }

    #[test]
    fn a_reader_that_sees_part_of_the_range_or_an_earlier_revision_fails() {
        let fixture = deleted(ALL).watched(changes(3, 0..3, None));
        let found = |revision, count| check(&fixture.clone().counted(revision, count).history);
        assert!(found(3, 0).is_ok());
        assert!(found(3, 1).is_err());
        assert!(found(2, 3).is_err());
    }

    #[test]
    fn keys_go_only_by_a_delete_that_counted_them_or_had_no_response() {
        let after = |response| check(&deleted(response).watched(changes(3, 0..3, None)).history);
        assert!(after(Response::Unknown).is_ok());
        assert!(after(Response::NotApplied).is_err());
        let miscounted = Response::Deleted {
            revision: 3,
            count: 2,
        };
        assert!(after(miscounted).is_err());
    }
}
