//! Balances a layout that comes from a file, with no cluster.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use super::balance::{BalanceGroup, Effort, Item, Node, Objective, Resources, solve};
use crate::model::{Amount, Amounts, Balancer, Error, Name, limits};

/// Sums of rows must stay clear of the sign bit, with room for the tolerance.
const TOTAL_ROWS: u64 = 1 << 62;

#[derive(Clone, Copy, Debug)]
pub(crate) struct LayoutNode<'a> {
    pub id: &'a str,
    pub capacity: u32,
    pub max_rows: Option<u64>,
    pub resources: &'a Amounts,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct LayoutSegment<'a> {
    pub id: &'a str,
    pub rows: u64,
    pub uses: &'a Amounts,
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

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct LayoutPlan<'a> {
    /// At most one for each segment, in the order of the segments.
    pub moves: Vec<LayoutMove<'a>>,
    /// Segments without a node that fit under no node's `max_rows` and amounts.
    pub unplaced: Vec<&'a str>,
    /// One for each resource that the segments use.
    pub resources: Vec<LayoutResource<'a>>,
}

/// How a resource is used at the end of the plan.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct LayoutResource<'a> {
    pub name: &'a Name,
    /// Whether any node has an amount of it.
    pub declared: bool,
    /// The node with the most use for its share, and that use in shares.
    pub busiest: (&'a str, f64),
    /// The segment that uses most, and that use in shares of the largest node.
    pub largest: (&'a str, f64),
    pub nodes_over: Vec<&'a str>,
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
    let names = resource_names(segments)?;
    let capacities: Vec<_> = nodes.iter().map(|node| node.capacity).collect();
    let amount = |node: usize, resource: usize| nodes[node].resources.get(names[resource]);
    let resources = Resources::new(names.len(), &capacities, amount);
    for segment in segments.iter().take_while(|_| !names.is_empty()) {
        let uses = names.iter().map(|name| segment.uses.get(name).unwrap_or(0));
        groups[0].uses.extend(uses);
    }
    let objective = Objective::of(balancer);
    solve(objective, &pool, &resources, &mut groups, Effort::Trade);

    let summary = |(resource, &name): (usize, &&'a Name)| {
        let sizes = resources.sizes.iter().skip(resource).step_by(names.len());
        let sizes: Vec<_> = sizes.copied().collect();
        summarise(name, nodes, &sizes, segments, &groups[0].items)
    };
    let mut plan = LayoutPlan {
        resources: names.iter().enumerate().map(summary).collect(),
        ..LayoutPlan::default()
    };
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

fn resource_names<'a>(segments: &[LayoutSegment<'a>]) -> Result<Vec<&'a Name>, Error> {
    let mut names = BTreeSet::new();
    for segment in segments {
        names.extend(segment.uses.iter().map(|(name, _)| name));
        limits::check("resources", names.len(), limits::RESOURCES)?;
    }
    Ok(names.into_iter().collect())
}

/// There must be a node and a segment. `sizes` is what the nodes' shares are proportional to.
fn summarise<'a>(
    name: &'a Name,
    nodes: &[LayoutNode<'a>],
    sizes: &[Amount],
    segments: &[LayoutSegment<'a>],
    items: &[Item],
) -> LayoutResource<'a> {
    let (mut used, mut largest) = (vec![0; nodes.len()], (segments[0].id, 0));
    for (segment, item) in segments.iter().zip(items) {
        let uses = segment.uses.get(name).unwrap_or(0);
        if let Some(node) = item.at {
            used[node as usize] += uses;
        }
        if uses > largest.1 {
            largest = (segment.id, uses);
        }
    }
    let per_size = used.iter().sum::<Amount>() as f64 / sizes.iter().sum::<Amount>().max(1) as f64;
    let shares = |used: Amount, size: Amount| match per_size * size as f64 {
        share if share > 0.0 => used as f64 / share,
        _ => 0.0,
    };
    let loads = (0..nodes.len()).map(|n| (nodes[n].id, shares(used[n], sizes[n])));
    let over = (nodes.iter().zip(&used))
        .filter(|&(node, &used)| node.resources.get(name).is_some_and(|amount| used > amount));
    let largest_size = sizes.iter().copied().max().unwrap_or(0);
    LayoutResource {
        name,
        declared: nodes.iter().any(|node| node.resources.get(name).is_some()),
        busiest: loads.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default(),
        largest: (largest.0, shares(largest.1, largest_size)),
        nodes_over: over.map(|(node, _)| node.id).collect(),
    }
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
