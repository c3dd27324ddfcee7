//! Generated protobuf, and its conversions to `model` types.

pub(crate) mod dial;
pub(crate) mod etcd;
#[cfg(feature = "server")]
pub(crate) mod peer;
