//! When each incarnation's lease is sure to be over. Waiting longer is always safe, so every time
//! in here only ever moves later. docs/leases.md has the argument.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::model::Incarnation;
use crate::state::Placement;
use crate::state::placement::{Fact, Meta, NodeId};

/// How long a node without a stream still counts as in touch: enough to find a new leader.
const RECONNECTION: Duration = Duration::from_secs(1);
/// The least that a long blind spell earns, since nodes without a lease retry slowly.
const LEAST_FULL_GRACE: Duration = Duration::from_secs(2);

pub(super) type Holder = (NodeId, Incarnation);

/// A lease with its margin: 5% for clocks that differ in rate, and 100 ms for a node to act.
pub(super) fn with_margin(lease_ms: u64) -> Duration {
    Duration::from_millis(lease_ms + lease_ms / 20 + 100)
}

struct Lease {
    over_at: Duration,
    in_touch_until: Duration,
    /// Its end has been proposed, so it must never be renewed.
    ending: bool,
}

pub(super) struct Leases {
    leases: BTreeMap<Holder, Lease>,
    /// Those whose registration has been applied, and who wait for the leader to hear that it has.
    unwelcomed: Vec<Holder>,
    /// No lease is over before this.
    earliest: Duration,
    /// None is ended before this, because the leader could not have heard the heartbeats.
    grace_until: Duration,
    /// A lease generation, and when the leases from before it are over; `None` once that is said.
    former: Option<(u64, Option<Duration>)>,
}

impl Leases {
    /// Starts afresh every lease that an earlier leader may have renewed.
    pub fn new(placement: &Placement, now: Duration) -> Self {
        let over_at = now + with_margin(placement.meta.longest_lease_ms());
        let mut leases = BTreeMap::new();
        for node in placement.nodes.values() {
            let present = node.is_up().then_some(node.incarnation);
            for incarnation in placement
                .fenced_incarnations(node.id)
                .into_iter()
                .chain(present)
            {
                let lease = Lease {
                    over_at,
                    in_touch_until: now + RECONNECTION,
                    ending: false,
                };
                leases.insert((node.id, incarnation), lease);
            }
        }
        Self {
            leases,
            unwelcomed: Vec::new(),
            earliest: over_at,
            grace_until: now,
            former: None,
        }
    }

    pub fn len(&self) -> usize {
        self.leases.len()
    }

    /// A node has come up. One that is `returning` may have copies to adopt, so it is given nothing
    /// until it has said which.
    pub fn begin(&mut self, holder: Holder, returning: bool, meta: &Meta, now: Duration) {
        let in_touch_until = if returning { now } else { now + RECONNECTION };
        self.leases.entry(holder).or_insert(Lease {
            over_at: now,
            in_touch_until,
            ending: false,
        });
        self.extend(holder, meta, now);
        self.earliest = self.earliest.min(now + with_margin(meta.settings.lease_ms));
    }

    pub fn await_welcome(&mut self, holder: Holder) {
        self.unwelcomed.push(holder);
    }

    /// A node can send no heartbeat before its welcome, so the wait for that must not use up its lease.
    pub fn extend_unwelcomed(&mut self, meta: &Meta, now: Duration) {
        for holder in self.unwelcomed.clone() {
            self.extend(holder, meta, now);
        }
    }

    /// The registrations in flight have been recorded, and can be answered.
    pub fn end_wait_for_welcomes(&mut self, meta: &Meta, now: Duration) {
        self.extend_unwelcomed(meta, now);
        self.unwelcomed.clear();
    }

    /// Makes room for a renewal of the present length, for a heartbeat that came at `arrived`.
    /// Returns false if there must be none.
    pub fn extend(&mut self, holder: Holder, meta: &Meta, arrived: Duration) -> bool {
        let Some(lease) = self.leases.get_mut(&holder).filter(|lease| !lease.ending) else {
            return false;
        };
        lease.over_at = lease
            .over_at
            .max(arrived + with_margin(meta.settings.lease_ms));
        true
    }

    /// A node that takes commands was heard from. It is in touch until it misses two heartbeats.
    pub fn touch(&mut self, holder: Holder, lease_ms: u64, now: Duration) {
        if let Some(lease) = self.leases.get_mut(&holder) {
            lease.in_touch_until = now + Duration::from_millis(lease_ms * 3 / 5);
        }
    }

    pub fn disconnected(&mut self, holder: Holder, now: Duration) {
        if let Some(lease) = self.leases.get_mut(&holder) {
            lease.in_touch_until = lease.in_touch_until.min(now + RECONNECTION);
        }
    }

    pub fn unreachable(&self, placement: &Placement, now: Duration) -> BTreeSet<NodeId> {
        let silent = self.leases.iter().filter(|&(&(node, _), lease)| {
            // A node that is back takes no commands until its teardown has ended.
            lease.ending || lease.in_touch_until <= now || placement.is_lost(node)
        });
        silent
            .filter(|(holder, _)| is_present(placement, **holder))
            .map(|(&(node, _), _)| node)
            .collect()
    }

    /// The leader was frozen or without a quorum for `spell`, so nodes get as long again to be heard.
    pub fn was_blind(&mut self, spell: Duration, meta: &Meta, now: Duration) {
        let full = with_margin(meta.settings.lease_ms).max(LEAST_FULL_GRACE);
        self.grace_until = self.grace_until.max(now + spell.min(full));
    }

    /// No lease can be ended before this. At or before `now`, one can.
    pub fn next_end(&mut self, now: Duration) -> Duration {
        if self.earliest.max(self.grace_until) <= now {
            let running = self.leases.values().filter(|lease| !lease.ending);
            self.earliest = running
                .map(|lease| lease.over_at)
                .min()
                .unwrap_or(Duration::MAX);
        }
        self.earliest.max(self.grace_until)
    }

    /// Those that were over at `moment`, and whose end has not been proposed.
    pub fn over(&self, moment: Duration) -> Vec<Holder> {
        if self.earliest.max(self.grace_until) > moment {
            return Vec::new();
        }
        let over = self
            .leases
            .iter()
            .filter(|(_, lease)| !lease.ending && lease.over_at <= moment);
        over.map(|(&holder, _)| holder).collect()
    }

    /// Ends a lease, and returns the fact to record, unless nothing rests on the lease any more.
    pub fn end(&mut self, holder: Holder, goodbye: bool, placement: &Placement) -> Option<Fact> {
        let (node, incarnation) = holder;
        let lease = self.leases.get_mut(&holder).filter(|lease| !lease.ending)?;
        if !is_present(placement, holder)
            && !placement.fenced_incarnations(node).contains(&incarnation)
        {
            self.leases.remove(&holder);
            return None;
        }
        lease.ending = true;
        Some(Fact::LeaseEnded {
            node,
            incarnation,
            goodbye,
        })
    }

    pub fn is_ending(&self, holder: Holder) -> bool {
        self.leases.get(&holder).is_some_and(|lease| lease.ending)
    }

    /// The lease's end has been recorded.
    pub fn forget(&mut self, holder: Holder) {
        self.leases.remove(&holder);
    }

    /// Says, once, that the leases from before the last lowering or restore are over.
    pub fn former_passed(&mut self, meta: &Meta, now: Duration) -> Option<Fact> {
        meta.former_lease_ms?;
        let generation = meta.lease_generation;
        let (_, over_at) = match &mut self.former {
            Some(former) if former.0 == generation => former,
            other => other.insert((generation, Some(now + with_margin(meta.longest_lease_ms())))),
        };
        over_at
            .take_if(|at| *at <= now)
            .map(|_| Fact::OldLeasesExpired { generation })
    }
}

/// Whether this is the incarnation that the state has as up.
pub(super) fn is_present(placement: &Placement, (node, incarnation): Holder) -> bool {
    placement
        .node(node)
        .is_some_and(|node| node.is_up() && node.incarnation == incarnation)
}
