//! While a node is away, its work avoids the nodes that have a permit and are about to stop too. It would only have to
//! move again.

use super::rule::{Effect, Filter, Rule};
use crate::plan::view::Pool;

pub(super) const RULE: Rule = Rule::Filter(Filter {
    effect: Effect::Avoid,
    retain: |scope, mut nodes| {
        let (meta, index) = (&scope.view.placement().meta, scope.view.nodes());
        if scope.items.is_none() || meta.restarts.is_empty() {
            return nodes;
        }
        // Balancing waits in those pools, so leaving a node out moves nothing else.
        let permitted = meta.permits.keys().filter(|&&id| meta.may_stop(id));
        for node in permitted.filter_map(|&id| index.get(id)) {
            let kind = scope.items.map(|(kind, _)| kind);
            if Pool::of(node).any(|pool| Some(pool.kind()) == kind && index.is_reserved(&pool)) {
                nodes.remove(node.id);
            }
        }
        nodes
    },
    reason: |_, _| "has a permit to stop".to_owned(),
    condition: None,
    notes: None,
});
