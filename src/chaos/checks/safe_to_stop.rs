//! A node that is reported safe to stop holds nothing, unless it has been declared dead.

use std::collections::BTreeSet;

use super::held::HeldItems;
use super::verdict::{Check, Checked, violation};
use crate::chaos::history::{Event, History, Item};
use crate::model::Kind;

pub(super) const CHECK: Check = Check {
    name: "safe-to-stop",
    needs: "node that had held something called safe to stop",
    run: check,
};

fn check(history: &History) -> Checked {
    let mut held = HeldItems::default();
    let mut down = BTreeSet::new();
    // Calling an idle node safe proves nothing.
    let (mut worked, mut emptied) = (BTreeSet::new(), 0);
    for entry in history.entries() {
        held.follow(&entry.event);
        match &entry.event {
            Event::Acquired { process, .. } => _ = worked.insert(&process.node),
            Event::Down { node, .. } => _ = down.insert(node),
            Event::Up { node, .. } => _ = down.remove(node),
            Event::SafeToStop { node } => {
                // No route leads to the copies of a node that is down, but it must own nothing.
                let counts = |item: &&Item| item.kind == Kind::Owner || !down.contains(node);
                if let Some(item) = held.on(node).filter(counts).min() {
                    let message = format!("{node} was called safe to stop while it held {item}");
                    return violation(entry.at_ms, message);
                }
                emptied += usize::from(worked.remove(node));
            }
            _ => {}
        }
    }
    Ok(emptied)
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;

    #[test]
    fn calling_a_busy_node_safe_fails() {
        let safe = || Event::SafeToStop { node: "w1".into() };
        let down = || down("w1");
        assert!(check(&history_of([reads("w1"), safe()])).is_err());
        assert!(
            check(&history_of([
                reads("w1"),
                releases("w1", Kind::Reader),
                safe()
            ]))
            .is_ok()
        );
        assert!(check(&history_of([reads("w1"), down(), safe()])).is_ok());
        assert!(check(&history_of([owns("w1", 1), down(), safe()])).is_err());
    }

    #[test]
    fn only_a_node_that_was_emptied_counts() {
        let safe = || Event::SafeToStop { node: "w1".into() };
        let emptied = || [reads("w1"), releases("w1", Kind::Reader)].into_iter();
        assert_eq!(check(&history_of([safe()])), Ok(0));
        assert_eq!(check(&history_of(emptied())), Ok(0));
        assert_eq!(check(&history_of(emptied().chain([safe(), safe()]))), Ok(1));
    }
}
