//! Back-off for one kind of proposal that the state machine keeps refusing.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::model::Name;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(5);

/// A kind of proposal that is being refused, as users are told.
pub(super) struct Refusal {
    /// Empty if it concerns all.
    pub services: BTreeSet<Name>,
    pub sentence: String,
}

/// The refusals since a proposal of that kind was last accepted.
#[derive(Default)]
pub(super) struct Refusals {
    count: u32,
    cause: String,
    retry_at: Duration,
}

impl Refusals {
    pub fn add(&mut self, cause: &str, now: Duration) {
        self.retry_at = now + MAX_PAUSE.min(FIRST_PAUSE * (1 << self.count.min(10)));
        self.count = self.count.saturating_add(1);
        cause.clone_into(&mut self.cause);
    }

    pub fn retry_at(&self) -> Duration {
        self.retry_at
    }

    pub fn retry_now(&mut self) {
        self.retry_at = Duration::ZERO;
    }

    /// A sentence for `explain`, `wait` and the log, if there are any refusals.
    pub fn describe(&self, what: &str) -> Option<String> {
        let times = match self.count {
            0 => return None,
            1 => "once".to_owned(),
            count => format!("{count} times in a row"),
        };
        Some(format!(
            "the cluster refused {what} {times}, and the leader keeps trying: {}",
            self.cause
        ))
    }
}
