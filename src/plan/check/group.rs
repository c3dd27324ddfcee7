//! The `group` checker: keeps each group's size between its requests and its limits.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::model::{Group, Name};
use crate::state::Placement;
use crate::state::placement::{ClusterStep, Node, NodeId, Reason};

pub(crate) fn check(placement: &Placement) -> Vec<ClusterStep> {
    let mut groups = Groups::of(placement);
    let up = placement.nodes.values().filter(|node| node.is_up());
    for node in up.filter(|node| node.joins_groups() && !fits(placement, node)) {
        let reason = match node.group {
            Some(_) => Reason::GroupLabels,
            None => Reason::GroupJoin,
        };
        let from = node.group.as_ref().and_then(|group| groups.position(group));
        let to = groups.receiver(node, from).unwrap_or(groups.default);
        groups.join(node, to, reason);
    }
    // Groups over their limits give nodes away first, so that short groups take fewer from others.
    let mut order: Vec<_> = (0..groups.all.len()).collect();
    order.sort_by_key(|&group| group == groups.default);
    loop {
        let mut changed = false;
        for &group in &order {
            while groups.give_node(group) {
                changed = true;
            }
        }
        for &group in &order {
            while groups.take_node(group) {
                changed = true;
            }
        }
        if !changed {
            return groups.steps();
        }
    }
}

fn fits(placement: &Placement, node: &Node) -> bool {
    let group = node.group.as_ref().and_then(|g| placement.groups.get(g));
    group.is_some_and(|group| group.admits(node.labels()))
}

struct GroupNodes<'a> {
    name: &'a Name,
    config: &'a Group,
    /// The cheapest to give away comes last. Draining nodes are left out, so that the group gets
    /// a replacement to which their work can go.
    nodes: Vec<&'a Node>,
    /// How many more are restarting. They count, and cannot be given away.
    away: usize,
}

impl GroupNodes<'_> {
    fn size(&self) -> usize {
        self.nodes.len() + self.away
    }

    fn shortfall(&self) -> usize {
        (self.config.requests as usize).saturating_sub(self.size())
    }

    fn surplus(&self) -> usize {
        (self.nodes.len()).saturating_sub(self.config.requests as usize)
    }

    fn has_room(&self) -> bool {
        self.size() < self.config.limits as usize
    }

    fn is_over_limit(&self) -> bool {
        self.nodes.len() > self.config.limits as usize
    }

    /// The position of the node that is cheapest to give to `other`.
    fn offer(&self, other: &Self) -> Option<usize> {
        (self.nodes.iter()).rposition(|node| other.config.admits(node.labels()))
    }
}

struct Groups<'a> {
    /// By name.
    all: Vec<GroupNodes<'a>>,
    default: usize,
    moves: BTreeMap<NodeId, (&'a Node, usize, Reason)>,
}

impl<'a> Groups<'a> {
    fn of(placement: &'a Placement) -> Self {
        let all = placement.groups.iter().map(|(name, config)| GroupNodes {
            name,
            config,
            nodes: Vec::new(),
            away: 0,
        });
        let mut groups = Self {
            all: all.collect(),
            default: 0,
            moves: BTreeMap::new(),
        };
        groups.default = groups.position(&Name::default_name()).unwrap_or(0);
        let up = placement.nodes.values().filter(|node| node.is_up());
        for node in up.filter(|node| !node.is_draining() && fits(placement, node)) {
            if let Some(group) = node.group.as_ref().and_then(|group| groups.position(group)) {
                groups.all[group].nodes.push(node);
            }
        }
        let away = placement
            .meta
            .restarts
            .keys()
            .filter(|&&id| placement.is_away(id));
        for node in away
            .filter_map(|&id| placement.node(id))
            .filter(|node| !node.drained)
        {
            if let Some(group) = node.group.as_ref().and_then(|group| groups.position(group)) {
                groups.all[group].away += 1;
            }
        }
        // Sorting is most of the cost, and most calls find nothing to change.
        if (groups.all.iter()).any(|entry| entry.shortfall() > 0 || entry.is_over_limit()) {
            for entry in &mut groups.all {
                entry.nodes.sort_by_cached_key(|node| {
                    let totals = placement.totals(node.id);
                    let load = (totals.rows, totals.segments, totals.readers);
                    (!node.cordoned, Reverse(load))
                });
            }
        }
        groups
    }

    fn position(&self, name: &Name) -> Option<usize> {
        self.all.binary_search_by(|entry| entry.name.cmp(name)).ok()
    }

    /// The group that should get a node which `from` can't keep, or which has no group.
    fn receiver(&self, node: &Node, from: Option<usize>) -> Option<usize> {
        let preferred = from.map_or(&[][..], |from| &self.all[from].config.transfer_to);
        let suitable = (self.all.iter().enumerate()).filter(|&(group, entry)| {
            Some(group) != from && entry.has_room() && entry.config.admits(node.labels())
        });
        let best = suitable.min_by_key(|&(group, entry)| {
            let (named, selective) = (preferred.contains(entry.name), entry.config.labels.len());
            (
                !named,
                entry.shortfall() == 0,
                Reverse(selective),
                Reverse(entry.shortfall()),
                group != self.default,
                entry.nodes.len(),
            )
        });
        best.map(|(group, _)| group)
    }

    /// A group that can spare a node for `to`, and that node's position.
    fn donor(&self, to: usize) -> Option<(usize, usize)> {
        let receiver = &self.all[to];
        let all = self.all.iter().enumerate();
        let donors = all.filter(|&(group, entry)| group != to && entry.surplus() > 0);
        let offers = donors.filter_map(|(group, entry)| Some((group, entry.offer(receiver)?)));
        offers.min_by_key(|&(group, _)| {
            let entry = &self.all[group];
            (
                !receiver.config.transfer_from.contains(entry.name),
                !entry.is_over_limit(),
                group != self.default,
                Reverse(entry.surplus()),
            )
        })
    }

    /// Gives one node away if the group is over its limit. `default` keeps what nobody takes.
    fn give_node(&mut self, from: usize) -> bool {
        let entry = &self.all[from];
        if !entry.is_over_limit() {
            return false;
        }
        let mut cheapest_first = entry.nodes.iter().enumerate().rev();
        let taken = cheapest_first
            .find_map(|(position, node)| Some((position, self.receiver(node, Some(from))?)));
        let overflow = (from != self.default).then(|| (entry.nodes.len() - 1, self.default));
        let Some((position, to)) = taken.or(overflow) else {
            return false;
        };
        self.transfer(from, position, to, Reason::GroupLimits);
        true
    }

    /// Takes one node if the group is short. A group with none to spare still gives up a node
    /// whose labels are needed, if it can get another.
    fn take_node(&mut self, to: usize) -> bool {
        if self.all[to].shortfall() == 0 {
            return false;
        }
        if let Some((from, position)) = self.donor(to) {
            self.transfer(from, position, to, Reason::GroupRequests);
            return true;
        }
        let mut others = (0..self.all.len()).filter(|&other| other != to);
        let exchange = others.find_map(|middle| {
            let offered = self.all[middle].offer(&self.all[to])?;
            Some((middle, offered, self.donor(middle)?))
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
