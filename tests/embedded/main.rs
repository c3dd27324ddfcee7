//! The public Rust API, against clusters inside this process.

#![cfg(feature = "server")]

mod client;
mod host;
mod load;
mod member;
mod placement;
mod replicas;
mod resources;
mod router;
mod store;
mod support;
mod worker;
