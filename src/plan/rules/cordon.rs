//! A cordoned node keeps what it has, and gets no more. So does a draining node, while the `node`
//! checker is disabled.

use super::drain;
use super::rule::{ALL_KINDS, Effect, Filter, Rule};
use crate::plan::view::ClusterView;
use crate::state::placement::NodeSet;

pub(super) const RULE: Rule = Rule::Filter(Filter {
    effect: Effect::Refuse,
    kinds: ALL_KINDS,
    retain: |scope, nodes| nodes.intersection(scope.view.nodes().working()),
    reason: |scope, node| match node.is_draining() {
        true => drain::reason(scope, node),
        false => "is cordoned: it keeps what it has, and gets no more until `node uncordon`".into(),
    },
    condition: Some("neither draining nor cordoned"),
    notes: None,
});

/// The cause and the remedy, if a replica has `nodes` and this rule excludes them all.
pub(crate) fn why_all_excluded(view: &ClusterView, nodes: &NodeSet) -> Option<String> {
    let index = view.nodes();
    let usable = index.working().union(index.returning());
    if nodes.is_empty() || !nodes.intersection(&usable).is_empty() {
        return None;
    }
    let cordoned = |node| index.get(node).is_some_and(|node| node.cordoned);
    let (state, remedy) = match nodes.iter().all(cordoned) {
        true => ("cordoned", "`node uncordon`"),
        false => ("cordoned or draining", "`node uncordon` or `node undrain`"),
    };
    let names = index.names(nodes);
    Some(format!(
        "all its nodes are {state} ({names}); add a node, or use {remedy}"
    ))
}
