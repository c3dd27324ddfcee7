//! The key-value store: entries with their history, transactions and leases.

mod answer_size;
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
pub(crate) use answer_size::{reads_of_command, reads_of_txn};
pub(crate) use apply::check_fences;
pub(crate) use lease::{Lease, LeaseChange};
pub(crate) use read::Budget;
pub(crate) use store::Store;
