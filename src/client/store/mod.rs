//! The handle to the key-value store, the same over gRPC and on an embedded member.

mod handle;
mod lease;
mod responses;
mod typed;
mod watcher;

pub use handle::Store;
pub use lease::Lease;
pub use watcher::Watcher;
