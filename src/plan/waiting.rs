//! Why a replica with a gap in its routes is not loading, as far as the log shows.

use super::check;
use super::planner_state::PlannerState;
use crate::model::Kind;
use crate::state::Placement;
use crate::state::placement::{Collection, Item, NodeSet, Phase, Replica};

/// `None` if the replica is loading, or is about to.
pub(crate) fn why_replica_waits(
    placement: &Placement,
    collection: &Collection,
    replica: &Replica,
) -> Option<String> {
    let planner_state = PlannerState::of(placement);
    let missing = Missing::of(collection, replica);
    // Streaming nodes take no segments, so a replica that has only those still waits for a node.
    if replica.rw.is_empty() && (replica.rw_streaming.is_empty() || missing.smallest.is_some()) {
        return Some(planner_state.why_no_nodes(collection, replica));
    }
    let mut slots = collection.replica_slots(replica.id);
    if slots.any(|(_, slot)| slot.target().is_some_and(|a| a.phase == Phase::Loading)) {
        return None;
    }
    let readers = missing.readers.then(|| {
        let nodes = replica.rw.union(&replica.rw_streaming);
        let embargo = check::embargo(&planner_state, collection, Kind::Reader).map(str::to_owned);
        embargo.or_else(|| planner_state.why_none_takes_work(&nodes))
    });
    let segments = missing.smallest.map(|rows| {
        let embargo = check::embargo(&planner_state, collection, Kind::Segment).map(str::to_owned);
        let nodes = planner_state.eligible_among(&replica.rw);
        let full = nodes.iter().all(|node| planner_state.room(node) < rows);
        embargo
            .or_else(|| planner_state.why_none_takes_work(&replica.rw))
            .or_else(|| {
                full.then(|| format!("a segment of {rows} rows fits under no node's max-rows"))
            })
    });
    // It waits only if nothing that it lacks can be placed.
    let causes: Option<Vec<_>> = readers.into_iter().chain(segments).collect();
    causes?.pop()
}

/// What a replica wants, and has no node for.
struct Missing {
    readers: bool,
    /// The rows of the smallest such segment.
    smallest: Option<u64>,
}

impl Missing {
    fn of(collection: &Collection, replica: &Replica) -> Self {
        let replica = replica.id;
        let unplaced = |item| {
            let slot = collection.slots.get(&item);
            slot.is_none_or(|slot| slot.target().is_none())
        };
        let segments = collection.segments.iter();
        let segments = segments.filter(|&(&(channel, segment), record)| {
            collection.wants(replica, channel, record)
                && unplaced(Item::Segment {
                    replica,
                    channel,
                    segment,
                })
        });
        Self {
            readers: (0..collection.info.channels)
                .any(|channel| unplaced(Item::Reader { replica, channel })),
            smallest: segments.map(|(_, segment)| segment.rows).min(),
        }
    }
}

impl PlannerState {
    /// For a replica that has something to place, and rw nodes of which none takes work.
    pub(super) fn why_no_rw_node(
        &self,
        collection: &Collection,
        replica: &Replica,
    ) -> Option<String> {
        let cause = self.why_none_takes_work(&replica.rw)?;
        let missing = Missing::of(collection, replica);
        let streaming = replica.rw_streaming.intersection(&self.roster.working);
        (missing.smallest.is_some() || (missing.readers && streaming.is_empty())).then_some(cause)
    }

    fn why_none_takes_work(&self, nodes: &NodeSet) -> Option<String> {
        if nodes.is_empty() || !nodes.intersection(&self.roster.working).is_empty() {
            return None;
        }
        let cordoned = |node| self.roster.node(node).is_some_and(|node| node.cordoned);
        let (state, remedy) = match nodes.iter().all(cordoned) {
            true => ("cordoned", "node uncordon"),
            false => ("cordoned or draining", "node uncordon` or `node undrain"),
        };
        Some(format!(
            "all its nodes are {state} ({}); add a node, or use `{remedy}`",
            self.names(nodes)
        ))
    }
}
