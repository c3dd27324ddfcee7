//! A node that is down, draining or stopping keeps nothing.

use super::rule::{ALL_KINDS, Effect, Filter, Rule, Scope};
use crate::state::placement::Node;

pub(super) const RULE: Rule = Rule::Filter(Filter {
    effect: Effect::Evict,
    kinds: ALL_KINDS,
    retain: |scope, nodes| nodes.intersection(scope.view.nodes().staying()),
    reason,
    condition: Some("up"),
    notes: None,
});

pub(super) fn reason(scope: &Scope, node: &Node) -> String {
    let empty = scope.view.placement().held_by(node.id).next().is_none();
    String::from(match node.drained {
        _ if !node.is_up() => "is down, and gets no work",
        true if empty => "is drained, and gets no work until `node undrain`",
        true => "is draining, and gets no work until `node undrain`",
        false => "is stopping, and gets no more work",
    })
}
