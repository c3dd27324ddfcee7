//! Members, workers and client commands as real processes on loopback.
//!
//! ```ignore
//! let cluster = Cluster::start(3);
//! cluster.worker("w1", "--load-delay 100ms");
//! cluster.run("collection create books --channels 4 --wait");
//! cluster.kill(&cluster.leader());
//! until("four grants", || cluster.events("w1").len() == 4);
//! ```

mod cluster;
mod command;
mod event;
mod placement;
mod processes;
mod releases;
mod slots;
mod wait;

pub use cluster::Cluster;
pub use command::{Outcome, Words, attempt, shardwright};
pub use event::{Event, now_ms};
pub use placement::{column, count, row, rows};
pub use releases::{Build, release_1};
pub use shardwright::testbed::{ANY, Exit, Flow, Port, Signal};
pub use wait::{PATIENCE, eventually, throughout, until};
