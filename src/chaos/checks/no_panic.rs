//! The code under test never panics.

use super::verdict::{Check, Checked, violation};
use crate::chaos::history::{Event, History};

pub(crate) const CHECK: Check = Check {
    name: "no-panic",
    needs: "event",
    run: check,
};

fn check(history: &History) -> Checked {
    for entry in history.entries() {
        if let Event::Panicked { message } = &entry.event {
            return violation(entry.at_ms, message.clone());
        }
    }
    Ok(history.entries().len())
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;

    #[test]
    fn a_panic_fails() {
        let message = "attempt to subtract with overflow".to_owned();
        assert!(check(&history_of([reads("w1"), Event::Panicked { message }])).is_err());
        assert_eq!(check(&history_of([reads("w1")])), Ok(1));
    }
}
