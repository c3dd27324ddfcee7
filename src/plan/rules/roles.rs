//! Owners go on nodes with the role `data`. Readers and segments go on their replica's rw nodes,
//! and a streaming node takes no segments.

use super::rule::{ALL_KINDS, Effect, Filter, Items, Rule};
use crate::model::Kind;
use crate::plan::view::Pool;

pub(super) const RULE: Rule = Rule::Filter(Filter {
    effect: Effect::Evict,
    kinds: ALL_KINDS,
    retain: |scope, nodes| match scope.items {
        Items::Any => nodes,
        Items::Owners => nodes.intersection(scope.view.nodes().members(&Pool::Owners)),
        Items::Replica(replica) if scope.kind == Kind::Segment => {
            let streaming = scope.view.nodes().members(&Pool::Streaming);
            nodes.intersection(&replica.rw).difference(streaming)
        }
        Items::Replica(replica) => nodes.intersection(&replica.rw.union(&replica.rw_streaming)),
    },
    reason: |_, _| "has the wrong role, or is not an rw node of the replica".to_owned(),
    condition: None,
    notes: None,
});

pub(super) fn suitable_node(kind: Kind) -> &'static str {
    match kind {
        Kind::Owner => "node with the role data",
        Kind::Reader | Kind::Segment => "rw node of the replica",
    }
}
