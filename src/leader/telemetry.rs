//! What the leader's loop publishes for other tasks: its metrics, and a counter that shows it is live.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};

use super::core::Metrics;

#[derive(Default)]
pub(super) struct Telemetry {
    metrics: Mutex<Metrics>,
    progress: AtomicU64,
}

impl Telemetry {
    pub fn metrics(&self) -> MutexGuard<'_, Metrics> {
        self.metrics.lock()
    }

    pub fn progress(&self) -> u64 {
        self.progress.load(Relaxed)
    }

    pub fn count_progress(&self) {
        self.progress.fetch_add(1, Relaxed);
    }
}
