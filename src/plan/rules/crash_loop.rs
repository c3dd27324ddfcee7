//! A node that keeps dying is a collection's last choice, behind nodes that only fail loads.

use super::rule::{ALL_KINDS, Effect, Filter, Rule};
use crate::plan::view::{ClusterView, Pool};
use crate::state::placement::{Collection, NodeId};

const NODES_LISTED: usize = 10;
pub(super) const REASON: &str = "is up, but keeps dying";

pub(super) const RULE: Rule = Rule::Filter(Filter {
    effect: Effect::Avoid,
    kinds: ALL_KINDS,
    retain: |scope, nodes| match scope.collection {
        Some(_) => nodes.difference(scope.view.health().crash_looping()),
        None => nodes,
    },
    reason: |_, _| REASON.to_owned(),
    condition: None,
    notes: Some(|view, collection| {
        let notes = avoided(view, Some(collection)).filter_map(|node| describe(view, node));
        notes.take(NODES_LISTED).collect()
    }),
});

/// The nodes that would get work of one collection, or of any, if they did not keep dying.
pub(crate) fn avoided(
    view: &ClusterView,
    scope: Option<&Collection>,
) -> impl Iterator<Item = NodeId> {
    let used = move |pool: Pool| {
        pool == Pool::Owners || scope.is_none_or(|c| c.replicas.values().any(|r| pool.serves(r)))
    };
    view.health().crash_looping().iter().filter(move |&id| {
        let node = view.nodes().get(id);
        node.is_some_and(|node| node.takes_work() && Pool::of(node).any(used))
    })
}

/// `None` unless the node is in back-off for dying, or will be when it is back.
pub(crate) fn describe(view: &ClusterView, id: NodeId) -> Option<String> {
    let (node, record) = (view.nodes().get(id)?, view.health().crashes().get(id)?);
    let (name, deaths, now) = (node.name(), record.deaths, view.now());
    let time = match node.is_up() {
        true => format!("another {:.1}s", (record.expiry(now)? - now).as_secs_f64()),
        false => format!("{:.1}s", record.backoff.as_secs_f64()),
    };
    Some(format!(
        "node {name} has died {deaths} times in a row, and is in back-off: until it has stayed up for {time}, it gets only work that no other node can take"
    ))
}
