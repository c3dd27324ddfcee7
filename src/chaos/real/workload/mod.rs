//! The clients that call the cluster during the faults, and note what they see.

mod caller;
pub(super) mod causes;
mod checkpoints;
pub(super) mod clients;
pub(super) mod digests;
pub(super) mod elastic;
mod etcd;
pub(super) mod keys;
mod leases;
pub(super) mod observer;
pub(super) mod operator;
mod ranges;
mod watchers;
