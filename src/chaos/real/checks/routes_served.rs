//! Whenever the routes were read, each node that they named held what they sent to it.

use std::collections::{BTreeMap, BTreeSet};

use super::{Record, Violation, unknown, violation};
use crate::chaos::history::{Channel, Event, Item, Process, Text};
use crate::chaos::real::workload::operator::COLLECTION;

/// When each node held each item. The cluster hears of a worker's end only later, so what it held
/// then counts until a later run of its node is given something.
type Tenures = BTreeMap<(Text, Item), Vec<(u64, u64)>>;

pub(super) fn check(record: &Record) -> Result<(), Violation> {
    let tenures = tenures(record);
    if tenures.is_empty() {
        return unknown(
            record,
            "no worker printed an event; make yours print them as `worker --json` does",
        );
    }
    for sighting in &record.routes {
        let Some(asked_ms) = sighting.asked_ms else {
            continue;
        };
        for (number, servers) in (0..).zip(&sighting.channels) {
            let channel = Channel {
                collection: COLLECTION.into(),
                number,
            };
            for server in servers {
                let key = (server.node.clone(), server.item(&channel));
                let mut held = tenures.get(&key).into_iter().flatten();
                if !held.any(|&(from_ms, to_ms)| from_ms <= sighting.seen_ms && to_ms >= asked_ms) {
                    let (node, item) = key;
                    return violation(
                        sighting.seen_ms,
                        format!("a route names {node} for {item}, which it lacks"),
                    );
                }
            }
        }
    }
    Ok(())
}

fn tenures(record: &Record) -> Tenures {
    let (mut tenures, mut leaving) = (Tenures::new(), BTreeSet::new());
    let mut open = BTreeMap::<_, Vec<u64>>::new();
    let mut first_given = BTreeMap::<&Process, u64>::new();
    for entry in record.events.entries() {
        match &entry.event {
            Event::Leaving { process } => drop(leaving.insert(process)),
            Event::Acquired { process, item, .. } => {
                first_given.entry(process).or_insert(entry.at_ms);
                open.entry((process, item)).or_default().push(entry.at_ms)
            }
            Event::Released { process, item } | Event::Lost { process, item }
                if !leaving.contains(process) =>
            {
                let ended = open.get_mut(&(process, item)).and_then(Vec::pop);
                let spans = tenures
                    .entry((process.node.clone(), item.clone()))
                    .or_default();
                spans.extend(ended.map(|from_ms| (from_ms, entry.at_ms)));
            }
            _ => {}
        }
    }
    for ((process, item), starts) in open {
        let spans = tenures
            .entry((process.node.clone(), item.clone()))
            .or_default();
        let successor = first_given
            .iter()
            .find(|(later, _)| later.node == process.node && later.run > process.run);
        let to_ms = successor.map_or(u64::MAX, |(_, &at_ms)| at_ms);
        spans.extend(starts.into_iter().map(|from_ms| (from_ms, to_ms)));
    }
    tenures
}

#[cfg(test)]
mod tests {
    use super::super::story::*;
    use super::*;
    use crate::model::Kind;

    /// `w1` takes the reader up at 100 ms, and `then` happens at 200 ms.
    fn read_at(asked_ms: u64, then: Event) -> Result<(), Violation> {
        let mut record = Record {
            routes: vec![sighting(asked_ms, &["w1"])],
            ..Record::default()
        };
        record
            .events
            .record(100, acquired(1, Kind::Reader, 0, None));
        record.events.record(200, then);
        check(&record)
    }

    #[test]
    fn a_route_before_the_load_or_after_the_release_fails() {
        assert!(read_at(50, released_reader(0)).is_err());
        assert!(read_at(95, released_reader(0)).is_ok());
        assert!(read_at(199, released_reader(0)).is_ok());
        assert!(read_at(201, released_reader(0)).is_err());
    }

    #[test]
    fn what_a_killed_worker_held_is_no_excuse_once_its_node_is_back() {
        assert!(
            read_at(
                300,
                Event::Ended {
                    process: process(1)
                }
            )
            .is_ok()
        );
        assert!(read_at(300, acquired(2, Kind::Reader, 0, None)).is_ok());
        assert!(read_at(300, acquired(2, Kind::Reader, 1, None)).is_err());
    }
}
