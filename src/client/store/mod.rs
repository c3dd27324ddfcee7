//! The handle to the key-value store, the same over gRPC and on an embedded member.

mod handle;
mod lease;
mod responses;
mod typed;
mod watcher;

pub use handle::Store;
pub use lease::Lease;
pub use watcher::Watcher;

/// `rpc!(Method, method)`, of the store's own service.
macro_rules! rpc {
    ($name:ident, $method:ident) => {
        $crate::client::call::Rpc {
            path: concat!("/shardwright.store.v1.Store/", stringify!($name)),
            local: |local, request| local.store.$method(request),
        }
    };
}
use rpc;
