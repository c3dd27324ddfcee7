//! The history's typed events, their causes, and queries for them.

mod attempt;
mod cause;
mod event;
mod query;
mod sentences;

pub(crate) use super::view::{ActorSource, CauseKind, HistoryKind};
pub(crate) use attempt::Attempt;
pub(crate) use cause::{Actor, Cause};
pub(crate) use event::{Event, Stage, Transition};
pub(crate) use query::{Cursor, Query};
