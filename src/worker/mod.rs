//! The worker library and the dispatcher.

pub(crate) mod core;
pub mod dispatch;

pub use self::core::{EventKind, Exit};
