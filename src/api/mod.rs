//! gRPC, the etcd API and HTTP: decode, authorise, call, encode.

pub(crate) mod listener;
pub(crate) mod security;
