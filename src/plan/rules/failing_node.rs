//! A node that fails the loads of several collections, or keeps dying, is avoided for all work.

use super::crash_loop;
use super::rule::{ALL_KINDS, Effect, Filter, Rule};

const REASON: &str = "keeps failing loads, and for now gets only work that no other node can take";

pub(super) const RULE: Rule = Rule::Filter(Filter {
    effect: Effect::Avoid,
    kinds: ALL_KINDS,
    retain: |scope, nodes| nodes.difference(scope.view.health().in_backoff()),
    reason: |scope, node| match scope.view.health().crash_looping().contains(node.id) {
        true => crash_loop::REASON.to_owned(),
        false => REASON.to_owned(),
    },
    condition: None,
    notes: None,
});
