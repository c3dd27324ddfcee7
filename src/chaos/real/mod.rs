//! Real member and worker processes under faults. `run` directs: `stage` keeps the processes,
//! `faults` harms them, `workload` calls them, `record` notes it all, and `judge` checks that.

mod faults;
mod judge;
mod record;
mod run;
mod schedule;
mod stage;
mod stalls;
mod timeline;
mod together;
mod upgrade;
mod witness;
mod workload;

pub(crate) use faults::Fault;
pub(crate) use record::Raise;
pub(crate) use run::{Options, Progress, Report, run};
