//! The public Rust API, against clusters inside this process.

#![cfg(feature = "server")]

mod client;
mod guest;
mod member;
mod placement;
mod replicas;
mod router;
mod store;
mod support;
mod worker;
