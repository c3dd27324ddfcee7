//! No work is planned for a node that the leader cannot reach.

use super::rule::{ALL_KINDS, Effect, Filter, Rule};

pub(crate) const REASON: &str = "is unreachable, and gets no work until it reports";

pub(super) const RULE: Rule = Rule::Filter(Filter {
    effect: Effect::Postpone,
    kinds: ALL_KINDS,
    retain: |scope, nodes| nodes.difference(scope.view.health().absent()),
    reason: |_, _| REASON.to_owned(),
    condition: Some("reachable"),
    notes: None,
});
