//! An example, for tests only: no owner goes on a node that is labelled `spot=true`.

use std::cell::Cell;

use super::rule::{Effect, Filter, Rule};
use crate::model::Kind;
use crate::state::placement::Node;

const RULE: Rule = Rule::Filter(Filter {
    effect: Effect::Evict,
    kinds: &[Kind::Owner],
    retain: |scope, nodes| {
        let index = scope.view.nodes();
        let passing = nodes
            .iter()
            .filter(|&id| !index.get(id).is_some_and(is_spot));
        passing.collect()
    },
    reason: |_, _| "is a spot node, and gets no owners or standbys".to_owned(),
    condition: Some("not a spot node"),
    notes: None,
});

fn is_spot(node: &Node) -> bool {
    node.labels()
        .get("spot")
        .is_some_and(|value| value == "true")
}

// A real rule has a line in `RULES` in place of what follows.

thread_local! {
    static ENABLED: Cell<bool> = const { Cell::new(false) };
}

/// The rule is last in the list, on this thread, until this is dropped.
pub(crate) struct Enabled(());

pub(crate) fn enable() -> Enabled {
    ENABLED.set(true);
    Enabled(())
}

impl Drop for Enabled {
    fn drop(&mut self) {
        ENABLED.set(false);
    }
}

pub(super) fn if_enabled() -> Option<&'static Rule> {
    ENABLED.get().then_some(&RULE)
}
