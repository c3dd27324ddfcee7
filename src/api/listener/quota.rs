//! A limit on concurrent connections, requests or streams.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::rejection::Rejection;

pub(crate) struct Quota {
    what: &'static str,
    used: AtomicUsize,
    limit: usize,
}

/// One unit of a quota, given back when dropped.
pub(super) struct Permit(Arc<Quota>);

impl Quota {
    pub(super) fn new(what: &'static str, limit: usize) -> Arc<Self> {
        let used = AtomicUsize::new(0);
        Arc::new(Self { what, used, limit })
    }

    /// Never waits: a queue would only turn overload into delay.
    pub(super) fn take(self: &Arc<Self>) -> Result<Permit, Rejection> {
        let (what, limit) = (self.what, self.limit);
        let more = |used| (used < limit).then_some(used + 1);
        match self.used.fetch_update(Relaxed, Relaxed, more) {
            Ok(_) => Ok(Permit(self.clone())),
            Err(_) => Err(Rejection::Overloaded { what, limit }),
        }
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit
    }

    pub(crate) fn used(&self) -> usize {
        self.used.load(Relaxed)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.used.fetch_sub(1, Relaxed);
    }
}
