//! A credential that is limited to one service changes nothing of another.

use super::verdict::{Check, Checked, violation};
use crate::chaos::history::{Event, History};

const CHECK: Check = Check {
    name: "limited-credentials",
    needs: "command under a limited credential",
    run: check,
};

/// The check, if the run used a limited credential.
pub(crate) fn for_history(history: &History) -> Option<Check> {
    (check(history) != Ok(0)).then_some(CHECK)
}

fn check(history: &History) -> Checked {
    let mut refused = 0;
    for entry in history.entries() {
        match &entry.event {
            Event::LimitedCommand { applied: false, .. } => refused += 1,
            Event::LimitedCommand { command, .. } => {
                let message = format!("another service's credential was allowed {command}");
                return violation(entry.at_ms, message);
            }
            _ => {}
        }
    }
    Ok(refused)
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;

    #[test]
    fn a_command_that_was_applied_fails() {
        let sent = |applied| {
            let command = "DropCollection".into();
            history_of([Event::LimitedCommand { command, applied }])
        };
        assert_eq!(check(&sent(false)), Ok(1));
        assert!(check(&sent(true)).is_err() && for_history(&sent(true)).is_some());
    }
}
