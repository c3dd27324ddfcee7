//! Watches: who is due events, and the streams that carry them.

mod hub;
mod outgoing;
mod session;
mod table;

pub(super) use hub::Hub;
pub(super) use outgoing::Outgoing;
pub(super) use session::{Dialect, Session};
