//! A channel loses its last complete route only when the cluster gives up a worker.

use std::collections::BTreeMap;

use super::{Record, Violation, unknown, violation};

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
                if !deaths.any(|death| death.proposed_ms <= to_ms && death.seen_ms >= from_ms) {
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
}
