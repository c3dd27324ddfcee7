//! Permits keep a service within its budget, and none is granted while a bad version runs under one.

use std::collections::BTreeMap;

use super::verdict::{Check, Checked, violation};
use crate::chaos::history::{DownCause, Event, History, Text};

pub(crate) const CHECK: Check = Check {
    name: "permits",
    needs: "permit",
    run: check,
};

fn check(history: &History) -> Checked {
    // Until when each permit is certain to last. One that is used ends no sooner than its node comes up.
    let mut held = BTreeMap::<&Text, u64>::new();
    let (mut bad, mut granted) = (None, 0);
    for entry in history.entries() {
        let now_ms = entry.at_ms;
        match &entry.event {
            Event::Up { node, .. }
            | Event::Down {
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
                held.insert(node, now_ms + ttl_ms * 9 / 10);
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
