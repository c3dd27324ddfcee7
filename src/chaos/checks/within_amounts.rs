//! The planner takes no node past an amount, counting an item that moves on both its nodes. Only an
//! owner that has no node may go where there is no room.

use super::verdict::{Check, Checked, violation};
use crate::chaos::history::{Event, History};

pub(crate) const CHECK: Check = Check {
    name: "within-amounts",
    needs: "load on a node with an amount",
    run: check,
};

fn check(history: &History) -> Checked {
    let mut cases = 0;
    for entry in history.entries() {
        if let Event::Filled {
            node,
            held,
            amount,
            forced,
        } = &entry.event
        {
            if held > amount && !forced {
                return violation(
                    entry.at_ms,
                    format!("{node} was filled to {held}, and its amount is {amount}"),
                );
            }
            cases += 1;
        }
    }
    Ok(cases)
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;

    #[test]
    fn only_an_owner_with_no_node_may_overfill_one() {
        let checked = |held, forced| {
            let (node, amount) = ("w1".into(), 8.0);
            check(&history_of([Event::Filled {
                node,
                held,
                amount,
                forced,
            }]))
        };
        assert_eq!(checked(8.0, false), Ok(1));
        assert_eq!(checked(8.5, true), Ok(1));
        assert!(checked(8.5, false).is_err());
    }
}
