//! The clients that call the cluster during the faults, and note what they see.

pub(super) mod keys;
pub(super) mod observer;
pub(super) mod operator;
