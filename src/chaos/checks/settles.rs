//! Once faults and commands end, the cluster settles. A run that never saw it settle fails.

use super::verdict::{Check, Checked, violation};
use crate::chaos::history::{Event, History};

pub(super) const CHECK: Check = Check {
    name: "settles",
    needs: "settling after the faults had ended",
    run: check,
};

fn check(history: &History) -> Checked {
    let (mut faults_ended, mut settled) = (false, false);
    for entry in history.entries() {
        match &entry.event {
            Event::FaultsEnded => faults_ended = true,
            Event::Settled => settled = faults_ended,
            Event::Unsettled { blockers } => {
                return violation(
                    entry.at_ms,
                    format!("still unsettled: {}", blockers.join("; ")),
                );
            }
            _ => {}
        }
    }
    Ok(settled.into())
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;

    #[test]
    fn only_settling_after_the_faults_passes() {
        let stuck = Event::Unsettled {
            blockers: vec!["w1 is draining".into()],
        };
        assert_eq!(
            check(&history_of([Event::FaultsEnded, Event::Settled])),
            Ok(1)
        );
        assert_eq!(
            check(&history_of([Event::Settled, Event::FaultsEnded])),
            Ok(0)
        );
        assert!(check(&history_of([Event::FaultsEnded, stuck])).is_err());
    }
}
