//! Promise 12. Every owner that a worker acquired is in the cluster's history, and each move there has its true cause:
//! one that the run itself saw happen, to the node that the item left, and not outdone by a fault or a drain of it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::verdict::{Check, Checked, violation};
use crate::chaos::history::causes::{Move, Request};
use crate::chaos::history::{DownCause, Entry, Event, History, Item, Text};
use crate::model::Kind;
use crate::model::view::CauseKind;

pub(crate) const CHECK: Check = Check {
    name: "true-causes",
    needs: "move in the cluster's history",
    run: check,
};

fn check(history: &History) -> Checked {
    let seen = Seen::of(history);
    let mut holders = BTreeMap::<(&Item, Option<u32>), (&Move, u64)>::new();
    let (mut grants, mut moves, mut may_be_unknown) = (BTreeMap::new(), 0, false);
    for entry in history.entries() {
        match &entry.event {
            Event::CausesForgotten => {
                holders.clear();
                may_be_unknown = true;
            }
            // A new collection of that name may split into channels of the same numbers.
            Event::Dropped { collection, .. } => {
                holders.retain(|(item, _), _| item.channel.collection != *collection);
            }
            Event::Moved(moved) => {
                let last = holders.insert((&moved.item, moved.replica), (&**moved, entry.at_ms));
                grants.extend(moved.token.map(|token| (token, (&moved.item, &moved.to))));
                moves += 1;
                if !(may_be_unknown && moved.cause == CauseKind::Unknown)
                    && let Err(why) = seen.explains(moved, last, entry.at_ms)
                {
                    let (item, to, cause) = (&moved.item, &moved.to, &moved.message);
                    let message =
                        format!("the history moves {item} to {to} because {cause}, but {why}");
                    return violation(entry.at_ms, message);
                }
            }
            _ => {}
        }
    }
    let before_reading = history
        .entries()
        .iter()
        .take_while(|entry| entry.event != Event::HistoryRead);
    for entry in before_reading {
        if let Event::Acquired {
            process,
            item,
            token: Some(token),
            ..
        } = &entry.event
            && grants.get(token) != Some(&(item, &process.node))
        {
            let message =
                format!("{process} acquired {item} with token {token}, and the history lacks that");
            return violation(entry.at_ms, message);
        }
    }
    Ok(moves)
}

/// What the run did and observed by itself.
struct Seen<'a> {
    nodes: BTreeMap<&'a Text, Vec<&'a Entry>>,
    requests: Vec<&'a Entry>,
}

impl<'a> Seen<'a> {
    fn of(history: &'a History) -> Self {
        let (mut nodes, mut requests) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for entry in history.entries() {
            let node = match &entry.event {
                Event::Up { node, .. } | Event::Down { node, .. } => node,
                Event::Stopping { process }
                | Event::OutputLost { process }
                | Event::Ended { process } => &process.node,
                Event::Acquired { process, item, .. }
                | Event::Released { process, item }
                | Event::Lost { process, item }
                    if item.kind == Kind::Owner =>
                {
                    &process.node
                }
                Event::Asked { request, .. } => {
                    requests.push(entry);
                    let (Request::Drain(node) | Request::Undrain(node)) = request else {
                        continue;
                    };
                    node
                }
                _ => continue,
            };
            nodes.entry(node).or_default().push(entry);
        }
        Self { nodes, requests }
    }

    fn of_node(&self, node: &Text) -> &[&'a Entry] {
        self.nodes.get(node).map_or(&[], Vec::as_slice)
    }

    /// `last` is the item's move before, and when it arrived.
    fn explains(&self, moved: &Move, last: Option<(&Move, u64)>, at_ms: u64) -> Result<(), String> {
        let requests = self.requests_behind(moved);
        self.happened(moved, &requests)?;
        let Some((arrival, since_ms)) = last else {
            return Ok(());
        };
        let holder = &arrival.to;
        let is_owner = moved.item.kind == Kind::Owner;
        if moved.from.as_ref() != Some(holder) {
            let is_new =
                requests.contains(&&Request::Create(moved.item.channel.collection.clone()));
            return require(moved.from.is_none() && (is_new || !is_owner), || {
                format!(
                    "it names {:?} as the last holder, which was {holder}",
                    moved.from
                )
            });
        }
        let mut events = self.of_node(holder).iter();
        let went_down = events.find(|entry| {
            matches!(entry.event, Event::Down { .. }) && entry.earliest_ms() > since_ms
        });
        require(
            went_down.is_none_or(|down| moved.cause_ms <= down.at_ms.min(at_ms)),
            || format!("{holder} had gone down with it before that"),
        )?;
        match is_owner {
            true if self.continues(moved, arrival, since_ms..=at_ms) => Ok(()),
            true => self.concerns(moved, holder, &requests),
            // Any change of the nodes can divide them among the replicas anew.
            false => Ok(()),
        }
    }

    /// One node's fault moves an owner twice if a standby takes over while the planner's own move is on its way. That
    /// standby then never acts, or lets go when it is told to.
    fn continues(&self, moved: &Move, arrival: &Move, held_ms: RangeInclusive<u64>) -> bool {
        let events = self.of_node(&arrival.to).iter().rev();
        let was_acting = events
            .filter(|entry| held_ms.contains(&entry.at_ms))
            .find_map(|entry| match &entry.event {
                Event::Acquired { item, .. } if *item == moved.item => Some(true),
                Event::Released { item, .. } if *item == moved.item => Some(false),
                Event::OutputLost { .. } => Some(false),
                _ => None,
            });
        moved.cause_node.is_some()
            && moved.cause_node == arrival.cause_node
            && (moved.cause, moved.cause_ms) == (arrival.cause, arrival.cause_ms)
            && was_acting != Some(true)
    }

    /// What the move's actor was asking for at the time of its cause.
    fn requests_behind(&self, moved: &Move) -> Vec<&'a Request> {
        let request = |entry: &&'a Entry| match &entry.event {
            Event::Asked {
                actor,
                request,
                answered,
            } => {
                let in_time = entry.earliest_ms() <= moved.cause_ms
                    && (moved.cause_ms <= entry.at_ms || !answered);
                (moved.cause == CauseKind::Change && *actor == moved.actor && in_time)
                    .then_some(request)
            }
            _ => None,
        };
        self.requests.iter().filter_map(request).collect()
    }

    /// The cause did happen, at the time that the history gives.
    fn happened(&self, moved: &Move, requests: &[&Request]) -> Result<(), String> {
        let events = moved
            .cause_node
            .as_ref()
            .map_or(&[][..], |node| self.of_node(node));
        let by_then = || {
            events
                .iter()
                .filter(|entry| entry.earliest_ms() <= moved.cause_ms)
        };
        let then = |is: fn(&Event) -> bool| {
            by_then().any(|entry| moved.cause_ms <= entry.at_ms && is(&entry.event))
        };
        let was_stopped = || by_then().any(|entry| matches!(entry.event, Event::Stopping { .. }));
        let is_up = |event: &Event| matches!(event, Event::Up { .. });
        let happened = match moved.cause {
            CauseKind::Change => !requests.is_empty(),
            CauseKind::NodeDied => then(|event| {
                matches!(
                    event,
                    Event::Down {
                        cause: DownCause::Died | DownCause::Replaced,
                        ..
                    }
                )
            }),
            CauseKind::NodeStopped => was_stopped(),
            CauseKind::NodeRestarted => was_stopped() || then(is_up),
            CauseKind::NodeJoined => then(is_up),
            CauseKind::NodeReturned => by_then().filter(|entry| is_up(&entry.event)).count() > 1,
            CauseKind::Commit => moved.item.kind == Kind::Segment,
            CauseKind::NodeGaveUp | CauseKind::LoadFailed if moved.item.kind == Kind::Owner => {
                let was_acting = by_then().rev().find_map(|entry| match &entry.event {
                    Event::Acquired { item, .. } if *item == moved.item => {
                        Some(entry.at_ms < moved.cause_ms)
                    }
                    Event::Released { item, .. } | Event::Lost { item, .. }
                        if *item == moved.item =>
                    {
                        Some(false)
                    }
                    Event::OutputLost { .. } | Event::Ended { .. } => Some(false),
                    _ => None,
                });
                moved.from.is_some() && was_acting != Some(true)
            }
            // Only the cluster knows of these.
            CauseKind::NodeGaveUp | CauseKind::LoadFailed | CauseKind::Imbalance => true,
            _ => return Err("that is no cause for a move".into()),
        };
        require(happened, || "the run saw no such thing then".into())
    }

    /// The cause is one that moves an owner off `holder`.
    fn concerns(&self, moved: &Move, holder: &Text, requests: &[&Request]) -> Result<(), String> {
        let concerns = match moved.cause {
            CauseKind::Change => requests.iter().any(|request| match request {
                Request::Drain(node) | Request::Remove(node) => node == holder,
                Request::Replace(collection) => *collection == moved.item.channel.collection,
                Request::Undrain(_) | Request::Create(_) | Request::Other => false,
            }),
            CauseKind::Imbalance => {
                return require(!self.is_drained(holder, moved.cause_ms), || {
                    format!("{holder} was being drained")
                });
            }
            // If that node is lost again after the holder has let go, the item goes to a third.
            CauseKind::NodeReturned => moved.cause_node.as_ref() != Some(holder),
            _ => moved.cause_node.as_ref() == Some(holder),
        };
        require(concerns, || {
            format!("that did not concern {holder}, which had it")
        })
    }

    /// Whether a drain was certainly in force.
    fn is_drained(&self, node: &Text, at_ms: u64) -> bool {
        let mut events = self
            .of_node(node)
            .iter()
            .rev()
            .filter(|entry| entry.earliest_ms() <= at_ms);
        let verdict = events.find_map(|entry| match &entry.event {
            Event::Asked {
                request: Request::Drain(_),
                answered,
                ..
            } => Some(*answered && entry.at_ms < at_ms),
            // A node that is removed forgets its drain.
            Event::Asked { .. } | Event::Up { .. } | Event::Down { .. } => Some(false),
            _ => None,
        });
        verdict == Some(true)
    }
}

fn require(holds: bool, why_not: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(why_not()) }
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;
    use crate::model::Token;

    fn asked(actor: &str, request: Request) -> Event {
        Event::Asked {
            actor: Some(actor.into()),
            request,
            answered: true,
        }
    }

    fn grant(to: &str, token: u64, cause: CauseKind, cause_ms: u64) -> Move {
        Move {
            item: item(Kind::Owner),
            replica: None,
            from: None,
            to: to.into(),
            token: Some(Token(token)),
            cause,
            cause_ms,
            cause_node: None,
            actor: None,
            message: "of something".into(),
        }
    }

    /// `w1` owns the channel, `event` happens at 30 ms, and `w2` takes over at 40 ms.
    fn after(
        event: Event,
        cause: CauseKind,
        cause_ms: u64,
        edit: impl FnOnce(&mut Move),
    ) -> Checked {
        let mut first = grant("w1", 1, CauseKind::Change, 0);
        first.actor = Some("alice".into());
        let mut second = grant("w2", 2, cause, cause_ms);
        (second.from, second.cause_node) = (Some("w1".into()), Some("w1".into()));
        second.actor = Some("bob".into());
        edit(&mut second);
        let [first, second] = [first, second].map(|moved| Event::Moved(Box::new(moved)));
        let created = asked("alice", Request::Create("books".into()));
        check(&history_of([
            created,
            first,
            owns("w1", 1),
            event,
            second,
            owns("w2", 2),
        ]))
    }

    #[test]
    fn a_failover_must_name_the_death_of_its_own_node() {
        assert_eq!(after(down("w1"), CauseKind::NodeDied, 30, |_| {}), Ok(2));
        assert!(after(down("w1"), CauseKind::Imbalance, 40, |_| {}).is_err());
        assert!(after(down("w1"), CauseKind::NodeStopped, 30, |_| {}).is_err());
        assert!(after(down("w1"), CauseKind::Unknown, 30, |_| {}).is_err());
        assert!(after(down("w3"), CauseKind::NodeDied, 30, |_| {}).is_err());
        assert!(
            after(down("w3"), CauseKind::NodeDied, 30, |moved| moved
                .cause_node =
                Some("w3".into()))
            .is_err()
        );
    }

    #[test]
    fn an_owner_that_was_still_acting_has_neither_failed_nor_given_up() {
        for cause in [CauseKind::NodeGaveUp, CauseKind::LoadFailed] {
            assert_eq!(after(releases("w1", Kind::Owner), cause, 30, |_| {}), Ok(2));
            assert!(after(releases("w1", Kind::Owner), cause, 25, |_| {}).is_err());
        }
    }

    #[test]
    fn a_death_moves_an_owner_again_only_from_a_successor_that_is_not_acting() {
        let moved = |to: &str, token, from: Option<&str>| {
            let mut moved = grant(to, token, CauseKind::NodeDied, 0);
            (moved.from, moved.cause_node) = (from.map(Text::from), Some("w1".into()));
            Event::Moved(Box::new(moved))
        };
        let with = |between: Event| {
            let (first, second) = (moved("w2", 2, None), moved("w3", 3, Some("w2")));
            check(&history_of([down("w1"), first, between, second]))
        };
        assert_eq!(with(down("w2")), Ok(2));
        assert_eq!(with(releases("w2", Kind::Owner)), Ok(2));
        assert!(with(owns("w2", 2)).is_err());
    }

    #[test]
    fn a_drain_must_be_named_with_its_actor() {
        let drain = |node: &str| asked("bob", Request::Drain(node.into()));
        assert_eq!(after(drain("w1"), CauseKind::Change, 30, |_| {}), Ok(2));
        assert!(
            after(drain("w1"), CauseKind::Change, 30, |moved| moved.actor =
                Some("alice".into()))
            .is_err()
        );
        assert!(after(drain("w1"), CauseKind::Imbalance, 40, |_| {}).is_err());
        assert!(after(drain("w3"), CauseKind::Change, 30, |_| {}).is_err());
        assert_eq!(after(drain("w3"), CauseKind::Imbalance, 40, |_| {}), Ok(2));
    }

    #[test]
    fn an_owner_that_is_missing_or_comes_from_the_wrong_node_fails() {
        assert!(
            after(down("w1"), CauseKind::NodeDied, 30, |moved| moved.token =
                Some(Token(3)))
            .is_err()
        );
        assert!(
            after(down("w1"), CauseKind::NodeDied, 30, |moved| moved.from =
                None)
            .is_err()
        );
    }
}
