//! Under a steady load, balancing ends.

use super::verdict::{Check, Checked, violation};
use crate::chaos::history::{Event, History};

pub(crate) const CHECK: Check = Check {
    name: "load-settles",
    needs: "time under a steady load",
    run: check,
};

fn check(history: &History) -> Checked {
    let (mut last_move, mut cases) = (None, 0);
    for entry in history.entries() {
        match &entry.event {
            Event::Acquired { process, item, .. } => last_move = Some((entry.at_ms, process, item)),
            Event::LoadWasSteady { quiet_ms } => {
                if let Some((at_ms, process, item)) =
                    last_move.filter(|(at_ms, ..)| at_ms + quiet_ms > entry.at_ms)
                {
                    return violation(
                        at_ms,
                        format!("{process} acquired {item}, long after the load became steady"),
                    );
                }
                cases += 1;
            }
            _ => {}
        }
    }
    Ok(cases)
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;

    #[test]
    fn a_move_in_the_time_that_should_be_quiet_fails() {
        let checked = |quiet_ms| {
            check(&history_of([
                reads("w1"),
                Event::LoadWasSteady { quiet_ms },
            ]))
        };
        assert_eq!(checked(10), Ok(1));
        assert!(checked(11).is_err());
    }
}
