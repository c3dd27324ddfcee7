//! Real member and worker processes under faults. `run` directs: `stage` keeps the processes,
//! `faults` harms them, `workload` calls them, `record` notes it all, and `evaluate` checks that.

mod cluster;
mod concurrently;
mod context;
mod evaluate;
mod fault;
mod injector;
mod log_parser;
mod options;
mod record;
mod run;
mod schedule;
mod stalls;
mod timeline;
mod upgrade;
mod workload;

pub(crate) use fault::Fault;
pub(crate) use options::Options;
pub(crate) use record::Raise;
pub(crate) use run::{Progress, Report, run};
