//! Permits keep a service within its budget, and none is granted while a bad version runs under one.

use std::collections::BTreeMap;

use super::verdict::{Check, Checked, violation};
use crate::chaos::history::{DownCause, Entry, Event, History, Text};

pub(crate) const CHECK: Check = Check {
    name: "permits",
    needs: "permit",
    run: check,
};

fn check(history: &History) -> Checked {
    // Until when each permit is certain to last. One that is used ends no sooner than its node comes up.
    let mut held = BTreeMap::<&Text, u64>::new();
    let (mut bad, mut granted) = (None, 0);
    // Where times are uncertain, a permit ends as early as it can have, and is granted as late.
    let mut entries = Vec::from_iter(history.entries());
    let time = |entry: &Entry| match entry.event {
        Event::Permitted { .. } => entry.at_ms,
        _ => entry.earliest_ms(),
    };
    entries.sort_by_key(|entry| time(entry));
    let mut up_by_ms = BTreeMap::<&Text, u64>::new();
    for entry in entries {
        let now_ms = time(entry);
        match &entry.event {
            Event::Up { node, .. } => {
                held.remove(node);
                up_by_ms.insert(node, entry.at_ms);
            }
            Event::Down {
                node,
                cause: DownCause::Removed,
                ..
            } => _ = held.remove(node),
            Event::Down { node, .. } => {
                if let Some(until_ms) = held.get_mut(node).filter(|until_ms| **until_ms > now_ms) {
                    *until_ms = u64::MAX;
                }
            }
            Event::BadVersion { node, until_ms } => bad = Some((node, *until_ms)),
            Event::Permitted {
                node,
                ttl_ms,
                budget,
                others,
            } => {
                granted += 1;
                if let Some((bad, _)) = bad.filter(|&(_, until_ms)| now_ms < until_ms) {
                    return violation(
                        now_ms,
                        format!("{node} got a permit while {bad} failed its loads"),
                    );
                }
                // It may have been used, and have ended, before its response arrived.
                if up_by_ms
                    .get(node)
                    .is_some_and(|&at_ms| at_ms > entry.earliest_ms())
                {
                    continue;
                }
                let holds =
                    |other: &&Text| held.get(*other).is_some_and(|&until_ms| until_ms > now_ms);
                let holders = Vec::from_iter(others.iter().filter(holds).map(|other| &**other));
                if let Some(budget) = budget.filter(|&budget| holders.len() >= budget) {
                    let holders = holders.join(", ");
                    return violation(
                        now_ms,
                        format!("{node} got a permit beside {holders}, and the budget is {budget}"),
                    );
                }
                // The leader's clock may run fast.
                held.insert(node, entry.earliest_ms() + ttl_ms * 9 / 10);
            }
            _ => {}
        }
    }
    Ok(granted)
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;

    fn permitted(node: &str, other: &str, ttl_ms: u64) -> Event {
        Event::Permitted {
            node: node.into(),
            ttl_ms,
            budget: Some(1),
            others: vec![other.into()],
        }
    }

    fn second_permit_after<const N: usize>(ttl_ms: u64, events: [Event; N]) -> Checked {
        let first = [permitted("w1", "w2", ttl_ms)].into_iter();
        check(&history_of(
            first.chain(events).chain([permitted("w2", "w1", 1)]),
        ))
    }

    #[test]
    fn a_return_that_was_seen_late_counts_from_when_it_was_proposed() {
        let proposed_at = |since_ms| {
            let mut history = history_of([permitted("w1", "w2", 1000), down("w1")]);
            history.record(100, permitted("w2", "w1", 1));
            let (node, run) = ("w1".into(), 2);
            history.record_between(since_ms, 200, Event::Up { node, run });
            check(&history)
        };
        assert_eq!(proposed_at(90), Ok(2));
        assert!(proposed_at(110).is_err());
    }

    #[test]
    fn a_second_permit_needs_the_first_to_expire_or_its_node_to_return() {
        let up = || Event::Up {
            node: "w1".into(),
            run: 2,
        };
        assert!(second_permit_after(1000, []).is_err());
        assert!(second_permit_after(15, [down("w1")]).is_err());
        assert_eq!(second_permit_after(5, []), Ok(2));
        assert_eq!(second_permit_after(1000, [down("w1"), up()]), Ok(2));
        let bad = Event::BadVersion {
            node: "w1".into(),
            until_ms: 1000,
        };
        assert!(second_permit_after(1000, [down("w1"), up(), bad]).is_err());
    }
}
