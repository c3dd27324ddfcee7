//! The key-value store's services: etcd's, and our own beside them.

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
