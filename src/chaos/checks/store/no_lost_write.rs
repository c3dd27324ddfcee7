//! At the end, each key has had every acknowledged write once, and none that was refused.

use std::collections::BTreeMap;

use super::observed;
use crate::chaos::checks::verdict::{Check, Checked, violation};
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
        let certain = writes.iter().filter_map(|call| revision(call)).count() as i64;
        let unknown = |call: &&&Call| call.response == Response::Unknown;
        let uncertain = writes.iter().filter(unknown).count() as i64;
        let count = found.get(key).map_or(0, |(_, count)| *count);
        if !(certain..=certain + uncertain).contains(&count) {
            let expected = format!("{certain} were acknowledged and {uncertain} had no response");
            return violation(
                at_ms,
                format!("{key} has had {count} writes, but {expected}"),
            );
        }
        acknowledged += certain as usize;
        let Some((last, _)) = found.get(key) else {
            continue;
        };
        let newest = writes.iter().filter_map(|call| revision(call)).max();
        let is_last = |call: &&Call| {
            let may_be = call.response == Response::Unknown && newest < Some(last.revision);
            let is = revision(call) == Some(last.revision) && newest == Some(last.revision);
            call.request.value() == Some(last.value) && (is || may_be)
        };
        if !writes.iter().any(is_last) {
            let value = last.value;
            let message = format!("{key} ended as {value}, which was not its last write");
            return violation(at_ms, message);
        }
    }
    Ok(acknowledged)
}

fn revision(call: &Call) -> Option<i64> {
    match call.response {
        Response::Written { revision } => Some(revision),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;
    use crate::chaos::history::store::Request;

    #[test]
    fn a_write_that_is_lost_or_applied_twice_fails() {
        let ending = |last, writes| check(&fixture().put(2).put(3).ends(last, writes).history);
        assert_eq!(ending(3, 2), Ok(2));
        assert!(ending(3, 1).is_err());
        assert!(ending(3, 3).is_err());
        assert!(ending(2, 2).is_err());
        assert_eq!(check(&fixture().put(2).history), Ok(0));
    }

    #[test]
    fn a_refused_write_that_was_applied_fails() {
        let third = |response| {
            let fixture = fixture().put(2).call(Request::Put { value: 3 }, response);
            check(&fixture.ends(3, 2).history)
        };
        assert!(third(Response::Unknown).is_ok());
        assert!(third(Response::NotApplied).is_err());
    }
}
