//! The shipped state machine, planner, leader core and worker core, on simulated time.
//!
//! Raft is not in here: `log` stands in for it with what it promises. Nothing reads a clock, a
//! hash map's order or the system's randomness, so one seed gives one history.

mod calm;
mod clients;
mod clock;
mod faults;
mod leaders;
mod limits;
mod log;
mod network;
mod operator;
mod relief;
mod router;
mod run;
mod store;
#[cfg(test)]
mod tests;
mod workers;
mod world;

pub(crate) use faults::Fault;
pub(crate) use run::{Options, Report, run};
