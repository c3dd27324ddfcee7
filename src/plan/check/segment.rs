//! The `segment` checker: a copy of every wanted segment in every replica, and of no other.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::evaluator::ItemEvaluator;
use super::item_set::{Entry, Findings, ItemSet, Requirement};
use crate::model::{Balancer, Kind};
use crate::plan::balance::Mobility;
use crate::plan::rules;
use crate::plan::view::{ClusterView, Pool};
use crate::state::placement::{
    Collection, Item, NodeId, NodeSet, Reason, Replica, SegmentKey, Step,
};

/// With fewer nodes for each channel, `channel-level` is the same as `score`.
const NODES_PER_CHANNEL: usize = 4;

pub(super) fn check(
    view: &ClusterView,
    collection: &Collection,
    replica: &Replica,
    new_segments: Option<&[(u32, SegmentKey)]>,
    findings: &mut Findings,
) {
    let candidates = rules::candidates(view, collection, Kind::Segment, Some(replica));
    let evaluator = ItemEvaluator::new(view, collection, &candidates);
    let entries = match new_segments {
        Some(new) => new_entries(&evaluator, collection, replica, new, &mut findings.steps),
        None => entries(&evaluator, collection, replica, &mut findings.steps),
    };
    let set = |(nodes, entries): (NodeSet, Vec<Entry>)| ItemSet {
        collection: collection.id(),
        replica: Some(replica.id),
        pool: Pool::Segments(replica.group.clone()),
        nodes,
        entries,
        is_partial: new_segments.is_some(),
    };
    let channels = collection.info.channels;
    if view.placement().meta.settings.balancer == Balancer::ChannelLevel
        && let Some(shares) = nodes_by_channel(&candidates.accepting, channels, &entries)
    {
        let parts = split(
            &evaluator,
            collection,
            &candidates.preferred,
            shares,
            entries,
        );
        findings.sets.extend(parts.into_iter().map(set));
    } else {
        findings.sets.push(set((candidates.preferred, entries)));
    }
}

fn entries(
    evaluator: &ItemEvaluator<'_>,
    collection: &Collection,
    replica: &Replica,
    steps: &mut Vec<Step>,
) -> Vec<Entry> {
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
        let mut entry = evaluator.evaluate(item, segment.rows, slot, steps);
        if !wanted {
            steps.truncate(earlier_steps);
            steps.extend(entry.target.map(|_| Step::Retire {
                item,
                reason: Reason::Unwanted,
            }));
        }
        if !wanted || (segment.dropped.is_some() && matches!(entry.needs, Requirement::Stay(_))) {
            entry.needs = Requirement::Ignore;
        }
        entries.push(entry);
    }
    entries
}

fn new_entries(
    evaluator: &ItemEvaluator<'_>,
    collection: &Collection,
    replica: &Replica,
    new: &[(u32, SegmentKey)],
    steps: &mut Vec<Step>,
) -> Vec<Entry> {
    let entries = new.iter().filter_map(|&(channel, segment)| {
        let item = Item::Segment {
            replica: replica.id,
            channel,
            segment,
        };
        let rows = collection.segment(item)?.rows;
        Some(evaluator.evaluate(item, rows, collection.slots.get(&item), steps))
    });
    entries.filter(|entry| entry.planned().is_none()).collect()
}

/// Splits `nodes` among the channels to within one, giving each node, where possible, the channel
/// that it holds most of. So the split is not stored, and a node that joins disturbs no other.
///
/// The nodes that hold nothing go to the channels in order. Filling one therefore changes no share. Emptying one may,
/// but each such change brings the split closer to that order, so the changes end.
fn nodes_by_channel(nodes: &NodeSet, channels: u32, entries: &[Entry]) -> Option<Vec<NodeSet>> {
    let (count, channels) = (nodes.len(), channels as usize);
    let (each, mut odd) = (count / channels, count % channels);
    if each < NODES_PER_CHANNEL {
        return None;
    }
    let mut held: BTreeMap<(NodeId, u32), u64> = BTreeMap::new();
    for entry in entries.iter().filter(|entry| {
        !matches!(
            entry.needs,
            Requirement::Stay(Mobility::Fixed) | Requirement::Node(..)
        )
    }) {
        if let Some(node) = entry.planned().filter(|&node| nodes.contains(node)) {
            *held.entry((node, entry.item.channel())).or_default() += entry.rows.max(1);
        }
    }
    let mut claims: Vec<_> = held.into_iter().collect();
    claims.sort_by_key(|&(_, rows)| Reverse(rows));

    let mut shares = vec![NodeSet::default(); channels];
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
    for share in &mut shares {
        let gets_odd = share.len() <= each && odd > 0;
        odd -= usize::from(gets_odd);
        let lacking = (each + usize::from(gets_odd)).saturating_sub(share.len());
        left.by_ref()
            .take(lacking)
            .for_each(|node| share.insert(node));
    }
    Some(shares)
}

/// Each channel's nodes and entries. A segment on another channel's node is the balancer's to move.
fn split(
    evaluator: &ItemEvaluator<'_>,
    collection: &Collection,
    preferred: &NodeSet,
    shares: Vec<NodeSet>,
    entries: Vec<Entry>,
) -> Vec<(NodeSet, Vec<Entry>)> {
    let part = |share: &NodeSet| match share.intersection(preferred) {
        usable if usable.is_empty() => (preferred.clone(), Vec::new()),
        usable => (usable, Vec::new()),
    };
    let mut parts: Vec<_> = shares.iter().map(part).collect();
    for mut entry in entries {
        let (nodes, part) = &mut parts[entry.item.channel() as usize];
        let misplaced = entry
            .target
            .is_some_and(|node| preferred.contains(node) && !nodes.contains(node));
        let reason = match entry.needs {
            Requirement::Stay(Mobility::Movable | Mobility::Busy) if misplaced => {
                Some(Reason::Balance)
            }
            _ => (entry.reason_to_move()).filter(|r| !matches!(r, Reason::Slow | Reason::Pinned)),
        };
        if let (Some(reason), Some(slot)) = (reason, collection.slots.get(&entry.item)) {
            entry.needs = evaluator.limited_to(nodes).any_node(&entry, slot, reason);
        }
        part.push(entry);
    }
    parts
}
