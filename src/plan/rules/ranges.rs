//! An elastic collection goes only on nodes whose own code has opted in to ranges.

use super::rule::{ALL_KINDS, Effect, Filter, Rule};
use crate::plan::view::ClusterView;
use crate::state::placement::{Collection, NodeSet};

pub(super) const RULE: Rule = Rule::Filter(Filter {
    effect: Effect::Evict,
    kinds: ALL_KINDS,
    retain: |scope, nodes| match scope.collection {
        Some(collection) => nodes.difference(&excluded(scope.view, collection, &nodes)),
        None => nodes,
    },
    reason: |_, _| "has not opted in to ranges, and the collection is elastic".to_owned(),
    condition: None,
    notes: Some(|view, collection| Vec::from_iter(describe(view, collection))),
});

fn excluded(view: &ClusterView, collection: &Collection, nodes: &NodeSet) -> NodeSet {
    if !collection.is_elastic() {
        return NodeSet::default();
    }
    let lacks = |&id: &_| view.nodes().get(id).is_some_and(|node| !node.spec.ranges);
    nodes.iter().filter(lacks).collect()
}

/// Names the nodes that would take work, and that this rule keeps the collection off.
pub(crate) fn describe(view: &ClusterView, collection: &Collection) -> Option<String> {
    let nodes = excluded(view, collection, view.nodes().working());
    (!nodes.is_empty()).then(|| {
        let (name, nodes) = (collection.name(), view.nodes().names(&nodes));
        format!(
            "{name} is elastic, so nodes that have not opted in to ranges get none of it: {nodes}"
        )
    })
}
