//! Real processes on loopback, and a network between them that can be made to fail. `dev`, `chaos`
//! and the crate's own tests share it. It is not part of the public API.

mod network;
mod port;
mod process;
mod program;
mod relay;
mod sender;

pub use network::{ANY, Flow, Network, Rule};
pub use port::Port;
pub use process::{Exit, Process, Signal};
pub use program::{last_words, ourselves, shielded};
