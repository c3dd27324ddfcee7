//! The leader's decisions in one term, without I/O or a clock, so that the simulator runs the code
//! that ships.
//!
//! The driver makes a [`Core`] once all entries of earlier terms are applied, and keeps it for the
//! whole term. It hands [`Core::handle`] each [`Input`], with a monotonic time read *after* the
//! input arrived; carries out [`Core::take_effects`] in order; and hands it [`Input::Tick`] at
//! [`Core::deadline`].

mod admission;
mod feed;
mod leases;
mod limits;
mod outbox;
mod planning;
mod quorum;
mod refusals;
mod rollback;
mod sessions;
mod signals;
mod survey;
mod term;
#[cfg(test)]
mod tests;
mod window;

pub(crate) use limits::Limits;
pub(crate) use signals::{Effect, Input, Metrics, StreamId, ViewId};
pub(crate) use survey::LeaderView;
pub(crate) use term::Core;
