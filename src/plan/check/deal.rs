//! Divides the zones among a collection's replicas. The *deal* is the result: the zones whose nodes
//! each replica may use.
//!
//! The deal is not stored. It starts from the zones in which only one replica has rw nodes, and
//! changes no more than it must. So it is stable, and a new leader finds the same one.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::demand::Demand;
use super::hold::waits_for_zone;
use super::serving::is_complete;
use crate::model::ReplicaId;
use crate::plan::view::{ClusterView, DealtLoad, Pool, ZoneId, ZonePool, ZoneSet};
use crate::state::placement::{Collection, NodeSet, Replica};

/// With more zones than this, their loads are not tracked, and a hash alone varies the deal.
const MAX_TRACKED_ZONES: usize = 16;
/// A collection's weight is estimated from this many of its segments.
const SAMPLED_SEGMENTS: usize = 64;
/// The weight of one row, so that dividing by a capacity keeps enough digits.
const UNIT: u128 = 1 << 20;

#[derive(Debug)]
pub(crate) struct Deal {
    /// For each replica that is not retiring. Two replicas have the same zones, or none in common.
    pub zones: BTreeMap<ReplicaId, ZoneSet>,
    pub load: DealtLoad,
}

/// `None` if the replicas are not spread: there is one replica or one zone, or two replicas fit only
/// if they share zones.
pub(crate) fn deal(
    view: &ClusterView,
    collection: &Collection,
    replicas: &[&Replica],
) -> Option<Deal> {
    let replicas = replicas.iter().filter(|replica| !replica.retiring);
    if !view.zones().are_several() || replicas.clone().count() < 2 {
        return None;
    }
    let mut dealer = Dealer {
        view,
        collection,
        demand: Some(Demand::of(view, collection)),
        claimants: Vec::from_iter(replicas.map(|r| Claimant::new(view, collection, r))),
        shares: Vec::new(),
        weight: 0,
    };
    dealer.weight = dealer.estimate_weight();
    dealer.run();
    let provided = dealer.claimants.len() - dealer.lacking().count();
    if provided < 2 && dealer.two_fit_only_unspread() {
        return None;
    }
    if provided == 0 {
        // Nothing fits in any case, so the replicas may as well be spread.
        dealer.demand = None;
        dealer.run();
    }
    Some(dealer.finish())
}

/// A replica, and the nodes that it may be given.
struct Claimant<'a> {
    replica: &'a Replica,
    /// Its group, or the streaming nodes if those are all that it has and needs.
    pool: Pool,
    parts: &'a BTreeMap<ZoneId, ZonePool>,
    rw: NodeSet,
    all: NodeSet,
    /// It has something to place, so cordoned nodes are not enough.
    needs_open_node: bool,
    /// It has lost a zone, and is not to be rebuilt yet.
    waits: bool,
}

impl<'a> Claimant<'a> {
    fn new(view: &'a ClusterView, collection: &Collection, replica: &'a Replica) -> Self {
        let (index, mut pool) = (view.nodes(), Pool::Segments(replica.group.clone()));
        let ordinary = replica.rw.intersection(index.members(&pool));
        let streaming = (replica.rw_streaming).intersection(index.members(&Pool::Streaming));
        if index.members(&pool).is_empty() && collection.segments.is_empty() {
            pool = Pool::Streaming;
        }
        let (rw, all) = (ordinary.union(&streaming), replica.nodes());
        let has_cordoned =
            rw.intersection_len(index.staying()) > rw.intersection_len(index.working());
        Self {
            replica,
            parts: view.zones().pool(&pool),
            pool,
            needs_open_node: has_cordoned && (rw != all || !is_complete(collection, replica.id)),
            waits: waits_for_zone(view, collection, replica),
            rw,
            all,
        }
    }

    fn capacity(&self, zone: ZoneId) -> u64 {
        self.parts.get(&zone).map_or(0, |part| part.capacity)
    }

    /// Whether it can make do in the zone with the cordoned nodes that it has there.
    fn keeps_cordoned(&self, zone: ZoneId) -> bool {
        !self.needs_open_node
            && self.parts.get(&zone).is_some_and(|part| {
                self.rw.intersection_len(&part.members) > 0
                    && self.rw.intersection_len(&part.open) == 0
            })
    }

    fn has_node_in(&self, zone: ZoneId) -> bool {
        self.capacity(zone) > 0 || self.keeps_cordoned(zone)
    }
}

/// How much of a replica is in a zone already. The greater, the less has to move.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Presence {
    rw_in_pool: usize,
    rw: usize,
    ro: bool,
    /// A node that it lost there may still have its copies.
    former: bool,
}

/// The zones that a replica has been dealt so far, with their capacity and the load that other
/// collections put on them.
#[derive(Clone, Default)]
struct Share {
    zones: ZoneSet,
    capacity: u64,
    load: u128,
}

/// Replicas are addressed by their position in `claimants` and `shares`.
struct Dealer<'a> {
    view: &'a ClusterView,
    collection: &'a Collection,
    /// `None` to ignore the nodes' limits.
    demand: Option<Demand<'a>>,
    claimants: Vec<Claimant<'a>>,
    shares: Vec<Share>,
    weight: u128,
}

// The phases.
impl Dealer<'_> {
    fn run(&mut self) {
        self.shares = vec![Share::default(); self.claimants.len()];
        for zone in self.view.zones().ids() {
            let present = Vec::from_iter(self.all().filter(|&r| self.presence(r, zone).rw > 0));
            if let [only] = present[..] {
                self.give(only, zone);
            }
        }
        self.provide_for_all();
        // A replica that found no node that takes work keeps its cordoned ones.
        let cordoned = self
            .lacking()
            .filter(|&r| self.claimants[r].needs_open_node);
        let cordoned = Vec::from_iter(cordoned);
        if !cordoned.is_empty() {
            (cordoned.iter()).for_each(|&r| self.claimants[r].needs_open_node = false);
            self.provide_for_all();
        }
        self.deal_spare_zones();
        while self.even_out() {}
    }

    fn provide_for_all(&mut self) {
        self.provide(false);
        // A replica that gets a spare zone may then be able to give up another.
        self.deal_spare_zones();
        self.provide(true);
        while self.share_a_zone() {}
    }

    /// Gives zones of their own to the replicas that lack them: free zones, or with `from_others`
    /// also those that another replica can do without.
    fn provide(&mut self, from_others: bool) {
        let mut lacking = Vec::from_iter(self.lacking());
        loop {
            let choices = lacking
                .iter()
                .filter_map(|&r| Some((self.best_zone(r, from_others)?, r)));
            let Some((_, taker)) = choices.min() else {
                return;
            };
            lacking.retain(|&r| r != taker);
            let before = self.shares.clone();
            while !self.is_provided(taker) {
                let Some((_, zone)) = self.best_zone(taker, from_others) else {
                    self.shares = before;
                    break;
                };
                self.all().for_each(|r| self.take(r, zone));
                self.give(taker, zone);
            }
        }
    }

    /// The next zone for a replica that lacks one, and how good it is: lower is better.
    fn best_zone(&self, r: usize, from_others: bool) -> Option<(impl Ord + use<>, ZoneId)> {
        let claimant = &self.claimants[r];
        // Of two replicas in one zone, the one that has copies elsewhere should leave.
        let returning = self
            .view
            .nodes()
            .staying()
            .intersection_len(&claimant.replica.former);
        let zones = claimant.parts.keys().copied();
        let choices = zones
            .filter(|&zone| claimant.has_node_in(zone))
            .filter_map(|zone| {
                let displaced = match self.holders(zone)[..] {
                    [] => Presence::default(),
                    [other] if from_others && other != r && self.can_spare(other, zone) => {
                        self.presence(other, zone)
                    }
                    _ => return None,
                };
                let zones = self.shares[r].zones.iter().copied().chain([zone]);
                let presence = self.presence(r, zone);
                let rank = (
                    (
                        !self.fits(r, zones, 1),
                        Reverse(presence.rw_in_pool),
                        displaced.rw > 0,
                    ),
                    (Reverse(presence), returning),
                    (self.cost_with(r, zone), self.tie_breaker(zone)),
                );
                Some((rank, zone))
            });
        choices.min()
    }

    /// Leaves no zone idle that a replica with zones of its own can use.
    fn deal_spare_zones(&mut self) {
        let zones = self.view.zones();
        let mut spare = Vec::from_iter(zones.ids().filter(|&zone| self.holders(zone).is_empty()));
        if spare.is_empty() {
            return;
        }
        spare.sort_by_cached_key(|&zone| {
            let capacity = self.claimants.iter().map(|c| c.capacity(zone)).max();
            (Reverse(capacity), self.tie_breaker(zone))
        });
        let takers = self
            .all()
            .filter(|&r| self.claimants[r].waits || self.is_provided(r));
        let takers = Vec::from_iter(takers.filter(|&r| !self.is_sharing(r)));
        for zone in spare {
            let streaming = zones.pool(&Pool::Streaming).get(&zone);
            let has_streaming = streaming.is_some_and(|part| part.capacity > 0);
            let choices = takers.iter().filter_map(|&r| {
                let (claimant, presence) = (&self.claimants[r], self.presence(r, zone));
                let has_nodes = claimant.capacity(zone) > 0;
                let gain = self.cost_with(r, zone) as i128 - self.cost(&self.shares[r]) as i128;
                ((has_nodes || has_streaming || presence.rw > 0)
                    && (!claimant.waits || presence > Presence::default()))
                .then_some((Reverse(presence), !has_nodes, gain, r))
            });
            if let Some((.., taker)) = choices.min() {
                self.give(taker, zone);
            }
        }
    }

    /// Puts one replica that has no zone of its own into the zone with the fewest replicas. All in
    /// that zone then lie in it alone. Returns whether there was such a replica and zone.
    fn share_a_zone(&mut self) -> bool {
        let pairs = self.lacking().flat_map(|r| {
            let zones = self.claimants[r].parts.keys();
            zones.map(move |&zone| (r, zone))
        });
        let choices = pairs.filter_map(|(r, zone)| {
            let mut sharers = self.holders(zone);
            sharers.retain(|&other| other != r);
            sharers.push(r);
            let rank = (sharers.len(), Reverse(self.presence(r, zone)));
            let load = (self.cost_with(r, zone), self.tie_breaker(zone));
            (self.has_room_for(&sharers, zone)).then_some((rank, load, zone, sharers))
        });
        let Some((.., zone, sharers)) = choices.min() else {
            return false;
        };
        for r in sharers {
            self.shares[r] = Share::default();
            self.give(r, zone);
        }
        true
    }

    /// Passes one zone to a replica that has at least two fewer, if that evens their capacities.
    fn even_out(&mut self) -> bool {
        let count = |r: usize| self.shares[r].zones.len();
        let most = self.all().map(count).max().unwrap_or(0);
        if self.claimants.iter().any(|claimant| claimant.waits) {
            return false;
        }
        let takers = self.all().filter(|&r| count(r) + 2 <= most);
        let takers = takers.filter(|&r| self.is_provided(r) && !self.is_sharing(r));
        let pairs = takers.flat_map(|taker| self.all().map(move |giver| (taker, giver)));
        let choices = pairs.filter(|&(taker, giver)| count(taker) + 2 <= count(giver));
        let choices = choices.flat_map(|(taker, giver)| {
            let zones = self.shares[giver].zones.iter();
            zones.map(move |&zone| (taker, giver, zone))
        });
        let choices = choices.filter(|&(taker, giver, zone)| {
            let gained = self.claimants[taker].capacity(zone);
            gained > 0
                && self.shares[taker].capacity + gained < self.shares[giver].capacity
                && self.can_spare(giver, zone)
        });
        let best = choices.min_by_key(|&(taker, giver, zone)| {
            let (leaving, arriving) = (self.presence(giver, zone), self.presence(taker, zone));
            (
                leaving,
                Reverse(arriving),
                self.shares[taker].capacity,
                self.tie_breaker(zone),
            )
        });
        let Some((taker, giver, zone)) = best else {
            return false;
        };
        self.take(giver, zone);
        self.give(taker, zone);
        true
    }

    fn finish(self) -> Deal {
        let (zones, mut load) = (self.view.zones(), DealtLoad::default());
        if zones.len() <= MAX_TRACKED_ZONES {
            load.weight = self.weight;
            for (claimant, share) in self.claimants.iter().zip(&self.shares) {
                load.zones.extend(share.zones.iter().map(|&zone| {
                    let part = self.weight / u128::from(share.capacity.max(1));
                    let key = (claimant.pool.clone(), zones.name(zone).clone());
                    (key, part * u128::from(claimant.capacity(zone)))
                }));
            }
        }
        let ids = self.claimants.iter().map(|claimant| claimant.replica.id);
        let zones = ids.zip(self.shares).map(|(id, share)| (id, share.zones));
        Deal {
            zones: zones.collect(),
            load,
        }
    }
}

// What the phases ask and change.
impl Dealer<'_> {
    fn all(&self) -> std::ops::Range<usize> {
        0..self.claimants.len()
    }

    /// The replicas that need zones, and do not have enough.
    fn lacking(&self) -> impl Iterator<Item = usize> {
        (self.all()).filter(|&r| !self.claimants[r].waits && !self.is_provided(r))
    }

    fn holders(&self, zone: ZoneId) -> Vec<usize> {
        Vec::from_iter(self.all().filter(|&r| self.shares[r].zones.contains(&zone)))
    }

    fn is_sharing(&self, r: usize) -> bool {
        let first = self.shares[r].zones.first();
        first.is_some_and(|&zone| self.holders(zone).len() > 1)
    }

    fn is_provided(&self, r: usize) -> bool {
        let zones = self.shares[r].zones.iter().copied();
        zones
            .clone()
            .any(|zone| self.claimants[r].has_node_in(zone))
            && self.fits(r, zones, 1)
    }

    fn can_spare(&self, r: usize, zone: ZoneId) -> bool {
        let rest = self.shares[r].zones.iter().copied();
        self.shares[r].capacity > self.claimants[r].capacity(zone)
            && self.fits(r, rest.filter(|&other| other != zone), 1)
    }

    /// Whether the limits of a replica's nodes in `zones` allow for `copies` of the collection.
    fn fits(&self, r: usize, zones: impl Iterator<Item = ZoneId>, copies: usize) -> bool {
        let limited = !self.view.zones().limited().is_empty();
        let Some(demand) = self.demand.as_ref().filter(|_| limited) else {
            return true;
        };
        let parts = zones.filter_map(|zone| self.claimants[r].parts.get(&zone));
        let nodes = parts.fold(NodeSet::default(), |all, part| all.union(&part.members));
        demand.shortage(&nodes, copies).is_none()
    }

    /// Whether each of `sharers` can have a node in the zone, and fits in it.
    fn has_room_for(&self, sharers: &[usize], zone: ZoneId) -> bool {
        sharers.iter().all(|&r| {
            let claimant = &self.claimants[r];
            let all = sharers.iter().map(|&other| &self.claimants[other]);
            let rivals = all.filter(|other| other.pool == claimant.pool);
            let copies = rivals.clone().count();
            let needed = rivals.filter(|other| !other.keeps_cordoned(zone)).count();
            let part = claimant.parts.get(&zone);
            part.is_some_and(|part| part.open.len() >= needed)
                && self.fits(r, [zone].into_iter(), copies)
        })
    }

    /// Whether the zones together can hold two replicas, and none can by itself.
    fn two_fit_only_unspread(&self) -> bool {
        self.all().all(|r| {
            let zones = self.claimants[r].parts.keys().copied();
            let fits_two = |zone| self.fits(r, [zone].into_iter(), 2);
            zones.len() > 1 && !zones.clone().any(fits_two) && self.fits(r, zones, 2)
        })
    }

    fn presence(&self, r: usize, zone: ZoneId) -> Presence {
        let (claimant, nodes) = (&self.claimants[r], self.view.zones().nodes(zone));
        let (part, rw) = (
            claimant.parts.get(&zone),
            claimant.rw.intersection_len(nodes),
        );
        Presence {
            rw_in_pool: part.map_or(0, |part| claimant.rw.intersection_len(&part.members)),
            rw,
            ro: claimant.all.intersection_len(nodes) > rw,
            former: claimant.replica.former.intersection_len(nodes) > 0,
        }
    }

    fn give(&mut self, r: usize, zone: ZoneId) {
        let (capacity, load) = (self.claimants[r].capacity(zone), self.load(r, zone));
        let share = &mut self.shares[r];
        if share.zones.insert(zone) {
            (share.capacity, share.load) = (share.capacity + capacity, share.load + load);
        }
    }

    fn take(&mut self, r: usize, zone: ZoneId) {
        if self.shares[r].zones.remove(&zone) {
            self.shares[r].capacity -= self.claimants[r].capacity(zone);
            self.shares[r].load -= self.load(r, zone);
        }
    }

    fn load(&self, r: usize, zone: ZoneId) -> u128 {
        let (pool, name) = (&self.claimants[r].pool, self.view.zones().name(zone));
        (self.view.zone_loads()).of_others(self.collection.id(), pool, name)
    }

    /// How much a replica on `share` adds to the sum of the nodes' squared loads over their capacities,
    /// for each unit of its weight.
    fn cost(&self, share: &Share) -> u128 {
        (2 * share.load + self.weight) / u128::from(share.capacity.max(1))
    }

    fn cost_with(&self, r: usize, zone: ZoneId) -> u128 {
        self.cost(&Share {
            zones: ZoneSet::new(),
            capacity: self.shares[r].capacity + self.claimants[r].capacity(zone),
            load: self.shares[r].load + self.load(r, zone),
        })
    }

    /// A collection with no segments yet is expected to grow like the others.
    fn estimate_weight(&self) -> u128 {
        let (segments, channels) = (&self.collection.segments, self.collection.channel_count());
        let readers = UNIT * channels as u128;
        if segments.is_empty() {
            return readers.max(self.view.zone_loads().mean_weight());
        }
        let objective = self.view.objective(&self.claimants[0].pool);
        let sample = segments.values().take(SAMPLED_SEGMENTS);
        let sum: u128 = sample.map(|s| u128::from(objective.weight(s.rows))).sum();
        readers + UNIT * sum / segments.len().min(SAMPLED_SEGMENTS) as u128 * segments.len() as u128
    }

    /// Breaks ties differently for each collection.
    fn tie_breaker(&self, zone: ZoneId) -> u64 {
        let name = self.view.zones().name(zone);
        xxh3_64_with_seed(name.as_bytes(), self.collection.id().0)
    }
}
