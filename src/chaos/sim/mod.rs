//! The shipped state machine, planner, leader core and worker core, on simulated time.
//!
//! Raft itself is not simulated: `log` and `raft` model its guarantees. Nothing depends on a real
//! clock, hash order or system randomness, so one seed gives one history. `World` holds the state
//! of each part, and the `*_driver` files connect the parts to its event queue.

mod access;
mod causes;
mod client_driver;
mod clients;
mod clock;
mod elastic;
mod fault;
mod injector;
mod leader_driver;
mod leaders;
mod limits;
mod log;
mod network;
mod operator;
mod process_id;
mod raft;
mod recovery;
mod replay;
mod rolls;
mod router;
mod run;
#[cfg(test)]
mod scenario;
mod services;
mod standbys;
mod state_dir_driver;
mod state_dirs;
mod store_driver;
mod takeover;
#[cfg(test)]
mod tests;
mod trace;
mod traffic;
mod traffic_driver;
mod transport;
mod worker_driver;
mod workers;
mod world;
mod zones;

pub(crate) use fault::Fault;
pub(crate) use replay::replay;
pub(crate) use run::{Options, Report, run};
pub(crate) use trace::Trace;
