//! Generated protobuf, and its conversions to `model` types.

pub(crate) mod dial;
pub(crate) mod etcd;
