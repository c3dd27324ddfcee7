//! No process exits by itself, and members recover from every fault.

use super::verdict::{Check, Checked, violation};
use crate::chaos::history::{Event, History};

pub(crate) const CHECK: Check = Check {
    name: "stays-up",
    needs: "member lead",
    run: check,
};

fn check(history: &History) -> Checked {
    let mut elections = 0;
    for entry in history.entries() {
        match &entry.event {
            Event::Failed { message } => return violation(entry.at_ms, message.clone()),
            Event::Elected { .. } => elections += 1,
            _ => {}
        }
    }
    Ok(elections)
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;

    #[test]
    fn any_failure_of_a_process_fails() {
        let elected = || elected("m1", 1);
        let message = "m1 ended by itself".into();
        assert_eq!(check(&history_of([elected()])), Ok(1));
        assert!(check(&history_of([elected(), Event::Failed { message }])).is_err());
    }
}
