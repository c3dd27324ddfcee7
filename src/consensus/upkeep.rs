//! Looks after the disk: when sled is written, and when a snapshot replaces the log.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::FutureExt;
use openraft::LogIdOptionExt;
use tokio::time::{Instant, sleep};

use super::core::Core;
use super::succession::matched;

const TICK: Duration = Duration::from_millis(100);

/// sled is written once writes have paused for this long, and at least every `KEEP_AT_LEAST` while they do not.
const KEEP_AFTER_QUIET: Duration = Duration::from_millis(500);
const KEEP_AT_LEAST: Duration = Duration::from_secs(10);

/// sled waits while the log grows by more than this in a second. Snapshots bound the time of a start meanwhile.
const BUSY_BYTES: u64 = 256 << 10;

/// The log keeps this share of a snapshot's worth of entries behind it, for followers that lag a little.
const RETAINED_SHARE: u64 = 8;

/// For a member that is being sent a snapshot, the log may grow to this many times its usual limit in bytes.
const HELD_LIMITS: u64 = 8;

/// A value, and when it last changed.
struct Since {
    value: u64,
    at: Instant,
}

impl Since {
    fn new(value: u64) -> Self {
        Self {
            value,
            at: Instant::now(),
        }
    }

    fn unchanged_for(&mut self, value: u64) -> Duration {
        if value != self.value {
            *self = Self::new(value);
        }
        self.at.elapsed()
    }
}

struct Upkeep {
    core: Arc<Core>,
    applied: Since,
    kept: Since,
    /// The bytes that had been appended at the start of the present second.
    second: Since,
    /// The last snapshot's index, and the bytes that had been appended by then.
    snapshot: (u64, u64),
    purge_upto: Option<u64>,
}

pub(super) async fn run(core: Arc<Core>) {
    let snapshot = (core.stores.stats.snapshot.lock().index().unwrap_or(0), 0);
    let (applied, kept) = (Since::new(0), Since::new(0));
    let mut upkeep = Upkeep {
        core,
        applied,
        kept,
        second: Since::new(u64::MAX),
        snapshot,
        purge_upto: None,
    };
    loop {
        sleep(TICK).await;
        upkeep.keep();
        upkeep.compact();
    }
}

impl Upkeep {
    fn keep(&mut self) {
        let index = self.core.stores.applied.index();
        let stats = &self.core.stores.stats;
        let (busy, appended) = (&stats.busy, stats.appended_bytes.load(Relaxed));
        if self.second.at.elapsed() >= Duration::from_secs(1) {
            let heavy = appended.saturating_sub(self.second.value) > BUSY_BYTES;
            busy.store(heavy, Relaxed);
            self.second = Since::new(appended);
        }
        if busy.load(Relaxed) {
            return;
        }
        let quiet = self.applied.unchanged_for(index) >= KEEP_AFTER_QUIET;
        if index != self.kept.value
            && (quiet || self.kept.at.elapsed() >= KEEP_AT_LEAST)
            && self.core.stores.request_flush()
        {
            self.kept = Since::new(index);
        }
    }

    /// On the leader: the index of the oldest snapshot that an answering member has yet to install. Without the
    /// entries after it that member would need another, and under steady writes it would never catch up.
    fn snapshot_on_its_way(&self) -> Option<u64> {
        self.core.raft_metrics(|metrics| {
            let awaited = |raft_id: &u64| {
                let peer = self.core.peers.find(*raft_id)?;
                let sent = peer.snapshot_sent.load(Relaxed);
                let pending = matched(metrics, *raft_id).unwrap_or(0) < sent;
                (pending && !peer.silent.load(Relaxed)).then_some(sent)
            };
            metrics
                .replication
                .as_ref()?
                .keys()
                .filter_map(awaited)
                .min()
        })
    }

    // Raft ignores a trigger that is already under way, so each is repeated until it has had its effect.
    fn compact(&mut self) {
        let (stats, limits, raft) = (
            &self.core.stores.stats,
            self.core.options.snapshots,
            &self.core.raft,
        );
        let saved = stats.snapshot.lock().index().unwrap_or(0);
        let appended = stats.appended_bytes.load(Relaxed);
        let (entries, bytes) = (
            saved.saturating_sub(self.snapshot.0),
            appended - self.snapshot.1,
        );
        if let Some(average) = bytes.checked_div(entries) {
            let fitting = limits.bytes / average.max(1);
            self.purge_upto = saved.checked_sub(limits.entries.min(fitting) / RETAINED_SHARE);
            self.snapshot = (saved, appended);
        }
        let limit_bytes = limits.bytes.max(stats.snapshot_bytes.load(Relaxed));
        let may_hold = stats.log_bytes.load(Relaxed) / HELD_LIMITS < limit_bytes;
        let held = self.snapshot_on_its_way().filter(|_| may_hold);
        if let Some(upto) = self
            .purge_upto
            .map(|upto| held.map_or(upto, |held| held.min(upto)))
            .filter(|upto| self.core.stores.log.bounds().purged.index() < Some(*upto))
        {
            let _ = raft.trigger().purge_log(upto).now_or_never();
        }
        let entries = self.core.stores.applied.index().saturating_sub(saved);
        let bytes_due = appended - self.snapshot.1 >= limit_bytes;
        if entries > 0 && (entries >= limits.entries || bytes_due) {
            let _ = raft.trigger().snapshot().now_or_never();
        }
    }
}
