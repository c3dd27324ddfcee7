//! Problems that this member has detected in itself. Readiness, probes and metrics report them.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::model::Error;

#[derive(Clone, Copy)]
pub(super) enum Alarm {
    DiskStalled,
    LeaderLoopStalled,
    /// Another member had a different state at the same log index.
    DigestMismatch,
}

#[derive(Default)]
pub(super) struct Alarms {
    raised: [AtomicBool; 3],
    /// A term in which this member, as leader, learned that the cluster's data was rolled back, and the error to show.
    rollback: Mutex<Option<(u64, Error)>>,
}

impl Alarms {
    pub fn is_raised(&self, alarm: Alarm) -> bool {
        self.raised[alarm as usize].load(Relaxed)
    }

    /// Returns whether that changed the alarm.
    pub fn set(&self, alarm: Alarm, raised: bool) -> bool {
        self.raised[alarm as usize].swap(raised, Relaxed) != raised
    }

    /// Records and logs the first report of each term.
    pub fn report_rollback(&self, term: u64, error: &Error) {
        let mut known = self.rollback.lock();
        if known.as_ref().is_none_or(|(known, _)| *known != term) {
            tracing::error!("{error}");
            *known = Some((term, error.clone()));
        }
    }

    pub fn rollback_in(&self, term: u64) -> Option<Error> {
        let (reported_in, error) = self.rollback.lock().clone()?;
        (reported_in == term).then_some(error)
    }
}
