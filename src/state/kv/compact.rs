//! Compaction. Raising the oldest readable revision is instant; the versions that this makes
//! unreachable are then freed by sweeps of bounded length.

use std::ops::Bound;
use std::sync::Arc;

use super::Store;
use super::version::Version;
use crate::model::Settings;
use crate::model::kv::{Refusal, Revision};

/// Automatic compaction moves this many revisions at a time, so that most writes do none of it.
const STRIDE: Revision = 64;
/// Compacted changes this recent stay in memory while history is small. A watch that is keeping up
/// then survives a compaction that lands in the same instant as the events it has yet to send.
const GRACE_REVISIONS: Revision = 256;
const GRACE_BYTES: u64 = 1 << 20;
/// History may take as many bytes as the quota, and at least these.
const MIN_HISTORY_BYTES: u64 = 16 << 20;

impl Store {
    pub(super) fn compact(&mut self, revision: Revision) -> Result<(), Refusal> {
        if revision <= self.clock.compacted {
            return Err(Refusal::Compacted);
        }
        if revision > self.clock.revision {
            return Err(Refusal::FutureRevision);
        }
        self.clock.compacted = revision;
        Ok(())
    }

    /// Whether a sweep would compact or free anything.
    pub(crate) fn needs_sweep(&self, settings: &Settings) -> bool {
        self.due_compaction(settings).is_some() || self.next_to_sweep(settings).is_some()
    }

    /// Compacts as the settings ask, and passes over at most `steps` changes to free what they
    /// replaced.
    pub(super) fn sweep(&mut self, settings: &Settings, steps: usize) {
        if let Some(revision) = self.due_compaction(settings) {
            self.clock.compacted = revision;
        }
        for _ in 0..steps {
            let Some(change) = self.next_to_sweep(settings).cloned() else {
                break;
            };
            if let Some(replaced) = self.older_than(&change.key, change.stamp).cloned() {
                self.forget(&replaced);
            }
            if !change.is_live() {
                self.forget(&change);
            }
            self.clock.swept = change.stamp;
            self.clock.compacted = self.clock.compacted.max(change.stamp.revision + 1);
        }
    }

    fn due_compaction(&self, settings: &Settings) -> Option<Revision> {
        let kept = Revision::try_from(settings.kv_history)
            .ok()
            .filter(|&kept| kept > 0)?;
        let target = self.clock.revision - kept;
        (target >= self.clock.compacted.max(0) + STRIDE.min(kept)).then_some(target)
    }

    /// The oldest change not yet swept, if its time has come. The newest revision's never has,
    /// nor has that of a pending deletion, whose teardown needs the versions around it.
    fn next_to_sweep(&self, settings: &Settings) -> Option<&Arc<Version>> {
        let clock = self.clock;
        let before = if self.history_bytes > settings.kv_quota.max(MIN_HISTORY_BYTES) {
            clock.revision
        } else if self.history_bytes > GRACE_BYTES {
            clock.compacted
        } else {
            clock
                .compacted
                .min((clock.revision - GRACE_REVISIONS) / STRIDE * STRIDE)
        };
        let pending = self.pending.deletions.get_min();
        let before = pending.map_or(before, |(last, _)| before.min(last.revision));
        if before <= clock.swept.revision {
            return None;
        }
        let (stamp, change) = self
            .log
            .range((Bound::Excluded(clock.swept), Bound::Unbounded))
            .next()?;
        (stamp.revision < before).then_some(change)
    }
}
