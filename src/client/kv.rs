//! The requests and responses of the key-value [`Store`](super::Store).

pub use super::store::{Lease, Watcher};
pub use crate::model::kv::{
    Comparison, Condition, Delete, Deleted, Entry, Event, Get, KeyRange, LeaseId, LeaseStatus, Op,
    OpResult, Order, Page, Put, Revision, SortBy, Txn, TxnResult, Watch, Written,
};
