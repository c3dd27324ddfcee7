//! The gRPC services of the key-value store: etcd's, and the native `Store` service.

mod alarms;
mod auth;
mod cluster;
mod election;
mod errors;
mod health;
mod keyspace;
mod kv;
mod lease;
mod lock;
mod maintenance;
mod require_leader;
mod store;
mod watch;
mod watch_session;
mod watches;

pub(crate) use keyspace::Keyspace;
