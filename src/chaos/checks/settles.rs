//! Once faults and commands end, the cluster settles. A run that never found out has not passed.

use super::{Violation, violation};
use crate::chaos::history::{Event, History};

pub(super) fn check(history: &History) -> Result<(), Violation> {
    let entries = history.entries();
    let (mut calm, mut settled) = (false, false);
    for entry in entries {
        match &entry.event {
            Event::Calm => calm = true,
            Event::Settled => settled = calm,
            Event::Unsettled { blockers } => {
                return violation(
                    entry.at_ms,
                    format!("still unsettled: {}", blockers.join("; ")),
                );
            }
            _ => {}
        }
    }
    if settled {
        return Ok(());
    }
    let end_ms = entries.last().map_or(0, |entry| entry.at_ms);
    violation(end_ms, "the run ended without settling in calm".to_owned())
}

#[cfg(test)]
mod tests {
    use super::super::story::*;
    use super::*;

    #[test]
    fn only_settling_in_calm_passes() {
        let stuck = Event::Unsettled {
            blockers: vec!["w1 is draining".into()],
        };
        assert!(check(&story([Event::Calm, Event::Settled])).is_ok());
        assert!(check(&story([Event::Settled, Event::Calm])).is_err());
        assert!(check(&story([Event::Calm, stuck])).is_err());
    }
}
