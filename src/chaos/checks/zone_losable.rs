//! While a collection is promised to outlast the loss of a zone, each of its channels has a complete
//! route with no node in that zone.

use std::collections::BTreeMap;

use super::verdict::{Check, Checked, violation};
use crate::chaos::history::{Channel, Event, History, Server, Text};

pub(crate) const CHECK: Check = Check {
    name: "zone-losable",
    needs: "route of a collection that was spread over zones",
    run: check,
};

fn check(history: &History) -> Checked {
    let mut routes = BTreeMap::<&Channel, &[Server]>::new();
    let mut promises = BTreeMap::<&Text, &BTreeMap<Text, Vec<Text>>>::new();
    let mut checked = 0;
    for entry in history.entries() {
        let due = match &entry.event {
            Event::Routes {
                channel, servers, ..
            } => {
                routes.insert(channel, servers);
                vec![channel]
            }
            Event::Dropped { collection, .. } => {
                routes.retain(|channel, _| channel.collection != *collection);
                continue;
            }
            Event::Losable { collection, zones } => {
                promises.insert(collection, zones);
                let channels = routes.keys().copied();
                // A channel that has gone with an earlier collection of this name has no route.
                channels
                    .filter(|c| c.collection == *collection && !routes[c].is_empty())
                    .collect()
            }
            _ => continue,
        };
        for channel in due {
            for (zone, nodes) in promises
                .get(&channel.collection)
                .copied()
                .into_iter()
                .flatten()
            {
                // Each route begins with its reader.
                let mut each = routes[channel].chunk_by(|_, next| next.segment.is_some());
                if !each.any(|route| route.iter().all(|server| !nodes.contains(&server.node))) {
                    let message = format!("{channel} has no complete route outside zone {zone}");
                    return violation(entry.at_ms, message);
                }
                checked += 1;
            }
        }
    }
    Ok(checked)
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;

    /// The nodes of zone `a` are `a1` and `a2`, and so on.
    fn losable(zones: &[&str]) -> Event {
        let nodes = |zone: &&str| {
            (
                (*zone).into(),
                vec![format!("{zone}1").into(), format!("{zone}2").into()],
            )
        };
        Event::Losable {
            collection: "books".into(),
            zones: zones.iter().map(nodes).collect(),
        }
    }

    /// Each route is a reader and the node of one segment.
    fn routed(routes: &[[&str; 2]]) -> Event {
        let servers = |[reader, segment]: &[&str; 2]| {
            [Server::new(reader, None), Server::new(segment, Some("s"))]
        };
        Event::Routes {
            channel: channel(),
            version: 0,
            servers: routes.iter().flat_map(servers).collect(),
        }
    }

    #[test]
    fn every_promised_zone_needs_a_whole_route_outside_it_at_every_moment() {
        let (apart, both) = (routed(&[["a1", "a2"], ["b1", "b2"]]), losable(&["a", "b"]));
        let crossed = routed(&[["a1", "b2"], ["b1", "a2"]]);
        assert_eq!(check(&history_of([apart.clone(), both.clone()])), Ok(2));
        assert!(check(&history_of([crossed.clone(), both.clone()])).is_err());
        for (promise, then, passes) in [
            (both.clone(), crossed.clone(), false),
            (both, routed(&[["a1", "a2"]]), false),
            (losable(&["b"]), routed(&[["a1", "a2"]]), true),
            (losable(&["b"]), routed(&[]), false),
            (losable(&[]), crossed, true),
        ] {
            assert_eq!(
                check(&history_of([apart.clone(), promise, then])).is_ok(),
                passes
            );
        }
    }
}
