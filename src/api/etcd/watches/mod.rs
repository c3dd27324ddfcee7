//! Finds the events that each watch on keys has yet to be sent.

mod hub;
mod outgoing;
mod table;

pub(super) use hub::{Delivery, Feed, Hub};
pub(super) use outgoing::{Outgoing, RestOfRevision, in_turn};
pub(super) use table::Serial;
