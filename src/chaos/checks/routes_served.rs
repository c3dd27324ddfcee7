//! A node holds what the routes send to it: it has loaded a thing before they name it, and lets go
//! only after they have stopped.

use std::collections::{BTreeMap, BTreeSet};

use super::held::Held;
use super::{Violation, violation};
use crate::chaos::history::{Channel, Event, History, Item, Server, Text};
use crate::model::Kind;

pub(super) fn check(history: &History) -> Result<(), Violation> {
    let mut held = Held::default();
    let mut routes = BTreeMap::<&Channel, &[Server]>::new();
    let mut leaving = BTreeSet::new();
    // What went with a process. The cluster may hear of a load only after the loader's end.
    let mut gone = BTreeSet::<(Text, Item)>::new();
    for entry in history.entries() {
        if let Event::Leaving { process } | Event::Ended { process } = &entry.event {
            leaving.insert(process);
            let items = held
                .on(&process.node)
                .filter(|(other, _)| *other == process);
            let items = items.flat_map(|(_, items)| items.keys());
            gone.extend(items.map(|item| (process.node.clone(), item.clone())));
        }
        held.follow(&entry.event);
        match &entry.event {
            Event::Routes { channel, servers } => {
                let before = routes.insert(channel, servers).unwrap_or_default();
                for server in servers.iter().filter(|server| !before.contains(server)) {
                    let (node, item) = (&server.node, server.item(channel));
                    if !held.has(node, &item) && !gone.contains(&(node.clone(), item.clone())) {
                        let message = format!("a route names {node} for {item}, which it lacks");
                        return violation(entry.at_ms, message);
                    }
                }
            }
            Event::Acquired { process, item, .. } if leaving.contains(process) => {
                gone.insert((process.node.clone(), item.clone()));
            }
            Event::Released { process, item } if item.kind != Kind::Owner => {
                let server = Server {
                    node: process.node.clone(),
                    segment: item.segment.clone(),
                };
                let routed = routes
                    .get(&item.channel)
                    .is_some_and(|servers| servers.contains(&server));
                if routed && !leaving.contains(process) && !held.has(&process.node, item) {
                    let message = format!("{process} released {item} while a route named it");
                    return violation(entry.at_ms, message);
                }
            }
            _ => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::story::*;
    use super::*;

    #[test]
    fn a_route_to_a_node_that_has_not_loaded_fails() {
        assert!(check(&story([routes(&["w1"]), reads("w1")])).is_err());
        assert!(check(&story([reads("w1"), ends("w1"), routes(&["w1"])])).is_ok());
    }

    #[test]
    fn a_release_before_the_switch_fails() {
        let end = |first, second| story([reads("w1"), routes(&["w1"]), reads("w2"), first, second]);
        assert!(check(&end(releases("w1", Kind::Reader), routes(&["w2"]))).is_err());
        assert!(check(&end(routes(&["w2"]), releases("w1", Kind::Reader))).is_ok());
    }
}
