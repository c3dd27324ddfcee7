//! In a settled cluster a channel has as many warm standbys as it wants and the nodes allow: each on its own node of the
//! collection's service, and outside its owner's zone if there is another.

use std::collections::BTreeSet;

use super::verdict::{Check, Checked, violation};
use crate::chaos::history::{Event, History};

pub(super) const CHECK: Check = Check {
    name: "standbys-placed",
    needs: "settled channel with a standby",
    run: check,
};

fn check(history: &History) -> Checked {
    let mut cases = 0;
    for entry in history.entries() {
        let Event::Standbys {
            channel,
            wanted,
            owner,
            standbys,
            nodes,
        } = &entry.event
        else {
            continue;
        };
        let owners_zone = nodes
            .iter()
            .find(|(node, _)| node == owner)
            .map(|(_, zone)| zone);
        let has_other_zone = nodes.iter().any(|(_, zone)| Some(zone) != owners_zone);
        let suitable = nodes
            .iter()
            .filter(|(node, zone)| node != owner && !(has_other_zone && Some(zone) == owners_zone));
        let mut free = BTreeSet::from_iter(suitable.map(|(node, _)| node));
        let expected = free.len().min(*wanted);
        if let Some(node) = standbys.iter().find(|node| !free.remove(node)) {
            let message = format!("{channel}, which {owner} owns, may have no standby on {node}");
            return violation(entry.at_ms, message);
        }
        if standbys.len() != expected {
            let message =
                format!("{channel} has the standbys {standbys:?}, and should have {expected}");
            return violation(entry.at_ms, message);
        }
        cases += usize::from(expected > 0);
    }
    Ok(cases)
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;

    /// A node's first letter is its zone, and `a1` is the owner.
    fn checked(wanted: usize, standbys: &[&str], nodes: &[&str]) -> Checked {
        check(&history_of([Event::Standbys {
            channel: channel(),
            wanted,
            owner: "a1".into(),
            standbys: standbys.iter().map(|&node| node.into()).collect(),
            nodes: nodes
                .iter()
                .map(|&node| (node.into(), Some(node[..1].into())))
                .collect(),
        }]))
    }

    #[test]
    fn a_standby_that_is_missing_surplus_or_on_a_wrong_node_fails() {
        let nodes = ["a1", "a2", "b1", "b2"];
        assert_eq!(checked(1, &["b1"], &nodes), Ok(1));
        assert_eq!(checked(3, &["b1", "b2"], &nodes), Ok(1));
        assert_eq!(checked(1, &["a2"], &nodes[..2]), Ok(1));
        for standbys in [&[][..], &["a1"], &["a2"], &["c1"], &["b1", "b2"]] {
            assert!(checked(1, standbys, &nodes).is_err(), "{standbys:?}");
        }
    }
}
