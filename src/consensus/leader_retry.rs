//! Picks the leader for each attempt of a call, and waits through an election if there is none.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::core::Core;
use super::errors;
use super::leader_tracker::Target;
use crate::model::Error;

/// The pause between two attempts on the same leader.
const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// The retry state of one call.
pub(super) struct LeaderRetry<'a> {
    core: &'a Core,
    deadline: Option<Instant>,
    last_error: Option<Error>,
}

impl<'a> LeaderRetry<'a> {
    pub fn new(core: &'a Core) -> Self {
        Self {
            core,
            deadline: None,
            last_error: None,
        }
    }

    /// The leader to try next, or the error to give up with.
    pub async fn next(&mut self) -> Result<Target, Error> {
        let core = self.core;
        if let (None, Some(target)) = (&self.last_error, core.leadership.target()) {
            return Ok(target);
        }
        let deadline = *self
            .deadline
            .get_or_insert_with(|| Instant::now() + core.options.timing.request_timeout());
        let mut views = core.leadership.subscribe();
        loop {
            if core.lifecycle.is_halted() {
                return Err(errors::stopped());
            }
            let _ = timeout(RETRY_PAUSE, views.changed()).await;
            match (core.leadership.target(), Instant::now() < deadline) {
                (Some(target), true) => return Ok(target),
                (None, true) => {}
                (Some(_), false) => {
                    return Err(self.last_error.take().unwrap_or_else(errors::not_leading));
                }
                (None, false) => return Err(core.no_leader()),
            }
        }
    }

    /// Records why the last attempt failed.
    pub fn failed(&mut self, error: Error) {
        self.last_error = Some(error);
    }
}
