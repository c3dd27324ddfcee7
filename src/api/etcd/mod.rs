//! The gRPC services of the key-value store: etcd's, and the native `Store` service.

mod cluster;
mod errors;
mod keyspace;
mod kv;
mod lease;
mod store;
mod watch;
mod watch_session;
mod watches;

pub(crate) use keyspace::Keyspace;
