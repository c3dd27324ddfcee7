//! Decides how much of the log to delete after a snapshot.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures::FutureExt;
use openraft::LogIdOptionExt;
use tokio::time::sleep;

use super::core::Core;
use super::raft_view::matched;
use super::snapshot_trigger::{TICK, log_byte_limit, log_progress};

/// The log keeps one in this many of the entries between two snapshots, for followers that lag a little.
const RETAINED_DIVISOR: u64 = 8;
/// While a member is being sent a snapshot, the log may grow to this many times its usual limit in bytes.
const MAX_GROWTH: u64 = 8;

pub(super) async fn run(core: Arc<Core>) {
    let limits = core.options.snapshots;
    let (mut last_snapshot, mut appended_before) = (log_progress(&core).0, 0);
    let mut purge_upto = None;
    loop {
        sleep(TICK).await;
        let (snapshot, appended) = log_progress(&core);
        let entries = snapshot.saturating_sub(last_snapshot);
        if let Some(bytes_per_entry) = (appended - appended_before).checked_div(entries) {
            let fitting = limits.bytes / bytes_per_entry.max(1);
            purge_upto = snapshot.checked_sub(limits.entries.min(fitting) / RETAINED_DIVISOR);
            (last_snapshot, appended_before) = (snapshot, appended);
        }
        let Some(mut upto) = purge_upto else { continue };
        if core.stores.stats.log_bytes.load(Relaxed) / MAX_GROWTH < log_byte_limit(&core) {
            upto = upto.min(oldest_snapshot_in_flight(&core).unwrap_or(upto));
        }
        if core.stores.log.bounds().purged.index() < Some(upto) {
            // Raft may ignore a trigger, so this repeats on each tick until the log is purged.
            let _ = core.raft.trigger().purge_log(upto).now_or_never();
        }
    }
}

/// On the leader: the index of the oldest snapshot that a reachable member has yet to install. Without the entries
/// after it that member would need another, and under steady writes it would never catch up.
fn oldest_snapshot_in_flight(core: &Core) -> Option<u64> {
    core.raft_metrics(|metrics| {
        let in_flight = |raft_id: &u64| {
            let peer = core.peers.find(*raft_id)?;
            let sent = peer.snapshot_sent();
            let pending = matched(metrics, *raft_id).unwrap_or(0) < sent;
            (pending && !peer.is_unreachable()).then_some(sent)
        };
        let followers = metrics.replication.as_ref()?.keys();
        followers.filter_map(in_flight).min()
    })
}
