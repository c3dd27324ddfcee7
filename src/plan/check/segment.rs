//! The `segment` checker: a copy of every wanted segment in every replica, and of no other.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::model::Balancer;
use crate::plan::balance::Mobility;
use crate::plan::planner_state::PlannerState;
use crate::plan::roster::Pool;
use crate::plan::spread::{Assessor, Entry, Findings, Need, Spread};
use crate::state::placement::{Collection, Item, NodeId, NodeSet, Reason, Replica, Step};

/// With fewer nodes for each channel, `channel-level` is the same as `score`.
const NODES_PER_CHANNEL: usize = 4;

pub(in crate::plan) fn segments(planner_state: &PlannerState, collection: &Collection) -> Findings {
    let mut findings = Findings::default();
    for replica in collection
        .replicas
        .values()
        .filter(|replica| !replica.retiring)
    {
        let allowed = replica
            .rw
            .intersection(&planner_state.roster.staying)
            .difference(&planner_state.roster.streaming);
        let open = planner_state.open_for(collection.id(), &allowed);
        let assessor = Assessor {
            planner_state,
            collection,
            allowed: &allowed,
            open: &open,
        };
        let entries = entries(&assessor, replica, &mut findings.steps);
        let spread = |open, entries| Spread {
            collection: collection.id(),
            replica: Some(replica.id),
            pool: Pool::Segments(replica.group.clone()),
            open,
            entries,
            limited_by_pool: false,
        };
        let working = allowed.intersection(&planner_state.roster.working);
        let by_channel = planner_state.placement.meta.settings.balancer == Balancer::ChannelLevel;
        match by_channel
            .then(|| nodes_by_channel(&working, collection.info.channels, &entries))
            .flatten()
        {
            Some(shares) => {
                let parts = split(&assessor, shares, entries);
                findings.spreads.extend(
                    parts
                        .into_iter()
                        .map(|(open, entries)| spread(open, entries)),
                );
            }
            None => findings.spreads.push(spread(open, entries)),
        }
    }
    findings
}

fn entries(assessor: &Assessor<'_>, replica: &Replica, steps: &mut Vec<Step>) -> Vec<Entry> {
    let collection = assessor.collection;
    let mut entries = Vec::with_capacity(collection.segments.len());
    // Both maps are in the order of channel and key, so one walk serves for both.
    let mut slots = collection.segment_slots(replica.id).peekable();
    for (&(channel, key), segment) in &collection.segments {
        let item = Item::Segment {
            replica: replica.id,
            channel,
            segment: key,
        };
        while slots.next_if(|&(&other, _)| other < item).is_some() {}
        let slot = slots
            .next_if(|&(&other, _)| other == item)
            .map(|(_, slot)| slot);
        let wanted = collection.wants(replica.id, channel, segment);
        let earlier_steps = steps.len();
        let mut entry = assessor.assess(item, segment.rows, slot, steps);
        if !wanted {
            steps.truncate(earlier_steps);
            steps.extend(entry.target.map(|_| Step::Retire {
                item,
                reason: Reason::Unwanted,
            }));
        }
        if !wanted || (segment.dropped.is_some() && matches!(entry.need, Need::Nothing(_))) {
            entry.need = Need::Disregard;
        }
        entries.push(entry);
    }
    entries
}

/// Splits `nodes` among the channels to within one, each node going to the channel that it holds
/// most of where it can. So the split needs no record, and a node that joins disturbs no other.
pub(in crate::plan) fn nodes_by_channel(
    nodes: &NodeSet,
    channels: u32,
    entries: &[Entry],
) -> Option<Vec<NodeSet>> {
    let (each, mut odd) = (
        nodes.len() / channels as usize,
        nodes.len() % channels as usize,
    );
    if each < NODES_PER_CHANNEL {
        return None;
    }
    let mut held: BTreeMap<(NodeId, u32), u64> = BTreeMap::new();
    for entry in entries
        .iter()
        .filter(|entry| !matches!(entry.need, Need::Nothing(Mobility::Fixed) | Need::Node(..)))
    {
        if let Some(node) = entry.planned().filter(|&node| nodes.contains(node)) {
            *held.entry((node, entry.item.channel())).or_default() += entry.rows.max(1);
        }
    }
    let mut claims: Vec<_> = held.into_iter().collect();
    claims.sort_by_key(|&(_, rows)| Reverse(rows));

    let mut shares = vec![NodeSet::default(); channels as usize];
    let mut left = nodes.clone();
    for ((node, channel), _) in claims {
        let share = &mut shares[channel as usize];
        let size = share.len();
        if left.contains(node) && (size < each || (size == each && odd > 0)) {
            odd -= usize::from(size == each);
            share.insert(node);
            left.remove(node);
        }
    }
    let mut left = left.iter();
    for size in [each, each + 1] {
        for share in &mut shares {
            left.by_ref()
                .take(size.saturating_sub(share.len()))
                .for_each(|node| share.insert(node));
        }
    }
    Some(shares)
}

/// Each channel's nodes and entries. A segment on another channel's node is the balancer's to move.
fn split(
    assessor: &Assessor<'_>,
    shares: Vec<NodeSet>,
    entries: Vec<Entry>,
) -> Vec<(NodeSet, Vec<Entry>)> {
    let usable = |share: &NodeSet| {
        let usable = share.intersection(assessor.open);
        if usable.is_empty() {
            assessor.open.clone()
        } else {
            usable
        }
    };
    let mut parts: Vec<_> = shares
        .iter()
        .map(|share| (usable(share), Vec::new()))
        .collect();
    for mut entry in entries {
        let (open, part) = &mut parts[entry.item.channel() as usize];
        let astray = entry
            .target
            .is_some_and(|node| assessor.open.contains(node) && !open.contains(node));
        let reason = match entry.need {
            Need::Nothing(Mobility::Movable | Mobility::Busy) if astray => Some(Reason::Balance),
            Need::AnyNode { reason, .. } if !matches!(reason, Reason::Slow | Reason::Pinned) => {
                Some(reason)
            }
            _ => None,
        };
        if let (Some(reason), Some(slot)) = (reason, assessor.collection.slots.get(&entry.item)) {
            entry.need = Assessor { open, ..*assessor }.any_node(&entry, slot, reason);
        }
        part.push(entry);
    }
    parts
}
