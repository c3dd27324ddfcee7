//! Shardwright decides which worker holds which shard.

#[cfg(feature = "server")]
mod api;
#[cfg(feature = "chaos")]
mod chaos;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
pub mod client;
#[cfg(feature = "server")]
mod consensus;
#[cfg(feature = "server")]
mod leader;
#[cfg(feature = "server")]
pub mod member;
mod model;
#[cfg(feature = "server")]
mod plan;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod rig;
#[cfg(feature = "server")]
mod state;
#[cfg(feature = "server")]
mod storage;
mod wire;
pub mod worker;

pub use client::Client;
pub use model::{Error, ErrorKind, Kind, Token};
pub use wire::dial::Credentials;
