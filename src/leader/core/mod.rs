//! The leader's decisions in one term. There is no I/O and no clock here, so the simulator runs the
//! code that ships. docs/leases.md lists the parts, and follows a failover through them.
//!
//! The driver creates a [`Core`] once all entries of earlier terms are applied, and keeps it for the
//! whole term. It passes each [`Input`] to [`Core::handle`], with a monotonic time read *after* the
//! input arrived; executes [`Core::take_effects`] in order; and passes [`Input::Tick`] at
//! [`Core::deadline`].

mod admission;
mod context;
mod countdowns;
mod decisions;
mod dirty_nodes;
mod expiry;
mod fact_queue;
mod history;
mod interface;
mod join_window;
mod leases;
mod limits;
mod load;
mod metrics;
mod pending_views;
mod plan_job;
mod planning;
mod predecessors;
mod quorum;
mod readiness;
mod reconciler;
mod refusals;
mod service_jobs;
mod session;
mod sessions;
mod standbys;
mod term;
#[cfg(test)]
pub(super) mod tests;
mod view;

pub(crate) use interface::{Effect, Input, StreamId, ViewId};
pub(crate) use limits::Limits;
pub(crate) use metrics::Metrics;
pub(crate) use term::Core;
pub(crate) use view::LeaderView;
