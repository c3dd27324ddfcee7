//! No term has two leaders.

use std::collections::BTreeMap;

use super::verdict::{Check, Checked, violation};
use crate::chaos::history::{Event, History};

pub(crate) const CHECK: Check = Check {
    name: "one-leader",
    needs: "election",
    run: check,
};

fn check(history: &History) -> Checked {
    let mut leaders = BTreeMap::new();
    for entry in history.entries() {
        if let Event::Elected { member, term } = &entry.event
            && let Some(other) = leaders.insert(term, member)
            && other != member
        {
            let message = format!("{member} and {other} both led in term {term}");
            return violation(entry.at_ms, message);
        }
    }
    Ok(leaders.len())
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;

    #[test]
    fn two_leaders_of_one_term_fail() {
        assert!(check(&history_of([elected("m1", 1), elected("m2", 1)])).is_err());
        assert_eq!(
            check(&history_of([elected("m1", 1), elected("m2", 2)])),
            Ok(2)
        );
    }
}
