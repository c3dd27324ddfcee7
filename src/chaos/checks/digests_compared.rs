//! Whenever the run stopped its writes and waited for them, all members told their digest at one
//! index. So equal digests cover every member, and the last state.

use std::collections::{BTreeMap, BTreeSet};

use super::{Check, Checked, violation};
use crate::chaos::history::{Event, History};

pub(crate) const CHECK: Check = Check {
    name: "digests-compared",
    needs: "wait for the members' digests",
    run: check,
};

fn check(history: &History) -> Checked {
    let (mut awaited, mut compared) = (None, 0);
    let mut told = BTreeMap::<u64, BTreeSet<_>>::new();
    for entry in history.entries() {
        match (&entry.event, awaited) {
            (Event::DigestsAwaited { .. }, Some(_)) => break,
            (Event::DigestsAwaited { members }, None) => {
                awaited = Some((entry.at_ms, members));
                told.clear();
            }
            (Event::Digest { member, index, .. }, Some((_, members))) => {
                let told = told.entry(*index).or_default();
                told.insert(member);
                if members.iter().all(|member| told.contains(member)) {
                    (awaited, compared) = (None, compared + 1);
                }
            }
            _ => {}
        }
    }
    match awaited {
        Some((at_ms, _)) => violation(
            at_ms,
            "the members never all told their digest at one log index".into(),
        ),
        None => Ok(compared),
    }
}

#[cfg(test)]
mod tests {
    use super::super::story::*;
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
        assert_eq!(
            check(&story([awaited(), first.clone(), second.clone()])),
            Ok(1)
        );
        assert!(check(&story([awaited(), first.clone(), digest("m2", 6)])).is_err());
        assert!(check(&story([first.clone(), awaited(), second.clone()])).is_err());
        assert!(check(&story([awaited(), awaited(), first, second])).is_err());
    }
}
