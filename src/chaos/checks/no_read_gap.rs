//! A channel that had a complete route keeps one, unless it is released or its checkpoint is set, or a worker on that route
//! ends, leaves or is declared dead at that time. When a channel is retired, its successors must have a route.

use std::collections::{BTreeMap, BTreeSet};

use super::holdings::{self, Holding};
use super::routes::{self, Version};
use super::span::Span;
use super::verdict::{Check, Checked, violation};
use crate::chaos::history::{Channel, Entry, Event, History, Process};

pub(super) const CHECK: Check = Check {
    name: "no-read-gap",
    needs: "channel's routes change from some servers to others",
    run: check,
};

fn check(history: &History) -> Checked {
    let holdings = holdings::of(history);
    let entries = history.entries().iter();
    let causes: Vec<&Entry> = entries
        .filter(|entry| {
            matches!(
                entry.event,
                Event::Down { .. } | Event::Unloaded { .. } | Event::CheckpointSet { .. }
            )
        })
        .collect();
    let (mut switches, mut gaps) = (0, Vec::new());
    let channels = routes::by_channel(history);
    for (&channel, versions) in &channels {
        for (old, new) in routes::changes(versions).filter(|(old, _)| !old.servers.is_empty()) {
            if !new.servers.is_empty() {
                switches += 1;
                continue;
            }
            let gap = new.began;
            let then = causes.iter().filter(|cause| Span::of(cause).overlaps(gap));
            let (mut released, mut declared_dead) = (false, Vec::new());
            for cause in then {
                match &cause.event {
                    Event::Unloaded { collection } => released |= *collection == channel.collection,
                    Event::CheckpointSet { channel: set, .. } => released |= set == channel,
                    Event::Down { node, run, .. } => declared_dead.push(Process::new(node, *run)),
                    _ => {}
                }
            }
            let explains_gap = |holding: &Holding| {
                let gone = holding.grace.is_some_and(|e| e.span.overlaps(gap));
                gone || (holding.held.overlaps(gap) && declared_dead.contains(holding.process))
            };
            // If the time is uncertain, the route may have moved to any other holder unobserved.
            let servers = holdings.get(channel).into_iter().flatten();
            let mut routed = servers
                .filter(|(server, _)| gap.length_ms() > 0 || old.servers.contains(server))
                .flat_map(|(_, held)| held);
            if !released
                && !routed.any(explains_gap)
                && !was_succeeded(history, &channels, channel, (old, new))
            {
                let nodes = BTreeSet::from_iter(old.servers.iter().map(|server| &*server.node));
                let nodes = Vec::from_iter(nodes).join(", ");
                let message = format!("{channel} lost its last route, though {nodes} stayed up");
                gaps.push((gap.to_ms, message));
            }
        }
    }
    match gaps.into_iter().min() {
        Some((at_ms, message)) => violation(at_ms, message),
        None => Ok(switches),
    }
}

/// Whether the channel lost its route by being retired, and its successors took its reads over. They are ready when it
/// begins to retire, and from then on it can't wait for them: a death or a command may leave them without a route.
/// Nor has it waited for them if it had no route itself until then.
fn was_succeeded(
    history: &History,
    channels: &BTreeMap<&Channel, Vec<Version>>,
    channel: &Channel,
    (old, new): (&Version, &Version),
) -> bool {
    let (mut disturbed, at_ms) = (false, new.began.to_ms);
    for entry in history
        .entries()
        .iter()
        .take_while(|entry| entry.at_ms <= at_ms)
    {
        match &entry.event {
            Event::Retiring { channel: this } if this == channel => {
                let mut versions = channels.get(channel).into_iter().flatten();
                let before = versions.rfind(|version| version.began.to_ms < entry.at_ms);
                let had_no_route = before.is_none_or(|version| version.servers.is_empty());
                disturbed = had_no_route || entry.at_ms < old.began.to_ms;
            }
            Event::Down { .. } | Event::Leaving { .. } | Event::Command { error: None, .. } => {
                disturbed = true
            }
            Event::Retired {
                channel: this,
                successors,
            } if this == channel && entry.at_ms == at_ms => {
                let has_route = |&number: &u32| {
                    let versions = channels.get(&Channel::new(&channel.collection, number));
                    let mut versions = versions.into_iter().flatten();
                    versions
                        .any(|version| version.began == new.began && !version.servers.is_empty())
                };
                return disturbed || successors.iter().all(has_route);
            }
            _ => {}
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;
    use crate::chaos::history::Server;
    use crate::model::Kind;

    /// `w1` is the route and `w2` has a copy too. The events follow, and the last comes with the gap.
    fn gap_after<const N: usize>(events: [Event; N]) -> Checked {
        let routed = [reads("w1"), reads("w2"), routes(&["w1"])].into_iter();
        let mut history = history_of(routed.chain(events));
        history.record(history.end_ms(), routes(&[]));
        check(&history)
    }

    fn unloaded(collection: &str) -> Event {
        let collection = collection.into();
        Event::Unloaded { collection }
    }

    #[test]
    fn only_a_death_on_the_route_or_a_release_excuses_a_gap() {
        assert!(gap_after([routes(&["w2"])]).is_err());
        assert!(gap_after([ends("w2"), down("w2")]).is_err());
        assert!(gap_after([unloaded("films")]).is_err());
        assert!(gap_after([ends("w1")]).is_ok());
        assert!(gap_after([down("w1")]).is_ok());
        assert!(gap_after([unloaded("books")]).is_ok());
        assert!(gap_after([checkpoint_set(7, 1)]).is_ok());
    }

    #[test]
    fn a_retired_channel_may_lose_its_route_only_to_successors_that_have_one() {
        let retired = |successors: &[u32], meanwhile| {
            let retiring = Event::Retiring { channel: channel() };
            let mut history = history_of([reads("w1"), routes(&["w1"]), retiring, meanwhile]);
            let (servers, successors) = (vec![Server::new("w2", None)], successors.into());
            let routed = Event::Routes {
                channel: Channel::new("books", 1),
                version: 0,
                servers,
            };
            for event in [
                Event::Retired {
                    channel: channel(),
                    successors,
                },
                routes(&[]),
                routed,
            ] {
                history.record(100, event);
            }
            check(&history)
        };
        assert!(retired(&[1], Event::FaultsEnded).is_ok());
        assert!(retired(&[1, 2], Event::FaultsEnded).is_err());
        assert!(retired(&[1, 2], down("w3")).is_ok());
    }

    #[test]
    fn a_channel_that_gets_its_route_as_it_begins_to_retire_has_not_waited_for_successors() {
        let retired = |before: &[&str]| {
            let mut history = history_of([reads("w1"), reads("w2")]);
            history.record(100, routes(before));
            history.record(200, Event::Retiring { channel: channel() });
            history.record(200, routes(&["w1"]));
            let retired = Event::Retired {
                channel: channel(),
                successors: vec![1, 2],
            };
            history.record(300, retired);
            history.record(300, routes(&[]));
            check(&history)
        };
        assert!(retired(&[]).is_ok());
        assert!(retired(&["w2"]).is_err());
    }

    #[test]
    fn an_excuse_ends() {
        assert!(gap_after([down("w1"), Event::FaultsEnded]).is_err());
        assert!(gap_after([ends("w1"), down("w1"), Event::FaultsEnded]).is_err());
        assert!(gap_after([unloaded("books"), Event::FaultsEnded]).is_err());
        assert!(gap_after([ends("w1"), routes(&["w2"])]).is_err());
    }

    #[test]
    fn a_worker_that_leaves_excuses_a_gap_only_if_nobody_could_take_over() {
        let release = || releases("w1", Kind::Reader);
        assert!(gap_after([leaves("w1"), release(), down("w1")]).is_ok());
        assert!(gap_after([replaceable("w1"), leaves("w1"), release(), down("w1")]).is_err());
    }

    #[test]
    fn a_gap_that_was_seen_from_outside_needs_the_death_of_a_holder_of_that_channel() {
        let with_death = |node, proposed_ms| {
            let mut history = history_of([reads("w1"), reads("w2"), routes(&["w1"])]);
            history.record_between(100, 200, routes(&[]));
            history.record_between(proposed_ms, proposed_ms + 10, down(node));
            check(&history)
        };
        assert!(with_death("w2", 150).is_ok());
        assert!(with_death("w3", 150).is_err());
        assert!(with_death("w1", 50).is_err());
        assert!(with_death("w1", 300).is_err());
    }
}
