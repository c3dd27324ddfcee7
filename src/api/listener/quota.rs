//! Counts something of which there may be only so many at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

pub(super) struct Quota {
    used: AtomicUsize,
    pub most: usize,
}

/// One unit of a quota, given back when dropped.
pub(super) struct Permit(Arc<Quota>);

impl Quota {
    pub(super) fn new(most: usize) -> Arc<Self> {
        let used = AtomicUsize::new(0);
        Arc::new(Self { used, most })
    }

    /// Never waits: a queue would only turn overload into delay.
    pub(super) fn take(self: &Arc<Self>) -> Option<Permit> {
        let more = |used| (used < self.most).then_some(used + 1);
        let taken = self
            .used
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, more);
        taken.ok().map(|_| Permit(self.clone()))
    }

    pub(super) fn used(&self) -> usize {
        self.used.load(Ordering::Relaxed)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.used.fetch_sub(1, Ordering::Relaxed);
    }
}
