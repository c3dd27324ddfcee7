//! Back-off for a node that keeps dying. It is given work again only after it has stayed up.

use std::time::Duration;

use imbl::OrdMap;

use crate::state::placement::{NodeId, NodeSet};

/// Back-off begins with this many deaths in a row.
const STRIKES: u32 = 3;
const FIRST: Duration = Duration::from_secs(4);
const LONGEST: Duration = Duration::from_secs(60);
/// A node that outlives its back-off by this long has a clean record.
const STABLE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Record {
    pub deaths: u32,
    /// How long it has to stay up.
    pub backoff: Duration,
    /// It last died before its back-off was over.
    pub died_in_backoff: bool,
    up_since: Option<Duration>,
}

impl Record {
    /// When it may be given work, if it is up and that is later than `now`.
    pub(super) fn expiry(&self, now: Duration) -> Option<Duration> {
        Some(self.up_since? + self.backoff).filter(|&expiry| expiry > now)
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Crashes(OrdMap<NodeId, Record>);

impl Crashes {
    pub(super) fn died(&mut self, node: NodeId, now: Duration) {
        let record = self.0.entry(node).or_default();
        let uptime = record.up_since.take().map(|since| now - since);
        if uptime.is_some_and(|uptime| uptime >= record.backoff + STABLE) {
            *record = Record::default();
        }
        record.deaths = record.deaths.saturating_add(1);
        record.died_in_backoff = uptime.is_some_and(|uptime| uptime < record.backoff);
        // A back-off that kept work off the node until it died was long enough.
        if record.deaths >= STRIKES && !record.died_in_backoff {
            record.backoff = (record.backoff * 2).clamp(FIRST, LONGEST);
        }
    }

    pub(super) fn started(&mut self, node: NodeId, now: Duration) {
        if let Some(record) = self.0.get_mut(&node) {
            record.up_since = Some(now);
        }
    }

    /// The node has stopped in good order, or has been removed.
    pub(super) fn forget(&mut self, node: NodeId) {
        self.0.remove(&node);
    }

    /// The record of a node that has died often enough for a back-off.
    pub(super) fn of(&self, node: NodeId) -> Option<&Record> {
        self.0.get(&node).filter(|record| record.deaths >= STRIKES)
    }

    pub(super) fn in_backoff(&self, now: Duration) -> NodeSet {
        let records = self.0.iter();
        records
            .filter_map(|(&node, record)| record.expiry(now).map(|_| node))
            .collect()
    }

    pub(super) fn next_expiry(&self, now: Duration) -> Option<Duration> {
        self.0
            .values()
            .filter_map(|record| record.expiry(now))
            .min()
    }
}
