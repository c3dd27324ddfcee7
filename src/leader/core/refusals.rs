//! Proposals of the leader that the state machine refused. Each is tried again after a growing pause, is counted, and
//! shows in `explain` and `wait` until one of its kind is accepted.

use std::time::Duration;

use super::Core;
use crate::model::Error;
use crate::state::placement::Facts;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A decision is void when a change overtakes it. This many in a row, with no change of nodes or settings, are a fault.
const VOID_DECISIONS: u32 = 16;

#[derive(Default)]
pub(super) struct Refusals {
    pub facts: Streak,
    pub decisions: Streak,
    /// The refused batch, which holds deaths and reports and so can't be given up.
    unrecorded: Option<Facts>,
    void_decisions: u32,
}

/// The refusals since the last proposal of one kind that was accepted.
#[derive(Default)]
pub(super) struct Streak {
    count: u32,
    cause: String,
    pub retry_at: Duration,
}

impl Streak {
    fn add(&mut self, cause: &str, now: Duration) {
        self.retry_at = now + LONGEST_PAUSE.min(FIRST_PAUSE * (1 << self.count.min(10)));
        self.count = self.count.saturating_add(1);
        cause.clone_into(&mut self.cause);
    }

    fn sentence(&self, what: &str) -> Option<String> {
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

impl Refusals {
    pub fn facts_due(&self) -> Duration {
        (self.unrecorded.as_ref()).map_or(Duration::MAX, |_| self.facts.retry_at)
    }

    pub fn take_due_facts(&mut self, now: Duration) -> Option<Facts> {
        self.unrecorded.take_if(|_| self.facts.retry_at <= now)
    }

    pub fn decision_accepted(&mut self) {
        (self.decisions, self.void_decisions) = (Streak::default(), 0);
    }

    /// The next decision will be another one, and may be a failover, so it does not wait.
    pub fn topology_changed(&mut self) {
        (self.decisions.retry_at, self.void_decisions) = (Duration::ZERO, 0);
    }
}

impl Core {
    /// A sentence for each kind of proposal that is being refused.
    pub(crate) fn refusals(&self) -> Vec<String> {
        let facts = self.refusals.facts.sentence("the leader's news of nodes");
        let decisions = self.refusals.decisions.sentence("the planner's decision");
        facts.into_iter().chain(decisions).collect()
    }

    pub(super) fn facts_refused(&mut self, facts: Facts, error: &Error, now: Duration) {
        self.metrics.refusals_total += 1;
        self.refusals.facts.add(error.message(), now);
        self.refusals.unrecorded = Some(facts);
    }

    pub(super) fn decision_refused(&mut self, cause: &str, now: Duration) {
        self.metrics.refusals_total += 1;
        self.refusals.decisions.add(cause, now);
        self.planning.abandon_decision();
    }

    pub(super) fn decision_void(&mut self, now: Duration) {
        self.refusals.void_decisions = self.refusals.void_decisions.saturating_add(1);
        if self.refusals.void_decisions < VOID_DECISIONS {
            self.planning.abandon_decision();
        } else {
            self.decision_refused("none of its steps could be taken", now);
        }
    }
}
