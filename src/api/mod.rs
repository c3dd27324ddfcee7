//! gRPC, the etcd API and HTTP: decode, authorise, call, encode.

mod changes;
mod cluster;
pub(crate) mod etcd;
mod forward;
mod handle;
pub(crate) mod listener;
mod listings;
mod memory;
pub(crate) mod monitor;
mod placement;
pub(crate) mod security;
mod streams;
mod surveys;
mod views;
mod watches;
mod workers;

pub(crate) use handle::{Api, now_ms, shutting_down};
pub(crate) use monitor::Monitor;
