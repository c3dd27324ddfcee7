//! What a single item is waiting for.

use std::collections::BTreeMap;

use super::bounds::{awaited_resource, why_no_room};
use super::text::seconds;
use super::zones;
use crate::model::{Checker, Kind};
use crate::plan::check::{self, Entry, ItemSet, Requirement, Wait};
use crate::plan::rules;
use crate::plan::view::{ClusterView, PlannedMove};
use crate::state::placement::{Collection, Item, NodeId, NodeSet, Phase, Reason, SegmentKey, Slot};

/// Of the items that wait for the same thing, this many get a sentence each.
const EXAMPLES: usize = 3;

#[derive(Clone, Copy, Debug)]
enum WaitingFor<'a> {
    BackOff,
    Node,
    Other(Wait),
    Report(&'a Slot),
    Dispatch(PlannedMove),
    Release,
}

impl<'a> WaitingFor<'a> {
    fn of(view: &ClusterView, collection: &'a Collection, entry: &Entry) -> Option<Self> {
        let (item, slot) = (entry.item, collection.slots.get(&entry.item));
        let segment = collection.segment(item).zip(item.replica());
        let unwanted = segment.is_some_and(|(s, id)| !collection.wants(id, item.channel(), s));
        let balancing = entry.reason_to_move() == Some(Reason::Balance);
        Some(match (&entry.needs, entry.pending, slot) {
            (Requirement::BackOff, ..) => Self::BackOff,
            (Requirement::FullNode(_), ..) => Self::Node,
            (&Requirement::Wait(wait), ..) => Self::Other(wait),
            (_, Some(to), _) if !to.is_balancing() || view.balancing_is_on() => Self::Dispatch(to),
            (.., Some(slot)) if balancing && slot.is_stable() => return None,
            (&Requirement::Node(_, reason), None, _) if reason != Reason::Balance => Self::Node,
            _ if entry.awaits_solver() => Self::Node,
            (.., Some(s)) if !s.assignments.is_empty() && !s.is_stable() => Self::Report(s),
            _ if unwanted && entry.target.is_some() => Self::Release,
            _ => return None,
        })
    }

    /// The waits that won't end by themselves come first.
    fn rank(self) -> u8 {
        match self {
            Self::BackOff => 0,
            Self::Report(slot) if slot.failure.is_some() => 0,
            Self::Node => 1,
            Self::Report(_) => 2,
            Self::Dispatch(_) => 3,
            Self::Other(_) => 4,
            Self::Release => 5,
        }
    }
}

/// Examples of what the collection's items wait for. With `on`, only of the items on that node. With
/// `newest`, of no later segment.
pub(super) fn item_blockers(
    view: &ClusterView,
    collection: &Collection,
    on: Option<NodeId>,
    newest: Option<SegmentKey>,
) -> Vec<String> {
    let included = |entry: &&Entry| {
        let copies = || collection.slots.get(&entry.item).map(|s| &s.assignments);
        let is_later =
            |newest| matches!(entry.item, Item::Segment { segment, .. } if segment > newest);
        !newest.is_some_and(is_later)
            && on.is_none_or(|node| copies().into_iter().flatten().any(|a| a.node == node))
    };
    let mut waiting: BTreeMap<(u8, Kind), (usize, Vec<String>)> = BTreeMap::new();
    for kind in [Kind::Owner, Kind::Reader, Kind::Segment] {
        for set in check::items(view, collection, kind).sets {
            for entry in set.entries.iter().filter(included) {
                let Some(wait) = WaitingFor::of(view, collection, entry) else {
                    continue;
                };
                let (count, examples) = waiting.entry((wait.rank(), kind)).or_default();
                *count += 1;
                if examples.len() < EXAMPLES {
                    examples.extend(describe_wait(view, collection, &set, entry));
                }
            }
        }
    }
    let sentences = waiting.into_values().flat_map(|(count, mut examples)| {
        if let Some(last) = examples.last_mut().filter(|_| count > EXAMPLES) {
            last.push_str(&format!(" (and {} more likewise)", count - EXAMPLES));
        }
        examples
    });
    sentences.collect()
}

/// `None` if the item waits for nothing.
pub(super) fn describe_wait(
    view: &ClusterView,
    collection: &Collection,
    set: &ItemSet,
    entry: &Entry,
) -> Option<String> {
    let wait = WaitingFor::of(view, collection, entry)?;
    let place = match entry.target {
        Some(node) => format!("has to leave {}", view.nodes().name(node)),
        None => "has no node".to_owned(),
    };
    let state = match wait {
        WaitingFor::Node => format!("{place}: {}", why_no_node(view, collection, set, entry)),
        WaitingFor::Other(Wait::Restart(node)) => {
            format!(
                "{place}: it waits for {} to restart",
                view.nodes().name(node)
            )
        }
        WaitingFor::Other(Wait::Zone(node)) => {
            format!("{place}: {}", zones::why_not_rebuilt(view, node))
        }
        WaitingFor::Other(Wait::Spread(replica)) => format!(
            "waits to move until replica {} serves its channel from outside the zone that it goes to, so that the zone can still be lost",
            replica.0
        ),
        WaitingFor::BackOff => {
            let attempts = view.backoff().attempts(collection.id(), entry.item);
            let left = attempts.map(|attempts| attempts.retry_at.saturating_sub(view.now()));
            let left = seconds(left.unwrap_or_default());
            format!("{place}, and is tried again in {left}")
        }
        WaitingFor::Dispatch(to) => {
            let node = view.nodes().name(to.node);
            let reason = why_moved(view, collection, entry, to.reason);
            let wait = awaited_resource(view, collection, entry.item, to.node)
                .map_or("its turn".into(), |name| {
                    format!("that node to free enough {name}")
                });
            format!("goes to {node} because {reason}, and waits for {wait}")
        }
        WaitingFor::Report(slot) => describe_progress(view, entry.item, slot),
        WaitingFor::Release => "is dropped, and has yet to be released".to_owned(),
    };
    let slot = collection.slots.get(&entry.item);
    let failure = slot.and_then(|slot| describe_failure(view, slot));
    let failure = failure.map_or(String::new(), |failure| format!("; {failure}"));
    let item = collection.describe(entry.item);
    Some(format!("{item} {state}{failure}"))
}

/// `Reason::Drain` stands for every eviction, so a rule that evicts from a node that is not draining gives its own.
fn why_moved(view: &ClusterView, collection: &Collection, entry: &Entry, reason: Reason) -> String {
    let index = view.nodes();
    let evicted = |&id: &NodeId| reason == Reason::Drain && index.staying().contains(id);
    let node = entry.target.filter(evicted).and_then(|id| index.get(id));
    match node.and_then(|node| rules::why_evicted(view, collection, entry.item.kind(), node)) {
        Some(why) => format!("its node {why}"),
        None => reason.text().to_owned(),
    }
}

fn why_no_node(
    view: &ClusterView,
    collection: &Collection,
    set: &ItemSet,
    entry: &Entry,
) -> String {
    let (kind, rows) = (entry.item.kind(), entry.rows);
    let other = if entry.target.is_some() { "other " } else { "" };
    let others = set.nodes.difference(&NodeSet::from_iter(entry.target));
    let limit_on = |node| {
        let row_limit = rules::why_full(view, &NodeSet::from_iter([node]), rows);
        row_limit.map(str::to_owned).or_else(|| {
            let uses = view.uses(collection, entry.item)?;
            Some(format!("amount of {}", rules::lacks(view, node, &uses)?))
        })
    };
    if let Some(reason) = rules::why_blocked(view, collection, kind) {
        reason.to_owned()
    } else if let Requirement::FullNode(node) = entry.needs
        && let Some(limit) = limit_on(node)
    {
        let node = view.nodes().name(node);
        format!("it is pinned to {node}, whose {limit} leaves no room; `unpin` ends that")
    } else if others.is_empty() {
        let why = rules::why_no_candidate(kind, other);
        match rules::ranges::describe(view, collection) {
            Some(excluded) => format!("{excluded}; apart from those, {why}"),
            None => why,
        }
    } else if let Some(limit) = rules::why_full(view, &others, rows) {
        format!("its {rows} rows fit under no {other}node's {limit}")
    } else if let Some(why) = why_no_room(view, collection, entry.item, &others, other) {
        why
    } else {
        "the planner has not chosen one yet".to_owned()
    }
}

fn describe_progress(view: &ClusterView, item: Item, slot: &Slot) -> String {
    let stages = slot.assignments.iter().filter_map(|copy| {
        let node = view.nodes().name(copy.node);
        Some(match copy.phase {
            Phase::Serving | Phase::Warming | Phase::Standby | Phase::Behind | Phase::FarBehind => {
                return None;
            }
            Phase::Loading if item.is_owner() => format!("is being prepared on {node}"),
            Phase::Loading => format!("is loading on {node}"),
            Phase::Prepared => format!("is ready on {node}"),
            Phase::Granted => format!("is granted to {node}, which has yet to report serving"),
            Phase::Lingering if !view.runs(Checker::Route) => {
                format!("stays on {node} while the route checker is disabled")
            }
            Phase::Lingering => format!("stays on {node} until release-delay is over"),
            Phase::Releasing if item.is_owner() && copy.grant.is_none() => {
                format!("was prepared on {node}, which is discarding that")
            }
            Phase::Releasing => format!("is being released by {node}"),
            Phase::Fenced => format!("waits for the lease of an earlier run of {node} to end"),
        })
    });
    stages.collect::<Vec<_>>().join(", and ")
}

pub(super) fn describe_failure(view: &ClusterView, slot: &Slot) -> Option<String> {
    let failure = slot.failure.as_ref()?;
    let (node, error) = (view.nodes().name(*failure.nodes.last()?), &failure.error);
    Some(match failure.count {
        1 => format!("its load failed once on {node}: {error}"),
        count => format!("its load failed {count} times, last on {node}: {error}"),
    })
}
