//! When the nodes that asked for it are told whether they are ready. The planner's job gives the verdicts.

use std::time::Duration;

/// The least time between two rounds of verdicts, which bounds their cost and the messages to a node.
const INTERVAL: Duration = Duration::from_millis(250);
/// A new planner counts no node as ready until it has looked at everything. Nodes keep the last leader's verdict, so
/// for this long they are not told "not ready", so that an election takes none out of service.
const WARM_UP: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct ReadinessTimer {
    next_round: Duration,
    /// Set by the term's first job.
    warm_at: Option<Duration>,
}

impl ReadinessTimer {
    /// Call as each job begins. Returns whether that job should give verdicts, and when another job
    /// must run so that the last change is not missed.
    pub fn begin_job(&mut self, wanted: bool, now: Duration) -> (bool, Duration) {
        let warm_at = *self.warm_at.get_or_insert(now + WARM_UP);
        if !wanted {
            return (false, Duration::MAX);
        }
        if now < self.next_round {
            return (false, self.next_round);
        }
        self.next_round = now + INTERVAL;
        (
            true,
            if now < warm_at {
                warm_at
            } else {
                Duration::MAX
            },
        )
    }

    /// Whether a verdict of "not ready", from a job that began at `began`, should be sent.
    pub fn is_warm(&self, began: Duration) -> bool {
        self.warm_at.is_some_and(|warm_at| warm_at <= began)
    }
}
