//! A node's decisions, without I/O or a clock, so that the simulator runs the code that ships.
//!
//! The driver hands [`Core::handle`] each [`Input`], with the node's monotonic time read *after* the input arrived;
//! carries out [`Core::take_effects`] in order; and hands it [`Input::Tick`] at [`Core::deadline`].

mod holdings;
mod link;
mod node;
mod signals;
#[cfg(test)]
pub(super) mod tests;

pub(crate) use node::Core;
pub(crate) use signals::{Call, Effect, Input, Step, Ticket};
pub use signals::{EventKind, Exit};
