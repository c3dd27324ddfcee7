//! While one service is in trouble, the others fail over and balance as quickly as ever: a dead
//! node's channels get new owners, and a node that joins gets work.

use std::collections::BTreeSet;

use super::own_service::Services;
use super::verdict::{Check, Checked, violation};
use crate::chaos::history::{Entry, Event, History, Item, Process};
use crate::model::Kind;

pub(crate) const CHECK: Check = Check {
    name: "trouble-contained",
    needs: "join or death while another service was in trouble",
    run: check,
};

/// For a few rounds of planning and loading. It is well below a lease, which trouble can make its
/// own service wait for.
pub(crate) const LIMIT_MS: u64 = 3_000;

fn check(history: &History) -> Checked {
    let (services, entries) = (Services::of(history), history.entries());
    let (mut trouble, mut cases) = (None, 0);
    for (index, entry) in entries.iter().enumerate() {
        let (process, joins) = match &entry.event {
            Event::Trouble { service, until_ms } => {
                trouble = Some((service, *until_ms));
                continue;
            }
            Event::Up { node, run } => (Process::new(node, *run), true),
            Event::Down { node, run, .. } => (Process::new(node, *run), false),
            _ => continue,
        };
        let deadline = entry.at_ms + LIMIT_MS;
        let Some((troubled, _)) = trouble.filter(|&(service, until_ms)| {
            deadline <= until_ms && **service != *services.of_worker(&process)
        }) else {
            continue;
        };
        // A node may get work before its join is seen.
        let first = match entry.since_ms.filter(|_| joins) {
            Some(since_ms) => entries.partition_point(|e| e.at_ms < since_ms),
            None => index,
        };
        let soon = entries[first..].iter().take_while(|e| e.at_ms <= deadline);
        let acquired = Vec::from_iter(soon.filter_map(|entry| match &entry.event {
            Event::Acquired { process, item, .. } => Some((process, item)),
            _ => None,
        }));
        let late = if joins {
            let idle = !acquired.iter().any(|&(by, _)| *by == process);
            idle.then(|| format!("{process} had no work {LIMIT_MS} ms after it joined"))
        } else {
            let mut lost = owned_by(&process, &entries[..index]).into_iter();
            let orphan = lost.find(|lost| !acquired.iter().any(|(_, item)| item == lost));
            orphan.map(|item| format!("{item} had no node {LIMIT_MS} ms after {process} died"))
        };
        if let Some(late) = late {
            return violation(deadline, format!("{late}, while {troubled} was in trouble"));
        }
        cases += 1;
    }
    Ok(cases)
}

/// The channels that `owner` was the last to acquire, and has not released.
fn owned_by<'a>(owner: &Process, entries: &'a [Entry]) -> BTreeSet<&'a Item> {
    let mut owned = BTreeSet::new();
    for entry in entries {
        match &entry.event {
            Event::Acquired { process, item, .. }
                if process == owner && item.kind == Kind::Owner =>
            {
                owned.insert(item)
            }
            Event::Acquired { item, .. } => owned.remove(item),
            Event::Released { process, item } if process == owner => owned.remove(item),
            _ => false,
        };
    }
    owned
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;

    /// `w1` owns the channel. Then trouble begins in `service`, and `event` and `response` follow.
    fn during_trouble(service: &str, event: Event, delay_ms: u64, response: Event) -> Checked {
        let (service, until_ms) = (service.into(), 60_000);
        let mut history = history_of([owns("w1", 1), Event::Trouble { service, until_ms }]);
        history.record(100, event);
        history.record(100 + delay_ms, response);
        check(&history)
    }

    #[test]
    fn a_late_failover_or_an_idle_new_node_fails_unless_its_own_service_is_in_trouble() {
        let (node, run) = ("w2".into(), 1);
        for event in [down("w1"), Event::Up { node, run }] {
            let outcome =
                |service, delay| during_trouble(service, event.clone(), delay, owns("w2", 2));
            assert_eq!(outcome("search", LIMIT_MS), Ok(1));
            assert!(outcome("search", LIMIT_MS + 1).is_err());
            assert_eq!(outcome("default", LIMIT_MS + 1), Ok(0));
        }
    }
}
