//! A roll under permits, with a grace period and no fault but changes of leader, costs no channel its last route, moves
//! an owner at most away and back, and ends with everything where it was.

use std::collections::{BTreeMap, BTreeSet};

use super::verdict::{Check, Checked, violation};
use crate::chaos::history::{Channel, Event, History, Item, Process, Text};
use crate::model::Kind;

pub(crate) const CHECK: Check = Check {
    name: "rolls",
    needs: "roll",
    run: check,
};

type Layout<'a> = BTreeSet<(&'a Text, &'a Item)>;

fn layout<'a>(held: &BTreeSet<(&'a Process, &'a Item)>) -> Layout<'a> {
    held.iter()
        .map(|&(process, item)| (&process.node, item))
        .collect()
}

fn check(history: &History) -> Checked {
    let (mut held, mut before, mut rolls) = (BTreeSet::new(), None, 0);
    let mut moves = BTreeMap::<&Channel, u32>::new();
    for entry in history.entries() {
        let fail = |message: String| violation(entry.at_ms, message);
        match &entry.event {
            Event::Acquired { process, item, .. } => {
                held.insert((process, item));
                *moves.entry(&item.channel).or_default() += u32::from(item.kind == Kind::Owner);
            }
            Event::Released { process, item } | Event::Lost { process, item } => {
                _ = held.remove(&(process, item))
            }
            Event::Ended { process } => held.retain(|&(holder, _)| holder != process),
            Event::Routes {
                channel, servers, ..
            } if before.is_some() && servers.is_empty() => {
                return fail(format!("{channel} lost its last route during a roll"));
            }
            Event::RollBegan => {
                before = Some(layout(&held));
                moves.clear();
            }
            Event::RollEnded { restarts } => {
                let (before, after) = (before.take().unwrap_or_default(), layout(&held));
                if let Some((node, item)) = before.symmetric_difference(&after).next() {
                    return fail(format!(
                        "{node} held {item} only before a roll, or only after it"
                    ));
                }
                if let Some((channel, count)) =
                    moves.iter().find(|(_, count)| **count > 2 * restarts)
                {
                    return fail(format!(
                        "the owner of {channel} moved {count} times in a roll"
                    ));
                }
                rolls += 1;
            }
            _ => {}
        }
    }
    Ok(rolls)
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;

    fn roll(events: impl IntoIterator<Item = Event>) -> Checked {
        let before = [owns("w1", 1), routes(&["w1"]), Event::RollBegan].into_iter();
        check(&history_of(
            before
                .chain(events)
                .chain([Event::RollEnded { restarts: 1 }]),
        ))
    }

    fn hand_over(from: &str, to: &str) -> [Event; 2] {
        [releases(from, Kind::Owner), owns(to, 2)]
    }

    #[test]
    fn a_roll_may_only_move_things_away_and_back() {
        assert_eq!(
            roll([hand_over("w1", "w2"), hand_over("w2", "w1")].concat()),
            Ok(1)
        );
        assert!(roll(hand_over("w1", "w2")).is_err());
        assert!(
            roll(
                [
                    hand_over("w1", "w2"),
                    hand_over("w2", "w3"),
                    hand_over("w3", "w1")
                ]
                .concat()
            )
            .is_err()
        );
        assert!(roll([routes(&[])]).is_err());
    }
}
