//! Evens out the nodes' counts of standbys.

use std::collections::{BTreeMap, BinaryHeap};

use super::{Channel, Check, Moves};
use crate::plan::balance::Band;
use crate::plan::standbys::tally::marginal_cost;
use crate::state::placement::{NodeId, Reason};

impl Check<'_> {
    /// Moves standbys from full nodes to light ones. Each move lowers the cost, so the moves end. Returns whether there
    /// were any.
    pub(super) fn balance(&mut self, channels: &mut [Channel], moves: Moves) -> bool {
        let mut movable: BTreeMap<NodeId, Vec<(usize, usize)>> = BTreeMap::new();
        for (index, channel) in channels.iter().enumerate() {
            for (position, standby) in channel.standbys.iter().enumerate() {
                let is_free = standby
                    .pending
                    .is_some_and(|reason| reason != Reason::Return)
                    && !channel.slot.standby_homes().contains(&standby.node);
                let is_settled = standby.pending.is_none() && channel.surplus.is_empty();
                if self.preferred.contains(standby.node)
                    && (is_free || moves > Moves::Pending && is_settled)
                {
                    movable
                        .entry(standby.node)
                        .or_default()
                        .push((index, position));
                }
            }
        }
        if movable.is_empty() {
            return false;
        }
        let nodes = self.cx.view.nodes();
        let total = self
            .preferred
            .iter()
            .map(|node| self.tally.total(node))
            .sum();
        let capacity = nodes.total_capacity(&self.preferred);
        let most = |node| Band::around(total, nodes.capacity(node), capacity, false).high;
        // Without a limit, the first collection would fill an empty node all by itself.
        let limit = match moves {
            Moves::Pending => usize::MAX,
            _ => 1 + channels.len() * self.wanted / self.preferred.len(),
        };
        let sources = movable
            .keys()
            .map(|&node| (self.gain_of_one_less(node), node));
        let (mut sources, mut made) = (BinaryHeap::from_iter(sources), 0);
        while made < limit
            && let Some((_, from)) = sources.pop()
        {
            if moves == Moves::Excess && self.tally.total(from) <= most(from) {
                continue;
            }
            let on_source = movable.entry(from).or_default();
            let Some((chosen, to)) = self.best_move(channels, on_source, from) else {
                continue;
            };
            let (index, position) = on_source.swap_remove(chosen);
            let channel = &mut channels[index];
            let standby = &mut channel.standbys[position];
            self.tally.remove(standby);
            if standby.pending.is_none() {
                let old = channel.slot.on(from).map(|old| (old, Reason::Balance));
                channel.surplus.extend(old);
            }
            (standby.node, standby.pending) = (to, standby.pending.or(Some(Reason::Balance)));
            self.tally.add(standby);
            sources.push((self.gain_of_one_less(from), from));
            made += 1;
        }
        made > 0
    }

    /// Which of the standbys `on_source` goes to the lightest node that can take one: the one that best spreads its
    /// owner's standbys.
    fn best_move(
        &self,
        channels: &[Channel],
        on_source: &[(usize, usize)],
        from: NodeId,
    ) -> Option<(usize, NodeId)> {
        let gain = self.gain_of_one_less(from);
        let targets = self
            .preferred
            .iter()
            .map(|node| (self.cost_of_one_more(node), node));
        let mut targets: Vec<_> = targets.filter(|&(cost, _)| cost < gain).collect();
        targets.sort_unstable();
        targets.into_iter().find_map(|(_, to)| {
            let options =
                on_source
                    .iter()
                    .enumerate()
                    .filter_map(|(chosen, &(index, position))| {
                        let channel = &channels[index];
                        let allowed = self.admits(channel, to)
                            && !channel.failed.contains(&to)
                            && self.has_room(channel, to)
                            && (!self.shares_zone(channel, to, from)
                                || self.shares_zone(channel, from, from));
                        let shared = |node| self.tally.shared(channel.owner, node) as i64;
                        let is_started = channel.standbys[position].pending.is_none();
                        allowed.then(|| (is_started, shared(to) - shared(from), chosen))
                    });
            options.min().map(|(.., chosen)| (chosen, to))
        })
    }

    fn gain_of_one_less(&self, node: NodeId) -> u64 {
        marginal_cost(self.tally.total(node), self.cx.view.nodes().capacity(node))
    }
}
