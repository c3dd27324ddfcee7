//! Counts something of which there may be only so many at once.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::refusal::Refusal;

pub(crate) struct Quota {
    what: &'static str,
    used: AtomicUsize,
    most: usize,
}

/// One unit of a quota, given back when dropped.
pub(super) struct Permit(Arc<Quota>);

impl Quota {
    pub(super) fn new(what: &'static str, most: usize) -> Arc<Self> {
        let used = AtomicUsize::new(0);
        Arc::new(Self { what, used, most })
    }

    /// Never waits: a queue would only turn overload into delay.
    pub(super) fn take(self: &Arc<Self>) -> Result<Permit, Refusal> {
        let (what, most) = (self.what, self.most);
        let more = |used| (used < most).then_some(used + 1);
        match self.used.fetch_update(Relaxed, Relaxed, more) {
            Ok(_) => Ok(Permit(self.clone())),
            Err(_) => Err(Refusal::Overloaded { what, most }),
        }
    }

    pub(crate) fn limit(&self) -> usize {
        self.most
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
