//! The key-value store: entries with their history, transactions and leases.

mod apply;
mod compact;
mod history;
mod lease;
mod read;
mod records;
mod store;
#[cfg(test)]
mod tests;
mod txn;
mod version;
mod write;

pub(crate) use crate::model::kv::{Command, Reply};
pub(crate) use apply::check_fences;
pub(crate) use lease::{Lease, LeaseChange};
pub(crate) use read::Budget;
pub(crate) use store::Store;
