//! Decides when to take a snapshot: when the log has grown by its limit in entries or in bytes.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::FutureExt;
use openraft::LogIdOptionExt;
use tokio::time::sleep;

use super::core::Core;

pub(super) const TICK: Duration = Duration::from_millis(100);

/// The index of the latest snapshot, and the bytes that have been appended to the log since this member's start.
pub(super) fn log_progress(core: &Core) -> (u64, u64) {
    let stats = &core.stores.stats;
    let index = stats.snapshot.lock().index().unwrap_or(0);
    (index, stats.appended_bytes.load(Relaxed))
}

/// The configured limit, or the size of the last snapshot if that is larger.
pub(super) fn log_byte_limit(core: &Core) -> u64 {
    let snapshot_bytes = core.stores.stats.snapshot_bytes.load(Relaxed);
    core.options.snapshots.bytes.max(snapshot_bytes)
}

pub(super) async fn run(core: Arc<Core>) {
    let (mut last_snapshot, mut appended_before) = (log_progress(&core).0, 0);
    loop {
        sleep(TICK).await;
        let (snapshot, appended) = log_progress(&core);
        if snapshot > last_snapshot {
            (last_snapshot, appended_before) = (snapshot, appended);
        }
        let entries = core.stores.applied.index().saturating_sub(snapshot);
        let bytes_due = appended - appended_before >= log_byte_limit(&core);
        if entries > 0 && (entries >= core.options.snapshots.entries || bytes_due) {
            // Raft ignores a trigger while a snapshot is being built, so this repeats on each tick until one is saved.
            let _ = core.raft.trigger().snapshot().now_or_never();
        }
    }
}
