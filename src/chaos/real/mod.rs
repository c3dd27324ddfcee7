//! Real member and worker processes under faults. `run` directs: `stage` keeps the processes,
//! `faults` harms them, `workload` calls them, `record` notes it all, and `checks` judges.

mod checks;
mod faults;
mod record;
mod run;
mod schedule;
mod stage;
mod timeline;
mod together;
mod witness;
mod workload;

pub(crate) use faults::Fault;
pub(crate) use run::{Options, Progress, Report, run};
