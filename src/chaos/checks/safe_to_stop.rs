//! A node that is called safe to stop holds nothing, unless the cluster has given it up.

use std::collections::BTreeSet;

use super::held::Held;
use super::{Violation, violation};
use crate::chaos::history::{Event, History};
use crate::model::Kind;

pub(super) fn check(history: &History) -> Result<(), Violation> {
    let mut held = Held::default();
    let mut down = BTreeSet::new();
    for entry in history.entries() {
        held.follow(&entry.event);
        match &entry.event {
            Event::Down { node } => _ = down.insert(node),
            Event::Up { node } => _ = down.remove(node),
            Event::SafeToStop { node } => {
                // No route leads to the copies of a node that is down, but it must own nothing.
                let mut items = held.on(node).flat_map(|(_, items)| items.keys());
                if let Some(item) =
                    items.find(|item| item.kind == Kind::Owner || !down.contains(node))
                {
                    let message = format!("{node} was called safe to stop while it held {item}");
                    return violation(entry.at_ms, message);
                }
            }
            _ => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::story::*;
    use super::*;

    #[test]
    fn calling_a_busy_node_safe_fails() {
        let safe = || Event::SafeToStop { node: "w1".into() };
        let down = || Event::Down { node: "w1".into() };
        assert!(check(&story([reads("w1"), safe()])).is_err());
        assert!(check(&story([reads("w1"), releases("w1", Kind::Reader), safe()])).is_ok());
        assert!(check(&story([reads("w1"), down(), safe()])).is_ok());
        assert!(check(&story([owns("w1", 1), down(), safe()])).is_err());
    }
}
