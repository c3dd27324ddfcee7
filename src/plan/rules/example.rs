//! An example, for tests only: no owner goes on a node that is labelled `spot=true`.

use std::cell::Cell;

use super::rule::{Effect, Filter, Rule};
use crate::model::Kind;
use crate::state::placement::Node;

pub(super) const RULE: Rule = Rule::Filter(Filter {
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

// A copy ends here: a real rule has a line in `RULES` in place of what follows.

/// The same nodes, but for segments, which also keeps them out of replicas.
const FOR_SEGMENTS: Rule = match RULE {
    Rule::Filter(filter) => Rule::Filter(Filter {
        kinds: &[Kind::Segment],
        reason: |_, _| "is a spot node, and gets no segments".to_owned(),
        ..filter
    }),
    _ => unreachable!(),
};

thread_local! {
    static ENABLED: Cell<Option<&'static Rule>> = const { Cell::new(None) };
}

/// The rule is last in the list, on this thread, until this is dropped.
pub(crate) struct Enabled(());

pub(crate) fn enable() -> Enabled {
    ENABLED.set(Some(&RULE));
    Enabled(())
}

pub(crate) fn enable_for_segments() -> Enabled {
    ENABLED.set(Some(&FOR_SEGMENTS));
    Enabled(())
}

impl Drop for Enabled {
    fn drop(&mut self) {
        ENABLED.set(None);
    }
}

pub(super) fn if_enabled() -> Option<&'static Rule> {
    ENABLED.get()
}
