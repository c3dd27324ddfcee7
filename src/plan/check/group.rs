//! The `group` checker: keeps each group's size between its requests and its limits.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::model::{Group, Name};
use crate::state::Placement;
use crate::state::placement::{ClusterStep, Node, NodeId, Reason};

pub(in crate::plan) fn check(placement: &Placement) -> Vec<ClusterStep> {
    let mut pools = Pools::of(placement);
    let misfits = placement
        .nodes
        .values()
        .filter(|node| node.is_up() && node.joins_groups() && !fits(placement, node));
    for node in misfits {
        let reason = if node.group.is_some() {
            Reason::GroupLabels
        } else {
            Reason::GroupJoin
        };
        let from = node.group.as_ref().and_then(|group| pools.position(group));
        let to = pools.receiver(node, from).unwrap_or(pools.default);
        pools.join(node, to, reason);
    }
    // What a group must shed goes to those that are short before they ask anyone else.
    let mut order: Vec<_> = (0..pools.all.len()).collect();
    order.sort_by_key(|&group| group == pools.default);
    loop {
        let mut changed = false;
        for &group in &order {
            while pools.shed(group) {
                changed = true;
            }
        }
        for &group in &order {
            while pools.recruit(group) {
                changed = true;
            }
        }
        if !changed {
            return pools.steps();
        }
    }
}

fn fits(placement: &Placement, node: &Node) -> bool {
    let group = node
        .group
        .as_ref()
        .and_then(|group| placement.groups.get(group));
    group.is_some_and(|group| group.admits(node.labels()))
}

struct Pool<'a> {
    name: &'a Name,
    config: &'a Group,
    /// The cheapest to give away comes last. A draining node is not among them, so that a group
    /// finds it a replacement, to which its work can go.
    nodes: Vec<&'a Node>,
}

impl Pool<'_> {
    fn lacks(&self) -> usize {
        (self.config.requests as usize).saturating_sub(self.nodes.len())
    }

    fn spares(&self) -> usize {
        self.nodes
            .len()
            .saturating_sub(self.config.requests as usize)
    }

    fn has_room(&self) -> bool {
        self.nodes.len() < self.config.limits as usize
    }

    fn overflows(&self) -> bool {
        self.nodes.len() > self.config.limits as usize
    }

    /// The position of the node that it would rather give to `other`.
    fn offer(&self, other: &Self) -> Option<usize> {
        self.nodes
            .iter()
            .rposition(|node| other.config.admits(node.labels()))
    }
}

struct Pools<'a> {
    /// By name.
    all: Vec<Pool<'a>>,
    default: usize,
    moves: BTreeMap<NodeId, (&'a Node, usize, Reason)>,
}

impl<'a> Pools<'a> {
    fn of(placement: &'a Placement) -> Self {
        let all = placement.groups.iter().map(|(name, config)| Pool {
            name,
            config,
            nodes: Vec::new(),
        });
        let mut pools = Self {
            all: all.collect(),
            default: 0,
            moves: BTreeMap::new(),
        };
        pools.default = pools.position(&Name::default_name()).unwrap_or(0);
        for node in placement
            .nodes
            .values()
            .filter(|node| node.is_up() && !node.is_draining() && fits(placement, node))
        {
            if let Some(group) = node.group.as_ref().and_then(|group| pools.position(group)) {
                pools.all[group].nodes.push(node);
            }
        }
        // Sorting is most of the cost, and most calls find nothing to mend.
        if pools
            .all
            .iter()
            .any(|pool| pool.lacks() > 0 || pool.overflows())
        {
            for pool in &mut pools.all {
                pool.nodes.sort_by_cached_key(|node| {
                    let totals = placement.totals(node.id);
                    (
                        !node.cordoned,
                        Reverse((totals.rows, totals.segments, totals.readers)),
                    )
                });
            }
        }
        pools
    }

    fn position(&self, name: &Name) -> Option<usize> {
        self.all.binary_search_by(|pool| pool.name.cmp(name)).ok()
    }

    /// The group that should get a node which `from` can't keep, or which has no group.
    fn receiver(&self, node: &Node, from: Option<usize>) -> Option<usize> {
        let preferred = from.map_or(&[][..], |from| &self.all[from].config.transfer_to);
        let willing = (self.all.iter().enumerate()).filter(|&(group, pool)| {
            Some(group) != from && pool.has_room() && pool.config.admits(node.labels())
        });
        let best = willing.min_by_key(|&(group, pool)| {
            let (named, selective) = (preferred.contains(pool.name), pool.config.labels.len());
            (
                !named,
                pool.lacks() == 0,
                Reverse(selective),
                Reverse(pool.lacks()),
                group != self.default,
                pool.nodes.len(),
            )
        });
        best.map(|(group, _)| group)
    }

    /// A group that can spare a node for `to`, and that node's position.
    fn donor(&self, to: usize) -> Option<(usize, usize)> {
        let needy = &self.all[to];
        let able = self
            .all
            .iter()
            .enumerate()
            .filter(|&(group, pool)| group != to && pool.spares() > 0);
        let offers = able.filter_map(|(group, pool)| Some((group, pool.offer(needy)?)));
        offers.min_by_key(|&(group, _)| {
            let pool = &self.all[group];
            (
                !needy.config.transfer_from.contains(pool.name),
                !pool.overflows(),
                group != self.default,
                Reverse(pool.spares()),
            )
        })
    }

    /// Gives one node away if the group is over its limit. `default` keeps what nobody takes.
    fn shed(&mut self, from: usize) -> bool {
        let pool = &self.all[from];
        if !pool.overflows() {
            return false;
        }
        let mut cheapest_first = pool.nodes.iter().enumerate().rev();
        let taken = cheapest_first
            .find_map(|(position, node)| Some((position, self.receiver(node, Some(from))?)));
        let overflow = (from != self.default).then(|| (pool.nodes.len() - 1, self.default));
        let Some((position, to)) = taken.or(overflow) else {
            return false;
        };
        self.transfer(from, position, to, Reason::GroupLimits);
        true
    }

    /// Takes one node if the group is short. A group with none to spare still gives up a node
    /// whose labels are needed, if it can get another.
    fn recruit(&mut self, to: usize) -> bool {
        if self.all[to].lacks() == 0 {
            return false;
        }
        if let Some((from, position)) = self.donor(to) {
            self.transfer(from, position, to, Reason::GroupRequests);
            return true;
        }
        let mut others = (0..self.all.len()).filter(|&other| other != to);
        let exchange = others.find_map(|middle| {
            Some((
                middle,
                self.all[middle].offer(&self.all[to])?,
                self.donor(middle)?,
            ))
        });
        let Some((middle, offered, (from, position))) = exchange else {
            return false;
        };
        self.transfer(middle, offered, to, Reason::GroupRequests);
        self.transfer(from, position, middle, Reason::GroupRequests);
        true
    }

    fn transfer(&mut self, from: usize, position: usize, to: usize, reason: Reason) {
        let node = self.all[from].nodes.remove(position);
        self.join(node, to, reason);
    }

    fn join(&mut self, node: &'a Node, to: usize, reason: Reason) {
        if !node.is_draining() {
            self.all[to].nodes.push(node);
        }
        self.moves.insert(node.id, (node, to, reason));
    }

    fn steps(self) -> Vec<ClusterStep> {
        let moves = self
            .moves
            .values()
            .filter(|&&(node, to, _)| node.group.as_ref() != Some(self.all[to].name));
        moves
            .map(|&(node, to, reason)| ClusterStep::SetGroup {
                node: node.id,
                group: self.all[to].name.clone(),
                reason,
            })
            .collect()
    }
}
