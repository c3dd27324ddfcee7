//! openraft, the peer transport, proposals and membership. It does not know what a command means.

mod append;
mod convert;
mod copies;
mod core;
mod errors;
mod forward;
mod founding;
mod handle;
mod health;
mod membership;
mod monitor;
mod network;
mod options;
mod peers;
mod probe;
mod propose;
mod read;
mod seating;
mod service;
mod succession;
mod tasks;
#[cfg(all(test, feature = "chaos"))]
mod tests;
mod transport;
mod upgrade;
mod upkeep;
mod views;
mod watchdog;

pub(crate) use handle::Consensus;
pub(crate) use options::{
    Bootstrap, Options, SnapshotLimits, Timing, check_initial_members, check_member_id,
};
pub(crate) use transport::Transport;
pub(crate) use views::{Leader, Leadership, MemberInfo, MemberStatus, Metrics, Role, Upgrade};
