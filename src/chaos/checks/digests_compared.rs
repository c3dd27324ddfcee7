//! Whenever the run paused its writes to compare digests, all members reported one at the same
//! index. This ensures that `equal-digests` covers every member, and the final state.

use std::collections::{BTreeMap, BTreeSet};

use super::verdict::{Check, Checked, violation};
use crate::chaos::history::{Event, History};

pub(crate) const CHECK: Check = Check {
    name: "digests-compared",
    needs: "wait for the members' digests",
    run: check,
};

fn check(history: &History) -> Checked {
    let (mut awaited, mut compared) = (None, 0);
    let mut reported = BTreeMap::<u64, BTreeSet<_>>::new();
    for entry in history.entries() {
        match (&entry.event, awaited) {
            (Event::DigestsAwaited { .. }, Some(_)) => break,
            (Event::DigestsAwaited { members }, None) => {
                awaited = Some((entry.at_ms, members));
                reported.clear();
            }
            (Event::Digest { member, index, .. }, Some((_, members))) => {
                let reported = reported.entry(*index).or_default();
                reported.insert(member);
                if members.iter().all(|member| reported.contains(member)) {
                    (awaited, compared) = (None, compared + 1);
                }
            }
            _ => {}
        }
    }
    let message = "the members never all reported a digest at the same log index";
    awaited.map_or(Ok(compared), |(at_ms, _)| violation(at_ms, message.into()))
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;

    #[test]
    fn members_that_never_come_to_one_index_fail() {
        let awaited = || Event::DigestsAwaited {
            members: vec!["m1".into(), "m2".into()],
        };
        let digest = |member: &str, index| Event::Digest {
            member: member.into(),
            supports: 2,
            index,
            digest: 1,
        };
        let [first, second] = [digest("m1", 5), digest("m2", 5)];
        let agreed = history_of([awaited(), first.clone(), second.clone()]);
        assert_eq!(check(&agreed), Ok(1));
        assert!(check(&history_of([awaited(), first.clone(), digest("m2", 6)])).is_err());
        assert!(check(&history_of([first.clone(), awaited(), second.clone()])).is_err());
        assert!(check(&history_of([awaited(), awaited(), first, second])).is_err());
    }
}
