//! Finds the events that each watch on keys has yet to be sent.

mod hub;
mod outgoing;
mod table;

pub(super) use hub::{Delivery, Subscription, WatchHub};
pub(super) use outgoing::{LazyResponse, RestOfRevision, run_limited};
pub(super) use table::Serial;
