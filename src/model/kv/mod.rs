//! The key-value store's types: entries, ranges, operations and their results.

mod check;
mod command;
mod entry;
pub(crate) mod limits;
mod op;
mod range;
mod refusal;
mod txn;
mod watch;

pub(crate) use command::{Checkpoint, Command, LeaseGrant, Reply};
pub use entry::{Entry, LeaseId, LeaseStatus, Revision};
pub use op::{Delete, Deleted, Get, Order, Page, Put, SortBy, Written};
pub use range::KeyRange;
pub(crate) use refusal::Refusal;
pub use txn::{Comparison, Condition, Op, OpResult, Txn, TxnResult};
pub(crate) use txn::{Fence, Operand};
pub use watch::{Event, Watch};
