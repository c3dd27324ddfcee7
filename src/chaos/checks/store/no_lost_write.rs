//! At the end, each key has had every acknowledged write once, and none that was refused.

use std::collections::BTreeMap;

use super::observed;
use crate::chaos::checks::{Check, Checked, violation};
use crate::chaos::history::History;
use crate::chaos::history::store::{Call, Response};

pub(super) const CHECK: Check = Check {
    name: "no-lost-write",
    needs: "acknowledged write, or could not read the keys at the end",
    run: check,
};

fn check(history: &History) -> Checked {
    let Some(contents) = observed::contents(history) else {
        return Ok(0);
    };
    let found = BTreeMap::from_iter(contents.keys.iter().map(|entry| (&*entry.0.key, entry)));
    let mut acknowledged = 0;
    for (key, mut writes) in observed::calls(history) {
        writes.retain(|call| call.request.is_on_one_key() && call.request.value().is_some());
        let at_ms = writes.first().map_or(0, |first| first.sent_ms());
        let sure = writes.iter().filter_map(|call| revision(call)).count() as i64;
        let unsure = writes
            .iter()
            .filter(|call| call.answer == Response::Unknown)
            .count() as i64;
        let count = found.get(key).map_or(0, |(_, count)| *count);
        if !(sure..=sure + unsure).contains(&count) {
            let told = format!("{sure} were acknowledged and {unsure} had no answer");
            return violation(at_ms, format!("{key} has had {count} writes, but {told}"));
        }
        acknowledged += sure as usize;
        let Some((last, _)) = found.get(key) else {
            continue;
        };
        let newest = writes.iter().filter_map(|call| revision(call)).max();
        let is_last = |call: &&Call| {
            let may_be = call.answer == Response::Unknown && newest < Some(last.revision);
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
    Ok(acknowledged)
}

fn revision(call: &Call) -> Option<i64> {
    match call.answer {
        Response::Written { revision } => Some(revision),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::super::story::*;
    use super::*;
    use crate::chaos::history::store::Request;

    #[test]
    fn a_write_that_is_lost_or_applied_twice_fails() {
        let ending = |last, writes| check(&story().put(2).put(3).ends(last, writes).history);
        assert_eq!(ending(3, 2), Ok(2));
        assert!(ending(3, 1).is_err());
        assert!(ending(3, 3).is_err());
        assert!(ending(2, 2).is_err());
        assert_eq!(check(&story().put(2).history), Ok(0));
    }

    #[test]
    fn a_refused_write_that_was_applied_fails() {
        let third = |answer| {
            let story = story().put(2).call(Request::Put { value: 3 }, answer);
            check(&story.ends(3, 2).history)
        };
        assert!(third(Response::Unknown).is_ok());
        assert!(third(Response::NotApplied).is_err());
    }
}
