//! The worker library: implement [`Handler`], start a [`Worker`], and it does registration, heartbeats, leader changes,
//! lease loss and draining. [`dispatch`] shares one physical stream among the channels that it is given.

mod assignment;
mod background;
mod calls;
pub(crate) mod core;
pub mod dispatch;
mod driver;
mod events;
mod handler;
mod health;
mod key_sample;
mod members;
mod node;
mod options;
mod ownership;
mod state_dir;
mod stream;
mod usage;

pub use self::core::{EventKind, Exit};
#[doc(no_inline)]
pub use crate::client::{HashRange, RangeCheckpoint};
pub use crate::model::protocol::Peer;
pub use assignment::Assignment;
pub use events::{Event, Events};
pub use handler::{Handler, LoadError};
pub use health::{Health, NotReady};
pub use node::{Worker, WorkerBuilder};
pub use ownership::Ownership;
