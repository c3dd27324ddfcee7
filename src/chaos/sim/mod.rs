//! The shipped state machine, planner, leader core and worker core, on simulated time.
//!
//! Raft is not in here: `log` stands in for it with what it promises. Nothing reads a clock, a
//! hash map's order or the system's randomness, so one seed gives one history.

mod client_driver;
mod clients;
mod clock;
mod fault;
mod injector;
mod leader_driver;
mod leaders;
mod limits;
mod log;
mod network;
mod operator;
mod raft;
mod recovery;
mod router;
mod run;
#[cfg(test)]
mod scenario;
mod store_driver;
mod takeover;
#[cfg(test)]
mod tests;
mod transport;
mod worker_driver;
mod workers;
mod world;

pub(crate) use fault::Fault;
pub(crate) use run::{Options, Report, run};
