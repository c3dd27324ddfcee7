//! Once faults and commands end, the cluster settles. A run that never found out has not passed.

use super::{Check, Checked, violation};
use crate::chaos::history::{Event, History};

pub(super) const CHECK: Check = Check {
    name: "settles",
    needs: "settling after the faults had ended",
    run: check,
};

fn check(history: &History) -> Checked {
    let (mut calm, mut settled) = (false, false);
    for entry in history.entries() {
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
    Ok(settled.into())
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
        assert_eq!(check(&story([Event::Calm, Event::Settled])), Ok(1));
        assert_eq!(check(&story([Event::Settled, Event::Calm])), Ok(0));
        assert!(check(&story([Event::Calm, stuck])).is_err());
    }
}
