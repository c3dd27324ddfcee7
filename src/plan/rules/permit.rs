//! While a node is restarting, its items avoid the nodes that have a permit to stop, from which they would soon have
//! to move again.

use super::rule::{ALL_KINDS, Effect, Filter, Items, Rule};
use crate::plan::view::Pool;

pub(super) const RULE: Rule = Rule::Filter(Filter {
    effect: Effect::Avoid,
    kinds: ALL_KINDS,
    retain: |scope, mut nodes| {
        let (meta, index) = (&scope.view.placement().meta, scope.view.nodes());
        if matches!(scope.items, Items::Any) || meta.restarts.is_empty() {
            return nodes;
        }
        let reserved = scope.view.reserved();
        let permitted = meta.permits.keys().filter(|&&id| meta.may_stop(id));
        for node in permitted.filter_map(|&id| index.get(id)) {
            // Only in a pool that has a restarting node. Such a pool is not being balanced, so leaving
            // this node out does not make the balancer move anything.
            if Pool::of(node).any(|pool| pool.kind() == scope.kind && reserved.contains(&pool)) {
                nodes.remove(node.id);
            }
        }
        nodes
    },
    reason: |_, _| "has a permit to stop".to_owned(),
    condition: None,
    notes: None,
});
