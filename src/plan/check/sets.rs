//! Splits a group's nodes, and the streaming nodes, among a collection's replicas.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::replica::is_complete;
use crate::model::{Kind, Name};
use crate::plan::planner_state::PlannerState;
use crate::plan::roster::Pool;
use crate::state::placement::{Collection, NodeId, NodeSet, Replica};

/// One pass: turns nodes ro, takes back ro nodes and hands out free ones. No node leaves a replica.
pub(in crate::plan) fn split(
    planner_state: &PlannerState,
    collection: &Collection,
    replicas: &mut [Replica],
) {
    let roster = &planner_state.roster;
    let taken = replicas.iter().fold(NodeSet::default(), |taken, replica| {
        taken.union(&replica.nodes())
    });
    for replica in replicas.iter_mut() {
        let nobody = NodeSet::default();
        let (group, streaming) = if replica.retiring {
            (&nobody, &nobody)
        } else {
            (roster.group(&replica.group), &roster.streaming)
        };
        Side::Ordinary.demote(replica, &replica.rw.difference(group));
        Side::Streaming.demote(replica, &replica.rw_streaming.difference(streaming));
    }
    let reliable = roster.working.difference(&planner_state.crashing);
    let groups: BTreeSet<Name> = replicas
        .iter()
        .map(|replica| replica.group.clone())
        .collect();
    for pool in groups
        .into_iter()
        .map(Pool::Segments)
        .chain([Pool::Streaming])
    {
        let members = roster.members(&pool);
        let sharing = replicas.iter_mut().filter(|replica| {
            !replica.retiring && pool.group().is_none_or(|group| *group == replica.group)
        });
        let splitter = Splitter {
            planner_state,
            collection,
            side: if pool == Pool::Streaming {
                Side::Streaming
            } else {
                Side::Ordinary
            },
            members,
            // A cordoned node keeps its place, and gets no new one.
            free: members.difference(&taken).intersection(&roster.working),
            reliable: &reliable,
            pool: &pool,
        };
        if !members.is_empty() {
            splitter.share_out(sharing.collect());
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Ordinary,
    Streaming,
}

impl Side {
    fn rw(self, replica: &Replica) -> &NodeSet {
        match self {
            Self::Ordinary => &replica.rw,
            Self::Streaming => &replica.rw_streaming,
        }
    }

    fn sets(self, replica: &mut Replica) -> (&mut NodeSet, &mut NodeSet) {
        match self {
            Self::Ordinary => (&mut replica.rw, &mut replica.ro),
            Self::Streaming => (&mut replica.rw_streaming, &mut replica.ro_streaming),
        }
    }

    fn demote(self, replica: &mut Replica, nodes: &NodeSet) {
        if !nodes.is_empty() {
            let (rw, ro) = self.sets(replica);
            (*rw, *ro) = (rw.difference(nodes), ro.union(nodes));
        }
    }

    fn promote(self, replica: &mut Replica, nodes: &NodeSet) {
        if !nodes.is_empty() {
            replica.ro = replica.ro.difference(nodes);
            replica.ro_streaming = replica.ro_streaming.difference(nodes);
            replica.former = replica.former.difference(nodes);
            let (rw, _) = self.sets(replica);
            *rw = rw.union(nodes);
        }
    }
}

struct Splitter<'a> {
    planner_state: &'a PlannerState,
    collection: &'a Collection,
    pool: &'a Pool,
    side: Side,
    members: &'a NodeSet,
    free: NodeSet,
    /// The nodes that take work. One that keeps dying counts as cordoned.
    reliable: &'a NodeSet,
}

impl Splitter<'_> {
    fn share_out(mut self, mut replicas: Vec<&mut Replica>) {
        if let [only] = &mut replicas[..] {
            return self
                .side
                .promote(only, &self.reclaimable(only).union(&self.free));
        }
        // A node that a replica of another pool has yet to empty is not counted on.
        let claims =
            |replica: &Replica| self.side.rw(replica).len() + self.reclaimable(replica).len();
        let total = self.free.len()
            + replicas
                .iter()
                .map(|replica| claims(replica))
                .sum::<usize>();
        // The odd nodes go where they are already, or were, or are needed to empty others.
        replicas.sort_by_cached_key(|replica| {
            let returning = replica.former.intersection(&self.free).len();
            let emptying = !replica.ro.is_empty() || !replica.ro_streaming.is_empty();
            Reverse((
                self.side.rw(replica).len(),
                claims(replica) + returning,
                emptying,
            ))
        });
        let count = replicas.len();
        let mut quotas: Vec<_> = (0..count)
            .map(|rank| total / count + usize::from(rank < total % count))
            .collect();
        self.relieve(&replicas, &mut quotas);

        for (replica, &quota) in replicas.iter_mut().zip(&quotas) {
            let size = self.side.rw(replica).len();
            if size > quota {
                let surplus = self.surplus(replica, size - quota);
                self.side.demote(replica, &surplus);
            } else if size < quota {
                let own = self
                    .cheapest_first(replica, &self.reclaimable(replica))
                    .rev();
                let returning = replica.former.intersection(&self.free);
                let taken: NodeSet = own.chain(returning.iter()).take(quota - size).collect();
                self.side.promote(replica, &taken);
                self.free = self.free.difference(&taken);
            }
        }
        self.deal(&mut replicas, &quotas);
    }

    /// Passes an odd node to each replica that is cornered, from a sibling that can do without it.
    fn relieve(&self, replicas: &[&mut Replica], quotas: &mut [usize]) {
        // The quotas fall by rank, so the last is that of a replica with no odd node.
        let Some(&even) = quotas.last() else { return };
        let claimed = |replica: &Replica| self.side.rw(replica).union(&self.reclaimable(replica));
        // It has a working node to give and one to keep, or has yet to get its odd node.
        let can_spare = |replica: &Replica| {
            let nodes = claimed(replica);
            let working = nodes.intersection(self.reliable).len();
            !self.is_cornered(replica) && (working > 1 || (working == 1 && nodes.len() <= even))
        };
        for (taker, replica) in replicas.iter().enumerate() {
            if quotas[taker] == even
                && replica.rw.len() == even
                && self.is_cornered(replica)
                && claimed(replica).len() == even
                && let Some(giver) = (replicas.iter().zip(quotas.iter()))
                    .rposition(|(sibling, &quota)| quota > even && can_spare(sibling))
            {
                quotas.swap(taker, giver);
            }
        }
    }

    /// Whether none of the replica's rw nodes is reliable, and it has something to place, or will
    /// have at the next death.
    fn is_cornered(&self, replica: &Replica) -> bool {
        self.side == Side::Ordinary
            && !replica.rw.is_empty()
            && replica.rw.intersection(self.reliable).is_empty()
            && (!replica.ro.is_empty()
                || !replica
                    .rw
                    .intersection(&self.planner_state.crashing)
                    .is_empty()
                || !is_complete(self.collection, replica.id))
    }

    /// A cordoned node is to keep what it has, and no other replica could use it. It goes only
    /// where the replica would else have no node left to take what the others give up.
    fn surplus(&self, replica: &Replica, count: usize) -> NodeSet {
        let (mut working, cordoned): (Vec<_>, Vec<_>) = self
            .cheapest_first(replica, self.side.rw(replica))
            .partition(|&node| self.reliable.contains(node));
        let last = working.pop();
        let order = working.into_iter().chain(cordoned).chain(last);
        order.take(count).collect()
    }

    /// The replica's own ro nodes that belong in this pool. A streaming node never has segments.
    fn reclaimable(&self, replica: &Replica) -> NodeSet {
        let mut nodes = replica
            .ro
            .union(&replica.ro_streaming)
            .intersection(self.members);
        if self.side == Side::Streaming && !nodes.intersection(&replica.ro).is_empty() {
            let copies = self
                .collection
                .segment_slots(replica.id)
                .flat_map(|(_, slot)| &slot.assignments);
            copies.for_each(|copy| nodes.remove(copy.node));
        }
        nodes
    }

    /// `nodes`, from the one whose loss would hurt the replica least.
    fn cheapest_first(
        &self,
        replica: &Replica,
        nodes: &NodeSet,
    ) -> impl DoubleEndedIterator<Item = NodeId> + use<> {
        let mut held: BTreeMap<NodeId, (u64, u64)> =
            nodes.iter().map(|node| (node, (0, 0))).collect();
        if !held.is_empty() {
            for (&item, slot) in self.collection.replica_slots(replica.id) {
                if let Some((rows, count)) =
                    slot.target().and_then(|target| held.get_mut(&target.node))
                {
                    *count += 1;
                    if item.kind() == Kind::Segment {
                        *rows += self
                            .collection
                            .segment(item)
                            .map_or(0, |segment| segment.rows);
                    }
                }
            }
        }
        let mut nodes: Vec<_> = held.into_iter().collect();
        nodes.sort_by_key(|&(node, held)| (self.reliable.contains(node), held, self.shuffle(node)));
        nodes.into_iter().map(|(node, _)| node)
    }

    /// Deals the free nodes, the best first, each to the replica that has least so far. A replica
    /// with fewer nodes loads each of them more, so it is served first.
    fn deal(&self, replicas: &mut [&mut Replica], quotas: &[usize]) {
        let roster = &self.planner_state.roster;
        let mut free: Vec<_> = self.free.iter().collect();
        if free.is_empty() {
            return;
        }
        free.sort_by_cached_key(|&node| {
            let readers = self.planner_state.weight(&Pool::Streaming, node);
            (
                Reverse(roster.capacity(node)),
                self.planner_state.weight(self.pool, node),
                readers,
                self.shuffle(node),
            )
        });
        let capacity = |nodes: &NodeSet| {
            nodes
                .iter()
                .map(|node| u64::from(roster.capacity(node)))
                .sum::<u64>()
        };
        let hands = replicas.iter().map(|replica| self.side.rw(replica));
        let mut hands: Vec<_> = hands
            .map(|rw| (rw.len(), capacity(rw), NodeSet::default()))
            .collect();
        for node in free {
            let short = hands
                .iter_mut()
                .zip(quotas)
                .filter(|(hand, quota)| hand.0 < **quota);
            let Some(((size, capacity, dealt), _)) =
                short.min_by_key(|(hand, quota)| (hand.1, **quota))
            else {
                break;
            };
            *size += 1;
            *capacity += u64::from(roster.capacity(node));
            dealt.insert(node);
        }
        for (replica, (.., dealt)) in replicas.iter_mut().zip(hands) {
            self.side.promote(replica, &dealt);
        }
    }

    /// Breaks ties differently for each collection, or all would pick the same node.
    fn shuffle(&self, node: NodeId) -> u64 {
        xxh3_64_with_seed(&node.0.to_le_bytes(), self.collection.id().0)
    }
}
