//! Detects a hang in the log's writer, the leader loop or sled. The first two make the member give up leadership, and
//! the third stops it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::time::sleep;

use super::alarms::Alarm;
use super::core::Core;

const TICK: Duration = Duration::from_millis(100);

/// sled can miss the failure of a write, and then waits for ever. No snapshot is written meanwhile.
const SLED_HANGS_AFTER: Duration = Duration::from_secs(30);

/// Reads a counter that rises while the leader loop runs. It is set once that loop has started.
pub(super) type LeaderLoopProgress = Arc<OnceLock<Box<dyn Fn() -> u64 + Send + Sync>>>;

/// How long a component has had work and made no progress. It is counted in ticks, so that a pause of the whole process
/// does not count as a stall.
#[derive(Default)]
struct Stall {
    progress: u64,
    length: Duration,
}

impl Stall {
    fn tick(&mut self, progress: u64, has_work: bool) -> Duration {
        let stuck = std::mem::replace(&mut self.progress, progress) == progress && has_work;
        self.length = match stuck {
            true => self.length + TICK,
            false => Duration::ZERO,
        };
        self.length
    }
}

pub(super) async fn run(core: Arc<Core>, leader_loop: LeaderLoopProgress) {
    let (stats, limit) = (&core.stores.stats, core.options.timing.request_timeout());
    let [mut log, mut leader, mut sled]: [Stall; 3] = Default::default();
    // The length of the stall at which the next leader transfer is attempted.
    let mut transfer_at = Duration::ZERO;
    loop {
        sleep(TICK).await;
        if stats.failure.lock().is_some() {
            core.fail_on_disk(&"the log cannot be written");
        }
        let done = stats.log_ops_done.load(Relaxed);
        let log_stall = log.tick(done, stats.log_ops_sent.load(Relaxed) > done);
        let iterations = leader_loop.get().map(|progress| progress());
        // A shutdown ends the leader loop before the watchdog, and that is no stall.
        let running = iterations.is_some() && !core.lifecycle.is_stopping();
        let leader_stall = leader.tick(iterations.unwrap_or(0), running);

        // A disk that hangs is waited for, so that time does not count against sled.
        let writing = stats.sled_writing.load(Relaxed) && log_stall < limit;
        if sled.tick(stats.sled_progress.load(Relaxed), writing) >= SLED_HANGS_AFTER {
            // So that the shutdown does not wait for it.
            core.alarms.set(Alarm::DiskStalled, true);
            core.fail_on_disk(&format_args!(
                "a write to sled has hung for {SLED_HANGS_AFTER:?}, as it can when the disk is full"
            ));
            return;
        }

        let stall = log_stall.max(leader_stall);
        if stall < limit {
            transfer_at = Duration::ZERO;
        } else if stall >= transfer_at {
            // Repeated, since at first no other member may be able to take over.
            transfer_at = stall + limit;
            let this = core.clone();
            core.lifecycle
                .spawn("leader transfer", async move { this.step_down().await });
        }
        for (alarm, length, part) in [
            (Alarm::DiskStalled, log_stall, "the disk"),
            (Alarm::LeaderLoopStalled, leader_stall, "the leader loop"),
        ] {
            let stalled = length >= limit;
            if !core.alarms.set(alarm, stalled) {
                continue;
            }
            let may_lead = stall < limit && !core.lifecycle.is_stopping();
            core.raft.runtime_config().elect(may_lead);
            if stalled {
                tracing::error!("{part} has stalled; this member will not lead until it recovers");
            } else {
                tracing::info!("{part} has recovered");
            }
        }
    }
}
