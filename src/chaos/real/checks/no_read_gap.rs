//! A channel loses its last complete route only when the cluster gives up a worker, or when one that
//! is stopping lets go of it.

use std::collections::BTreeMap;

use super::{Record, Violation, unknown, violation};
use crate::chaos::history::Event;
use crate::model::Kind;

pub(super) fn check(record: &Record) -> Result<(), Violation> {
    let mut sightings: Vec<_> = record.routes.iter().collect();
    sightings.sort_by_key(|sighting| sighting.version);
    if !sightings
        .iter()
        .flat_map(|sighting| &sighting.channels)
        .any(|servers| !servers.is_empty())
    {
        return unknown(record, "no complete route was ever seen");
    }
    // For each channel that has a route, the latest time at which it surely had not lost it.
    let (mut routed, mut surely_ms) = (BTreeMap::new(), 0);
    for sighting in sightings {
        surely_ms = surely_ms.max(sighting.asked_ms.unwrap_or(0));
        for (channel, servers) in sighting.channels.iter().enumerate() {
            if !servers.is_empty() {
                routed.insert(channel, surely_ms);
            } else if let Some(from_ms) = routed.remove(&channel) {
                let (mut deaths, to_ms) = (record.deaths.iter(), sighting.seen_ms);
                let died =
                    deaths.any(|death| death.proposed_ms <= to_ms && death.seen_ms >= from_ms);
                if !died && !was_let_go(record, channel, from_ms, to_ms) {
                    return violation(
                        to_ms,
                        format!("channel {channel} lost its last route, and no worker had died"),
                    );
                }
            }
        }
    }
    Ok(())
}

/// Whether a worker that was stopping between the two times had released part of the channel. One
/// that nobody can relieve does so, and is given up only once it has released everything.
fn was_let_go(record: &Record, channel: usize, from_ms: u64, to_ms: u64) -> bool {
    let mut stopping = BTreeMap::new();
    for entry in record
        .events
        .entries()
        .iter()
        .take_while(|entry| entry.at_ms <= to_ms)
    {
        match &entry.event {
            Event::Leaving { process } => _ = stopping.insert(process, false),
            Event::Released { process, item }
                if item.kind != Kind::Owner && item.channel.number as usize == channel =>
            {
                stopping.entry(process).and_modify(|let_go| *let_go = true);
            }
            Event::Ended { process } if entry.at_ms < from_ms => _ = stopping.remove(process),
            _ => {}
        }
    }
    stopping.into_values().any(|let_go| let_go)
}

#[cfg(test)]
mod tests {
    use super::super::story::*;
    use super::*;
    use crate::chaos::real::record::Death;

    #[test]
    fn only_a_death_at_the_time_excuses_a_gap() {
        let with_death_at = |proposed_ms| {
            check(&Record {
                routes: vec![
                    sighting(0, &["w1"]),
                    sighting(100, &["w2"]),
                    sighting(200, &[]),
                ],
                deaths: vec![Death {
                    node: "w2".into(),
                    proposed_ms,
                    seen_ms: proposed_ms + 10,
                }],
                ..Record::default()
            })
        };
        assert!(with_death_at(150).is_ok());
        assert!(with_death_at(50).is_err());
        assert!(with_death_at(300).is_err());
    }

    #[test]
    fn a_release_excuses_a_gap_only_while_its_worker_is_stopping() {
        let after = |events: &[&Event]| {
            let mut record = Record {
                routes: vec![sighting(100, &["w1"]), sighting(200, &[])],
                ..Record::default()
            };
            events
                .iter()
                .for_each(|&event| record.events.record(50, event.clone()));
            check(&record)
        };
        let (stop, end) = (
            Event::Leaving {
                process: process(1),
            },
            Event::Ended {
                process: process(1),
            },
        );
        assert!(after(&[&stop, &released_reader(0)]).is_ok());
        assert!(after(&[&stop, &released_reader(1)]).is_err());
        assert!(after(&[&stop, &released_reader(0), &end]).is_err());
        assert!(after(&[&released_reader(0), &stop]).is_err());
    }
}
