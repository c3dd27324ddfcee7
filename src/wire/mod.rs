//! Generated protobuf, and its conversions to `model` types.

#[cfg(feature = "server")]
mod changes;
pub(crate) mod dial;
pub(crate) mod etcd;
#[cfg(feature = "server")]
pub(crate) mod peer;
pub(crate) mod raw;
mod retry;
mod stamp;
mod status;
mod views;
mod worker;

/// The public protocol.
#[allow(clippy::all, reason = "generated")]
pub(crate) mod v1 {
    tonic::include_proto!("shardwright.v1");
}

#[cfg(feature = "server")]
pub(crate) use changes::ChangeRequest;
pub(crate) use dial::check_address;
pub(crate) use retry::{Backoff, LogThrottle};
pub(crate) use stamp::ClusterHeader;
pub(crate) use views::FromWire;

/// The answers of a streaming call.
pub(crate) type Pages<T> = futures::stream::BoxStream<'static, Result<T, tonic::Status>>;
