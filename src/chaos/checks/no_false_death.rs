//! No healthy node is declared dead. Its worker must have ended or be leaving, or recent faults
//! must have cut off that same node for a good part of a lease. Problems with the leader, other
//! nodes or large requests do not justify a death.

use std::collections::BTreeSet;

use super::allowances::Allowances;
use super::span::Span;
use super::verdict::{Check, Checked, violation};
use crate::chaos::history::{DownCause, Event, History, Process};

/// A node must survive an outage shorter than its lease divided by this, even if it has to find
/// another member.
const HARMLESS_PART_OF_LEASE: u64 = 4;

pub(super) const CHECK: Check = Check {
    name: "no-false-death",
    needs: "node register",
    run: check,
};

fn check(history: &History) -> Checked {
    let allowances = Allowances::of(history);
    let (mut gone, mut registered) = (BTreeSet::new(), 0);
    for entry in history.entries() {
        match &entry.event {
            Event::Up { .. } => registered += 1,
            Event::Leaving { process } | Event::Ended { process } => _ = gone.insert(process),
            Event::Down {
                node,
                run,
                cause: DownCause::Died,
            } => {
                let process = Process::new(node, *run);
                if !gone.contains(&process)
                    && let Err(why) = was_cut_off(&allowances, &process, Span::of(entry))
                {
                    let message = format!("{process} was declared dead while it ran, {why}");
                    return violation(entry.at_ms, message);
                }
            }
            _ => {}
        }
    }
    Ok(registered)
}

fn was_cut_off(allowances: &Allowances, process: &Process, death: Span) -> Result<(), String> {
    let (node, all) = (&process.node, allowances.impairments.iter());
    let earlier = all.filter(|fault| fault.cuts_off(node) && fault.span.from_ms <= death.to_ms);
    let (mut from_ms, mut cut_off_ms, mut last) = (death.from_ms, 0, None);
    for fault in earlier {
        last = Some(fault);
        if allowances.declared_dead_by(node, fault.span.to_ms) >= death.from_ms {
            from_ms = from_ms.min(fault.span.from_ms);
            cut_off_ms += fault.span.length_ms();
        }
    }
    let lease_ms = allowances.shortest_lease_ms(Span::new(from_ms, death.to_ms));
    match last {
        _ if cut_off_ms * HARMLESS_PART_OF_LEASE >= lease_ms => Ok(()),
        None => Err("and no fault had affected it".to_owned()),
        Some(last) => Err(format!(
            "and the last fault to affect it was {}, from {} to {} ms",
            last.fault, last.span.from_ms, last.span.to_ms
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;
    use crate::chaos::history::Scope;

    fn dies_at(at_ms: u64, after: Event) -> Checked {
        let mut history = history_of([after]);
        history.record(at_ms, down("w1"));
        check(&history)
    }

    #[test]
    fn only_the_workers_own_end_excuses_its_death() {
        assert!(dies_at(6000, ends("w1")).is_ok());
        assert!(dies_at(6000, ends("w2")).is_err());
        let process = Process::new("w1", 0);
        assert!(dies_at(6000, Event::Ended { process }).is_err());
    }

    #[test]
    fn only_a_fault_on_that_node_excuses_it() {
        assert!(dies_at(6000, impaired(node("w1"), 5000)).is_ok());
        assert!(dies_at(6000, impaired(Scope::All, 5000)).is_ok());
        assert!(dies_at(6000, impaired(node("w2"), 5000)).is_err());
        assert!(dies_at(6000, impaired(Scope::Leader, 5000)).is_err());
    }

    #[test]
    fn a_fault_that_was_brief_or_is_long_over_excuses_nothing() {
        assert!(dies_at(6000, impaired(node("w1"), 100)).is_err());
        assert!(dies_at(20_000, impaired(node("w1"), 5000)).is_err());
    }

    #[test]
    fn a_longer_lease_protects_a_node_only_once_the_shorter_one_is_over() {
        let length = |lease_ms| Event::LeaseLength {
            lease_ms,
            longest_ms: lease_ms,
        };
        let cut_off_at = |at_ms| {
            let mut history = history_of([length(1000)]);
            history.record(20_000, length(10_000));
            history.record(at_ms, impaired(node("w1"), at_ms + 1500));
            history.record(at_ms + 1000, down("w1"));
            check(&history)
        };
        assert!(cut_off_at(20_020).is_ok());
        assert!(cut_off_at(21_000).is_err());
    }
}
