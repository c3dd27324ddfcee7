//! Back-off for a node that keeps dying. It is given work again only after it has stayed up.

use std::time::Duration;

use imbl::OrdMap;

use crate::state::placement::{Node, NodeId, NodeSet};

const DEATHS_BEFORE_BACKOFF: u32 = 3;
const FIRST: Duration = Duration::from_secs(4);
const LONGEST: Duration = Duration::from_secs(60);
/// A node's deaths are forgotten once it has stayed up this much longer than its back-off.
const STABLE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CrashRecord {
    pub deaths: u32,
    /// How long the node has to stay up.
    pub backoff: Duration,
    /// Its last death came before its back-off was over.
    pub died_in_backoff: bool,
    up_since: Option<Duration>,
}

impl CrashRecord {
    /// When the back-off ends, if the node is up and that is later than `now`.
    pub(crate) fn expiry(&self, now: Duration) -> Option<Duration> {
        Some(self.up_since? + self.backoff).filter(|&expiry| expiry > now)
    }

    fn died(&mut self, now: Duration) {
        let uptime = self.up_since.take().map(|since| now - since);
        if uptime.is_some_and(|uptime| uptime >= self.backoff + STABLE) {
            *self = Self::default();
        }
        self.deaths = self.deaths.saturating_add(1);
        self.died_in_backoff = uptime.is_some_and(|uptime| uptime < self.backoff);
        // A back-off that kept work off the node until it died was long enough.
        if self.deaths >= DEATHS_BEFORE_BACKOFF && !self.died_in_backoff {
            self.backoff = (self.backoff * 2).clamp(FIRST, LONGEST);
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct CrashBackoff(OrdMap<NodeId, CrashRecord>);

impl CrashBackoff {
    /// A restart counts as a death and a start, unless the node was already seen to be down.
    /// An orderly stop or a removal clears the record.
    pub(super) fn liveness_changed(
        &mut self,
        id: NodeId,
        old: Option<&Node>,
        new: Option<&Node>,
        now: Duration,
    ) {
        let Some((old, new)) = old.zip(new).filter(|(old, new)| old.name() == new.name()) else {
            self.0.remove(&id);
            return;
        };
        if old.stopping || new.stopping || new.is_removed() {
            self.0.remove(&id);
        } else if old.is_up() && !old.drained {
            self.0.entry(id).or_default().died(now);
        }
        if let Some(record) = self.0.get_mut(&id).filter(|_| new.is_up()) {
            record.up_since = Some(now);
        }
    }

    /// The record of a node that has died often enough for a back-off.
    pub(crate) fn get(&self, node: NodeId) -> Option<&CrashRecord> {
        (self.0.get(&node)).filter(|record| record.deaths >= DEATHS_BEFORE_BACKOFF)
    }

    pub(super) fn in_backoff(&self, now: Duration) -> NodeSet {
        let waiting = self.0.iter().filter(|(_, r)| r.expiry(now).is_some());
        waiting.map(|(&node, _)| node).collect()
    }

    pub(super) fn next_expiry(&self, now: Duration) -> Option<Duration> {
        self.0.values().filter_map(|r| r.expiry(now)).min()
    }
}
