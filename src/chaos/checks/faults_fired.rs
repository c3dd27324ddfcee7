//! Every kind of fault that the run asked for took effect, so that passing means something.

use std::collections::BTreeSet;

use super::verdict::{Check, Checked, violation};
use crate::chaos::history::{Event, History};

pub(crate) const CHECK: Check = Check {
    name: "faults-fired",
    needs: "fault asked for",
    run: check,
};

fn check(history: &History) -> Checked {
    let (mut asked, mut fired) = (BTreeSet::new(), BTreeSet::new());

    for entry in history.entries() {
        match &entry.event {
            Event::FaultAsked { fault } => _ = asked.insert(&**fault),
            Event::Fault { fault, .. } => _ = fired.insert(&**fault),
            _ => {}
        }
    }
    let missing: Vec<_> = asked.difference(&fired).copied().collect();
    if missing.is_empty() {
        return Ok(asked.len());
    }
    let message = format!("never fired: {}; run for longer", missing.join(", "));
    violation(history.end_ms(), message)
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;

    #[test]
    fn a_fault_that_never_fired_fails() {
        let asked = |fault: &str| Event::FaultAsked {
            fault: fault.into(),
        };
        let fired = |fault: &str| Event::Fault {
            fault: fault.into(),
            target: "w1".into(),
        };
        assert!(check(&history_of([asked("kill"), asked("freeze"), fired("kill")])).is_err());
        assert!(check(&history_of([asked("kill"), fired("kill")])).is_ok());
    }
}
