//! Watches: who is due events, and the streams that carry them.

mod hub;
mod session;
mod table;

pub(super) use hub::Hub;
pub(super) use session::{Dialect, Session};
