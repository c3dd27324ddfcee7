//! Views that a round has begun, and that wait for the services with jobs of their own to catch up with it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::context::Context;
use super::interface::{Effect, ViewId};
use super::service_jobs::{Round, ServiceJobs};
use super::view::{LeaderView, Unrecorded};
use crate::model::Name;
use crate::plan::PlannerState;

/// After this, a view shows a service as of its last job, and says that it is being planned.
pub(super) const MAX_VIEW_WAIT: Duration = Duration::from_millis(500);

pub(super) struct PendingView {
    pub ids: Vec<ViewId>,
    pub unrecorded: Unrecorded,
    pub round: Round,
    pub ended: Duration,
    /// The round's snapshot, and the services that it lacks.
    pub state: PlannerState,
    pub separate: Vec<Name>,
}

/// The driver bounds the number of requests.
#[derive(Default)]
pub(super) struct PendingViews(VecDeque<PendingView>);

impl PendingViews {
    pub fn push(&mut self, view: PendingView) {
        self.0.push_back(view);
    }

    pub fn due(&self) -> Duration {
        (self.0.front()).map_or(Duration::MAX, |view| view.ended + MAX_VIEW_WAIT)
    }

    pub fn respond(&mut self, jobs: &ServiceJobs, cx: &mut Context) {
        let now = cx.now;
        let is_ready = |view: &mut PendingView| {
            let mut separate = view.separate.iter();
            view.ended + MAX_VIEW_WAIT <= now
                || separate.all(|name| jobs.has_caught_up(name, view.round))
        };
        while let Some(mut pending) = self.0.pop_front_if(is_ready) {
            for name in &pending.separate {
                jobs.add_state(name, pending.round, &mut pending.state);
            }
            let view = Arc::new(LeaderView::new(pending.state, pending.unrecorded));
            let respond = |id| Effect::View(id, Ok(view.clone()));
            cx.effects.extend(pending.ids.into_iter().map(respond));
        }
    }
}
