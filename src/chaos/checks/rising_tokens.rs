//! Each owner of a channel has a higher token than the last, and no token is given twice.

use std::collections::{BTreeMap, BTreeSet};

use super::verdict::{Check, Checked, violation};
use crate::chaos::history::{Event, History};

pub(super) const CHECK: Check = Check {
    name: "rising-tokens",
    needs: "channel get a second token",
    run: check,
};

fn check(history: &History) -> Checked {
    let mut last = BTreeMap::new();
    let mut used = BTreeSet::new();
    for entry in history.entries() {
        let Event::Acquired {
            process,
            item,
            token: Some(token),
            ..
        } = &entry.event
        else {
            continue;
        };
        let taken = || format!("{process} took {} under token {token}", item.channel);
        if !used.insert(token) {
            return violation(entry.at_ms, format!("{}, which was used before", taken()));
        }
        if let Some(earlier) = last.insert(item, token).filter(|&earlier| earlier > token) {
            return violation(entry.at_ms, format!("{}, after token {earlier}", taken()));
        }
    }
    Ok(used.len() - last.len())
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;

    #[test]
    fn a_token_that_falls_or_repeats_fails() {
        assert!(check(&history_of([owns("w1", 2), owns("w2", 1)])).is_err());
        assert!(check(&history_of([owns("w1", 2), owns("w1", 2)])).is_err());
        assert!(check(&history_of([owns("w1", 2), owns("w1", 3)])).is_ok());
    }
}
