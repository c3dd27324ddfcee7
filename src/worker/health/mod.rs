//! What an orchestrator needs to know of a worker: whether it is alive, whether it is ready, and its metrics.

mod handle;
mod metrics;
mod server;
mod status;

pub use handle::{Health, NotReady};
pub(super) use status::{NodeStatus, Progress};
