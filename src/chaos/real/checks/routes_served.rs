//! Whenever the routes were read, each node that they named held what they sent to it.

use std::collections::{BTreeMap, BTreeSet};

use super::{Record, Violation, unknown, violation};
use crate::chaos::history::{Channel, Event, Item, Text};
use crate::chaos::real::workload::operator::COLLECTION;

/// When each node held each item. What a worker held when it was stopped has no end here, since
/// the cluster hears of that only later.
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
    for entry in record.events.entries() {
        match &entry.event {
            Event::Leaving { process } => drop(leaving.insert(process)),
            Event::Acquired { process, item, .. } => {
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
        spans.extend(starts.into_iter().map(|from_ms| (from_ms, u64::MAX)));
    }
    tenures
}

#[cfg(test)]
mod tests {
    use super::super::story::*;
    use super::*;
    use crate::chaos::history::Process;
    use crate::model::Kind;

    #[test]
    fn a_route_before_the_load_or_after_the_release_fails() {
        let read_at = |asked_ms| {
            let mut record = Record {
                routes: vec![sighting(asked_ms, &["w1"])],
                ..Record::default()
            };
            let channel = Channel {
                collection: COLLECTION.into(),
                number: 0,
            };
            let item = || Item {
                kind: Kind::Reader,
                channel: channel.clone(),
                segment: None,
            };
            let process = || Process {
                node: "w1".into(),
                run: 1,
            };
            let acquired = Event::Acquired {
                process: process(),
                item: item(),
                token: None,
                checkpoint: None,
            };
            record.events.record(100, acquired);
            record.events.record(
                200,
                Event::Released {
                    process: process(),
                    item: item(),
                },
            );
            check(&record)
        };
        assert!(read_at(50).is_err());
        assert!(read_at(95).is_ok());
        assert!(read_at(199).is_ok());
        assert!(read_at(201).is_err());
    }
}
