//! At the end, each key has had every acknowledged write once, and none that was refused.

use std::collections::BTreeMap;

use super::{Record, Violation, unknown, violation};
use crate::chaos::real::record::{Answer, Call};

pub(super) fn check(record: &Record) -> Result<(), Violation> {
    let Some(contents) = &record.contents else {
        return unknown(record, "the keys could not be read at the end");
    };
    let found: BTreeMap<_, _> = contents
        .keys
        .iter()
        .map(|entry| (&entry.0.key, entry))
        .collect();
    let mut writes = BTreeMap::<_, Vec<&Call>>::new();
    for call in record
        .calls
        .iter()
        .filter(|call| call.request.value().is_some())
    {
        writes.entry(&call.key).or_default().push(call);
    }
    if !record.calls.iter().any(|call| revision(call).is_some()) {
        return unknown(record, "no write was acknowledged");
    }
    for (key, writes) in writes {
        let at_ms = writes[0].sent_us / 1000;
        let sure = writes.iter().filter_map(|call| revision(call)).count() as i64;
        let unsure = writes
            .iter()
            .filter(|call| call.answer == Answer::Unknown)
            .count() as i64;
        let count = found.get(key).map_or(0, |(_, count)| *count);
        if !(sure..=sure + unsure).contains(&count) {
            let told = format!("{sure} were acknowledged and {unsure} had no answer");
            return violation(at_ms, format!("{key} has had {count} writes, but {told}"));
        }
        let Some((last, _)) = found.get(key) else {
            continue;
        };
        let newest = writes.iter().filter_map(|call| revision(call)).max();
        let is_last = |call: &&Call| {
            let may_be = call.answer == Answer::Unknown && newest < Some(last.revision);
            let is = revision(call) == Some(last.revision) && newest == Some(last.revision);
            call.request.value() == Some(last.value) && (is || may_be)
        };
        if !writes.iter().any(is_last) {
            return violation(
                at_ms,
                format!(
                    "{key} ended as {}, which was not its last write",
                    last.value
                ),
            );
        }
    }
    Ok(())
}

fn revision(call: &Call) -> Option<i64> {
    match call.answer {
        Answer::Written { revision } => Some(revision),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::super::story::*;
    use super::*;
    use crate::chaos::real::record::Request;

    #[test]
    fn a_write_that_is_lost_or_applied_twice_fails() {
        let ending = |contents| {
            check(&Record {
                contents,
                ..calls(&[put(2), put(3)])
            })
        };
        assert!(ending(contents(3, 2)).is_ok());
        assert!(ending(contents(3, 1)).is_err());
        assert!(ending(contents(3, 3)).is_err());
        assert!(ending(contents(2, 2)).is_err());
        assert!(ending(None).is_err());
    }

    #[test]
    fn a_refused_write_that_was_applied_fails() {
        let third = |answer| {
            let record = calls(&[put(2), (Request::Put { value: 3 }, answer)]);
            check(&Record {
                contents: contents(3, 2),
                ..record
            })
        };
        assert!(third(Answer::Unknown).is_ok());
        assert!(third(Answer::NotApplied).is_err());
    }
}
