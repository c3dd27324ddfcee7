//! What nodes report about their load. The core only queues reports, in the `inbox`. Each planning
//! job then has the `tracker` average them, so that no number of reports delays a heartbeat.

mod average;
mod inbox;
mod tracker;

pub(crate) use inbox::{LoadBatch, LoadInbox};
pub(crate) use tracker::{LoadOutput, LoadTracker};
