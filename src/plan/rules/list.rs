//! The list of placement rules, and the questions that it answers.

use super::rule::{ALL_KINDS, Effect, Filter, Items, Rule, Scope};
use crate::model::Kind;
use crate::plan::view::{ClusterView, Pool};
use crate::state::placement::{Collection, Item, Node, NodeId, NodeSet, Replica};

/// Where several rules apply, the first gives the reason. `Avoid` filters are applied in this
/// order, and one that would leave no node is skipped.
static RULES: &[Rule] = &[
    super::checkers::RULE,
    super::join_window::RULE,
    super::teardown::RULE,
    super::restore::RULE,
    super::roles::RULE,
    super::ranges::RULE,
    super::drain::RULE,
    super::unreachable::RULE,
    super::cordon::RULE,
    super::crash_loop::RULE,
    super::failing_collection::RULE,
    super::failing_node::RULE,
    super::permit::RULE,
    super::max_rows::RULE,
];

/// The nodes that are left after the filters of each [`Effect`]. Each set contains the next.
pub(crate) struct Candidates {
    /// Where an item may stay.
    pub allowed: NodeSet,
    /// Where an item may be pinned.
    pub accepting: NodeSet,
    /// Where an item may be sent now, if it has to be.
    pub eligible: NodeSet,
    /// What the solver chooses from.
    pub preferred: NodeSet,
}

fn filters() -> impl Iterator<Item = &'static Filter> {
    let rules = RULES.iter();
    #[cfg(test)]
    let rules = rules.chain(super::example::if_enabled());
    rules.filter_map(|rule| match rule {
        Rule::Filter(filter) => Some(filter),
        _ => None,
    })
}

fn filters_for(kind: Kind) -> impl Iterator<Item = &'static Filter> {
    filters().filter(move |filter| filter.kinds.contains(&kind))
}

fn apply_filters(scope: &Scope, nodes: &NodeSet) -> Candidates {
    let apply = |effect, nodes: &NodeSet| {
        let filters = filters_for(scope.kind).filter(|filter| filter.effect == effect);
        filters.fold(nodes.clone(), |nodes, filter| {
            let fallback = (effect == Effect::Avoid).then(|| nodes.clone());
            let passed = (filter.retain)(scope, nodes);
            fallback.filter(|_| passed.is_empty()).unwrap_or(passed)
        })
    };
    let allowed = apply(Effect::Evict, nodes);
    let accepting = apply(Effect::Refuse, &allowed);
    let eligible = apply(Effect::Postpone, &accepting);
    let preferred = apply(Effect::Avoid, &eligible);
    Candidates {
        allowed,
        accepting,
        eligible,
        preferred,
    }
}

/// The nodes for a collection's owners, or for one replica's readers or segments.
pub(crate) fn candidates(
    view: &ClusterView,
    collection: &Collection,
    kind: Kind,
    replica: Option<&Replica>,
) -> Candidates {
    apply_filters(
        &Scope {
            view,
            collection: Some(collection),
            kind,
            items: replica.map_or(Items::Owners, Items::Replica),
        },
        view.nodes().all(),
    )
}

/// The nodes of a pool that one collection, or any, may use.
pub(crate) fn pool_candidates(
    view: &ClusterView,
    collection: Option<&Collection>,
    pool: &Pool,
) -> Candidates {
    apply_filters(
        &Scope {
            view,
            collection,
            kind: pool.kind(),
            items: Items::Any,
        },
        view.nodes().members(pool),
    )
}

/// Why none of the collection's items of one kind may be placed now.
pub(crate) fn why_blocked(
    view: &ClusterView,
    collection: &Collection,
    kind: Kind,
) -> Option<&'static str> {
    RULES.iter().find_map(|rule| match rule {
        Rule::Gate(gate) => gate(view, collection, kind),
        _ => None,
    })
}

/// The effect and the reason of the strongest filter that `node` does not pass.
fn strongest_exclusion(scope: &Scope, node: &Node) -> Option<(Effect, String)> {
    let fails = |filter: &&Filter| (filter.retain)(scope, NodeSet::from_iter([node.id])).is_empty();
    let strongest = filters_for(scope.kind)
        .filter(fails)
        .min_by_key(|filter| filter.effect)?;
    Some((strongest.effect, (strongest.reason)(scope, node)))
}

/// Why `node` is not a preferred candidate for the item.
pub(crate) fn why_excluded(
    view: &ClusterView,
    collection: &Collection,
    item: Item,
    node: &Node,
) -> Option<String> {
    let replica = item.replica().and_then(|id| collection.replicas.get(&id));
    let scope = Scope {
        view,
        collection: Some(collection),
        kind: item.kind(),
        items: replica.map_or(Items::Owners, |replica| Items::Replica(replica)),
    };
    strongest_exclusion(&scope, node).map(|(_, reason)| reason)
}

/// Why `node` takes none of the collection's items of one kind, whichever replica it is in. `None`
/// unless a filter evicts or refuses them.
pub(crate) fn why_refused(
    view: &ClusterView,
    collection: &Collection,
    kind: Kind,
    node: &Node,
) -> Option<String> {
    why_at_least(Effect::Refuse, view, Some(collection), kind, node)
}

/// The same, but `None` unless a filter evicts them.
pub(crate) fn why_evicted(
    view: &ClusterView,
    collection: &Collection,
    kind: Kind,
    node: &Node,
) -> Option<String> {
    why_at_least(Effect::Evict, view, Some(collection), kind, node)
}

/// Why `node` is excluded for one kind of item, by a filter at least as strong as `weakest`.
fn why_at_least(
    weakest: Effect,
    view: &ClusterView,
    collection: Option<&Collection>,
    kind: Kind,
    node: &Node,
) -> Option<String> {
    let scope = Scope {
        view,
        collection,
        kind,
        items: Items::Any,
    };
    let (effect, reason) = strongest_exclusion(&scope, node)?;
    (effect <= weakest).then_some(reason)
}

/// The different reasons that keep any kind of item off `node`.
pub(crate) fn exclusions(view: &ClusterView, node: &Node) -> Vec<String> {
    let mut reasons = Vec::new();
    for &kind in ALL_KINDS {
        let new = why_at_least(Effect::Avoid, view, None, kind, node)
            .filter(|reason| !reasons.contains(reason));
        reasons.extend(new);
    }
    reasons
}

/// The conditions that no node meets. `other` is "other " if the item has a node, and else empty.
pub(crate) fn why_no_candidate(kind: Kind, other: &str) -> String {
    let mut conditions: Vec<_> = filters_for(kind)
        .filter_map(|filter| filter.condition)
        .collect();
    let last = conditions.pop().unwrap_or_default();
    let node = super::roles::suitable_node(kind);
    format!("no {other}{node} is {}, and {last}", conditions.join(", "))
}

/// What the filters have to say about a collection.
pub(crate) fn notes(view: &ClusterView, collection: &Collection) -> Vec<String> {
    let notes = filters().filter_map(|filter| filter.notes);
    notes.flat_map(|notes| notes(view, collection)).collect()
}

/// The node's lowest limit on rows, and its name.
pub(crate) fn row_limit(node: &Node) -> Option<(u64, &'static str)> {
    let limits = RULES.iter().filter_map(|rule| match rule {
        Rule::RowLimit(name, limit) => Some((limit(node)?, *name)),
        _ => None,
    });
    limits.min()
}

/// How many more rows can be planned for a node.
pub(crate) fn room(view: &ClusterView, node: NodeId) -> u64 {
    let Some((max, _)) = view.nodes().get(node).and_then(row_limit) else {
        return u64::MAX;
    };
    let held = view.placement().totals(node).held_rows;
    max.saturating_sub(held.saturating_add_signed(view.moves().delta(node).arriving_rows))
}

/// If none of `nodes` has room for `rows`, the name of the limit on the first.
pub(crate) fn why_full(view: &ClusterView, nodes: &NodeSet, rows: u64) -> Option<&'static str> {
    let (_, name) = row_limit(view.nodes().get(nodes.iter().next()?)?)?;
    let full = nodes.iter().all(|node| room(view, node) < rows);
    full.then_some(name)
}
