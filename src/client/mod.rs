//! The client library: [`Client`] changes and inspects placement, [`Router`] follows routes, and
//! [`Store`] reads and writes keys.

pub(crate) mod attempts;
pub(crate) mod call;
mod changes;
mod follow;
mod handle;
pub mod kv;
mod maintenance;
mod options;
mod probe;
mod queries;
mod remote;
mod requests;
mod router;
mod sessions;
mod store;
mod table;

pub use follow::Updates;
pub use handle::Client;
pub(crate) use handle::DialOptions;
pub use options::{ClientOptions, DEFAULT_ENDPOINT};
pub use requests::{
    AssignmentFilter, CollectionOptions, Commit, GroupOptions, LoadOptions, Manifest, NewSegment,
    Selection, Subject,
};
pub use router::{Picked, Router};
pub use store::Store;
pub use table::channel_of;

pub use crate::model::view::*;
