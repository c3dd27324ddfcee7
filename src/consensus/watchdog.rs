//! Notices the parts of a member that hang: the log's writer, the leader loop and sled.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::sleep;

use super::core::Core;

const TICK: Duration = Duration::from_millis(100);

/// sled can miss the news that a write has failed, and then waits for ever. No snapshot is written meanwhile.
const SLED_HANGS_AFTER: Duration = Duration::from_secs(30);

/// Reads a count that rises for as long as a loop runs.
pub(super) type Progress = Box<dyn Fn() -> u64 + Send + Sync>;

/// For how long something has made no progress, though it had work. That is counted in ticks, so that a pause of the
/// whole process is blamed on none of its parts.
#[derive(Default)]
struct Stall {
    progress: u64,
    length: Duration,
}

impl Stall {
    fn tick(&mut self, progress: u64, has_work: bool) -> Duration {
        let stuck = std::mem::replace(&mut self.progress, progress) == progress && has_work;
        self.length = if stuck {
            self.length + TICK
        } else {
            Duration::ZERO
        };
        self.length
    }
}

pub(super) async fn run(core: Arc<Core>) {
    let (stats, patience) = (&core.stores.stats, core.options.timing.patience());
    let [mut log, mut leader, mut sled]: [Stall; 3] = Default::default();
    // The length of the stall at which leadership is next offered to another member.
    let mut give_way_at = Duration::ZERO;
    loop {
        sleep(TICK).await;
        if stats.failure.lock().is_some() {
            core.fail_on_disk(&"the log cannot be written");
        }
        let done = stats.log_ops_done.load(Relaxed);
        let log_stall = log.tick(done, stats.log_ops_sent.load(Relaxed) > done);
        let turns = core.leader_progress.get().map(|progress| progress());
        // The loop ends first in a shutdown.
        let leader_stall = leader.tick(
            turns.unwrap_or(0),
            turns.is_some() && !core.stop.is_cancelled(),
        );

        // A disk that hangs is waited for, so that time does not count against sled.
        let writing = stats.sled_writing.load(Relaxed) && log_stall < patience;
        if sled.tick(stats.sled_progress.load(Relaxed), writing) >= SLED_HANGS_AFTER {
            // So that the shutdown does not wait for it.
            core.disk_stalled.store(true, Relaxed);
            core.fail_on_disk(&format_args!(
                "a write to sled has hung for {SLED_HANGS_AFTER:?}, as it can when the disk is full"
            ));
            return;
        }

        let stall = log_stall.max(leader_stall);
        if stall < patience {
            give_way_at = Duration::ZERO;
        } else if stall >= give_way_at {
            // Again and again, since there may be nobody to take over at first.
            give_way_at = stall + patience;
            let giver = core.clone();
            core.spawn("leader transfer", async move { giver.hand_over().await });
        }
        for (flag, stalled, part) in [
            (&core.disk_stalled, log_stall >= patience, "the disk"),
            (
                &core.leader_stalled,
                leader_stall >= patience,
                "the leader loop",
            ),
        ] {
            if flag.swap(stalled, Relaxed) == stalled {
                continue;
            }
            let may_lead = stall < patience && !core.stop.is_cancelled();
            core.raft.runtime_config().elect(may_lead);
            if stalled {
                tracing::error!("{part} has stalled; this member will not lead until it answers");
            } else {
                tracing::info!("{part} answers again");
            }
        }
    }
}
