//! A channel that had a complete route keeps one, but for a death or an order to release.

use std::collections::{BTreeMap, BTreeSet};

use super::{Violation, violation};
use crate::chaos::history::{Channel, Event, History, Process, Text};

#[derive(Default)]
struct Routed<'a> {
    nodes: BTreeSet<&'a Text>,
    /// Those of `nodes` that have died.
    dead: BTreeSet<&'a Text>,
}

pub(super) fn check(history: &History) -> Result<(), Violation> {
    let mut channels = BTreeMap::<&Channel, Routed>::new();
    // A process's last reports can put it into a route after it has let go.
    let mut gone = BTreeMap::<&Text, u64>::new();
    for entry in history.entries() {
        match &entry.event {
            Event::Leaving { process } | Event::Ended { process } => {
                gone.insert(&process.node, process.run);
            }
            Event::Acquired { process, .. } => {
                gone.retain(|node, run| **node != process.node || *run == process.run);
            }
            _ => {}
        }
        match &entry.event {
            Event::Down { node }
            | Event::Leaving {
                process: Process { node, .. },
            }
            | Event::Ended {
                process: Process { node, .. },
            } => {
                for routed in channels
                    .values_mut()
                    .filter(|routed| routed.nodes.contains(node))
                {
                    routed.dead.insert(node);
                }
            }
            Event::Unloaded { collection } => {
                channels.retain(|channel, _| channel.collection != *collection);
            }
            Event::Routes { channel, servers } => {
                let routed = channels.entry(channel).or_default();
                if servers.is_empty() && !routed.nodes.is_empty() && routed.dead.is_empty() {
                    let nodes = &routed.nodes;
                    let message = format!("{channel} lost its last route, though {nodes:?} lived");
                    return violation(entry.at_ms, message);
                }
                routed.nodes = servers.iter().map(|server| &server.node).collect();
                routed.dead.extend(gone.keys());
                routed.dead.retain(|node| routed.nodes.contains(node));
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
    fn only_a_death_on_the_route_or_a_release_excuses_a_gap() {
        let gap_after = |event| check(&story([routes(&["w1"]), event, routes(&[])]));
        assert!(gap_after(routes(&["w2"])).is_err());
        assert!(gap_after(ends("w2")).is_err());
        assert!(gap_after(ends("w1")).is_ok());
        assert!(
            gap_after(Event::Unloaded {
                collection: "books".into()
            })
            .is_ok()
        );
    }

    #[test]
    fn a_late_route_to_a_process_that_has_ended_may_go_but_not_its_successors() {
        assert!(check(&story([ends("w1"), routes(&["w1"]), routes(&[])])).is_ok());
        let mut again = reads("w1");
        if let Event::Acquired { process, .. } = &mut again {
            process.run += 1;
        }
        assert!(check(&story([ends("w1"), again, routes(&["w1"]), routes(&[])])).is_err());
    }

    #[test]
    fn a_death_that_was_made_good_excuses_nothing() {
        let history = story([
            routes(&["w1", "w2"]),
            ends("w1"),
            routes(&["w2"]),
            routes(&[]),
        ]);
        assert!(check(&history).is_err());
    }
}
