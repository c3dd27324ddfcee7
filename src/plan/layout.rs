//! Balances a layout that comes from a file, with no cluster.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use super::balance::{BalanceGroup, Effort, Item, Node, Objective, solve};
use crate::model::{Balancer, Error, limits};

/// Sums of rows must stay clear of the sign bit, with room for the tolerance.
const TOTAL_ROWS: u64 = 1 << 62;

#[derive(Clone, Copy, Debug)]
pub(crate) struct LayoutNode<'a> {
    pub id: &'a str,
    pub capacity: u32,
    pub max_rows: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct LayoutSegment<'a> {
    pub id: &'a str,
    pub rows: u64,
    /// `None` asks for a first placement.
    pub node: Option<&'a str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LayoutMove<'a> {
    pub segment: &'a str,
    pub rows: u64,
    pub from: Option<&'a str>,
    pub to: &'a str,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct LayoutPlan<'a> {
    /// At most one for each segment, in the order of the segments.
    pub moves: Vec<LayoutMove<'a>>,
    /// Segments without a node that fit under no node's `max_rows`.
    pub unplaced: Vec<&'a str>,
}

/// The moves that the cluster's balancer would make if the segments were one replica's.
pub(crate) fn plan_layout<'a>(
    nodes: &[LayoutNode<'a>],
    segments: &[LayoutSegment<'a>],
    balancer: Balancer,
) -> Result<LayoutPlan<'a>, Error> {
    let index = index_nodes(nodes)?;
    check_segments(segments)?;
    if nodes.is_empty() && !segments.is_empty() {
        return Err(Error::invalid(
            "the layout has segments but no nodes: list at least one node",
        ));
    }
    let items = segments.iter().map(|segment| match segment.node {
        None => Ok(Item::unplaced(segment.rows, None)),
        Some(node) => index
            .get(node)
            .map(|&node| Item::placed(segment.rows, node))
            .ok_or_else(|| {
                Error::invalid(format!(
                    "segment {:?} is on node {node:?}, which is not among the nodes: add it",
                    segment.id
                ))
            }),
    });
    let mut groups = [BalanceGroup {
        nodes: (0..nodes.len() as u32).collect(),
        items: items.collect::<Result<_, _>>()?,
        ..BalanceGroup::default()
    }];
    let mut pool: Vec<_> = nodes
        .iter()
        .map(|node| Node {
            room: node.max_rows.unwrap_or(u64::MAX),
            ..Node::with_capacity(node.capacity)
        })
        .collect();
    let items = groups[0].items.iter();
    for (home, rows) in items.filter_map(|item| Some((item.home?, item.rows))) {
        let room = &mut pool[home as usize].room;
        *room = room.saturating_sub(rows);
    }
    solve(Objective::of(balancer), &pool, &mut groups, Effort::Trade);

    let mut plan = LayoutPlan::default();
    for (segment, item) in segments.iter().zip(&groups[0].items) {
        match item.at {
            None => plan.unplaced.push(segment.id),
            Some(node) if item.at != item.home => plan.moves.push(LayoutMove {
                segment: segment.id,
                rows: segment.rows,
                from: segment.node,
                to: nodes[node as usize].id,
            }),
            Some(_) => {}
        }
    }
    Ok(plan)
}

fn index_nodes<'a>(nodes: &[LayoutNode<'a>]) -> Result<HashMap<&'a str, u32>, Error> {
    limits::check("nodes", nodes.len(), u32::MAX as usize)?;
    let mut index = HashMap::with_capacity(nodes.len());
    for (number, node) in (0..).zip(nodes) {
        if !(1..=limits::CAPACITY).contains(&(node.capacity as usize)) {
            return Err(Error::invalid(format!(
                "node {:?} has capacity {}: use 1 to {}",
                node.id,
                node.capacity,
                limits::CAPACITY
            )));
        }
        if index.insert(node.id, number).is_some() {
            return Err(Error::invalid(format!(
                "node {:?} is listed twice: give each node an id of its own",
                node.id
            )));
        }
    }
    Ok(index)
}

fn check_segments(segments: &[LayoutSegment<'_>]) -> Result<(), Error> {
    limits::check("segments", segments.len(), u32::MAX as usize)?;
    let total = segments.iter().map(|s| s.rows).fold(0, u64::saturating_add);
    if total > TOTAL_ROWS {
        return Err(Error::limit(format!(
            "too many rows in all: the limit is {TOTAL_ROWS}"
        )));
    }
    // Sorting hashes is several times faster than a set of millions of ids.
    let hasher = RandomState::new();
    let mut hashes: Vec<u64> = segments.iter().map(|s| hasher.hash_one(s.id)).collect();
    hashes.sort_unstable();
    if hashes.windows(2).all(|pair| pair[0] != pair[1]) {
        return Ok(());
    }
    let mut seen = HashSet::new();
    match segments.iter().find(|segment| !seen.insert(segment.id)) {
        Some(twice) => Err(Error::invalid(format!(
            "segment {:?} is listed twice: give each segment an id of its own",
            twice.id
        ))),
        None => Ok(()),
    }
}
