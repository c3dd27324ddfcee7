//! Transactions: conditions, and the operations that follow from them.

use std::cmp::Ordering;

use bytes::Bytes;
use minicbor::{Decode, Encode};

use super::{Delete, Deleted, Entry, Get, KeyRange, LeaseId, Page, Put, Revision, Written};
use crate::model::{Token, cbor};

/// Operations that take effect together, under one revision, or not at all.
///
/// All conditions, those of nested transactions too, are evaluated before any operation runs. Each operation sees the
/// writes of those before it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[must_use]
pub struct Txn {
    #[n(0)]
    pub(crate) conditions: Vec<Condition>,
    #[n(1)]
    pub(crate) then: Vec<Op>,
    #[n(2)]
    pub(crate) otherwise: Vec<Op>,
    /// Only the outermost transaction has any.
    #[n(3)]
    pub(crate) fences: Vec<Fence>,
}

impl Txn {
    /// A transaction with no conditions and no operations.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a condition. All must hold for the transaction to succeed.
    pub fn when(mut self, condition: Condition) -> Self {
        self.conditions.push(condition);
        self
    }

    /// Adds an operation to run if the conditions hold.
    pub fn then(mut self, op: impl Into<Op>) -> Self {
        let op = self.hoist_fences(op.into());
        self.then.push(op);
        self
    }

    /// Adds an operation to run if they don't.
    pub fn otherwise(mut self, op: impl Into<Op>) -> Self {
        let op = self.hoist_fences(op.into());
        self.otherwise.push(op);
        self
    }

    /// Makes the transaction fail, and run neither branch, unless `token` belongs to the channel's current owner. On a
    /// nested transaction, this applies to the whole outermost one.
    pub fn as_owner(mut self, collection: &str, channel: u32, token: Token) -> Self {
        self.fences.push(Fence {
            collection: collection.to_owned(),
            channel,
            token,
        });
        self
    }

    fn hoist_fences(&mut self, mut op: Op) -> Op {
        if let Op::Txn(nested) = &mut op {
            self.fences.append(&mut nested.fences);
        }
        op
    }

    /// Whether neither branch can write, so that the log need not carry it.
    pub(crate) fn is_read_only(&self) -> bool {
        self.then.iter().chain(&self.otherwise).all(|op| match op {
            Op::Get(_) => true,
            Op::Put(_) | Op::Delete(_) => false,
            Op::Txn(nested) => nested.is_read_only(),
        })
    }

    /// Whether it consists of reads that all accept stale results.
    pub(crate) fn accepts_stale(&self) -> bool {
        let mut ops = self.then.iter().chain(&self.otherwise).peekable();
        self.fences.is_empty()
            && ops.peek().is_some()
            && ops.all(|op| matches!(op, Op::Get(get) if get.stale))
    }
}

/// Requires that `token` belongs to the channel's current owner.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Fence {
    #[n(0)]
    pub(crate) collection: String,
    #[n(1)]
    pub(crate) channel: u32,
    #[n(2)]
    pub(crate) token: Token,
}

/// One step of a transaction.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[non_exhaustive]
pub enum Op {
    /// A read.
    #[n(0)]
    Get(#[n(0)] Get),
    /// A write.
    #[n(1)]
    Put(#[n(0)] Put),
    /// A deletion.
    #[n(2)]
    Delete(#[n(0)] Delete),
    /// A nested transaction.
    #[n(3)]
    Txn(#[n(0)] Txn),
}

macro_rules! op_from {
    ($($kind:ident),*) => {$(
        impl From<$kind> for Op {
            fn from(op: $kind) -> Self {
                Self::$kind(op)
            }
        }
    )*};
}
op_from!(Get, Put, Delete, Txn);

/// A test of every key in a range.
///
/// Where the range holds no key, the numbers count as 0, and any test of the value fails.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Condition {
    #[n(0)]
    pub(crate) range: KeyRange,
    #[n(1)]
    pub(crate) comparison: Comparison,
    #[n(2)]
    pub(crate) operand: Operand,
}

impl Condition {
    /// The range holds no key.
    pub fn absent(range: impl Into<KeyRange>) -> Self {
        Self::version(range, Comparison::Equal, 0)
    }

    /// The range holds a key.
    pub fn exists(range: impl Into<KeyRange>) -> Self {
        Self::version(range, Comparison::Greater, 0)
    }

    /// The key has not been written or deleted since `entry` was read.
    pub fn unchanged(entry: &Entry) -> Self {
        Self::mod_revision(&entry.key, Comparison::Equal, entry.mod_revision)
    }

    /// Compares [`Entry::value`], in byte order.
    pub fn value(range: impl Into<KeyRange>, is: Comparison, value: impl AsRef<[u8]>) -> Self {
        Self::new(
            range,
            is,
            Operand::Value(Bytes::copy_from_slice(value.as_ref())),
        )
    }

    /// Compares [`Entry::version`].
    pub fn version(range: impl Into<KeyRange>, is: Comparison, version: i64) -> Self {
        Self::new(range, is, Operand::Version(version))
    }

    /// Compares [`Entry::create_revision`].
    pub fn create_revision(range: impl Into<KeyRange>, is: Comparison, revision: Revision) -> Self {
        Self::new(range, is, Operand::CreateRevision(revision))
    }

    /// Compares [`Entry::mod_revision`].
    pub fn mod_revision(range: impl Into<KeyRange>, is: Comparison, revision: Revision) -> Self {
        Self::new(range, is, Operand::ModRevision(revision))
    }

    /// The keys are attached to `lease`.
    pub fn leased(range: impl Into<KeyRange>, lease: LeaseId) -> Self {
        Self::new(range, Comparison::Equal, Operand::Lease(lease.get()))
    }

    fn new(range: impl Into<KeyRange>, comparison: Comparison, operand: Operand) -> Self {
        Self {
            range: range.into(),
            comparison,
            operand,
        }
    }
}

/// How an entry's field is compared with the given value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
#[non_exhaustive]
pub enum Comparison {
    /// The field equals it.
    #[n(0)]
    Equal,
    /// The field is greater.
    #[n(1)]
    Greater,
    /// The field is less.
    #[n(2)]
    Less,
    /// The field differs.
    #[n(3)]
    NotEqual,
}

impl Comparison {
    pub(crate) fn accepts(self, ordering: Ordering) -> bool {
        match self {
            Self::Equal => ordering.is_eq(),
            Self::Greater => ordering.is_gt(),
            Self::Less => ordering.is_lt(),
            Self::NotEqual => ordering.is_ne(),
        }
    }
}

/// A field of an entry, with the value that it is compared to.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) enum Operand {
    #[n(0)]
    Version(#[n(0)] i64),
    #[n(1)]
    CreateRevision(#[n(0)] Revision),
    #[n(2)]
    ModRevision(#[n(0)] Revision),
    #[n(3)]
    Value(#[cbor(n(0), with = "cbor::bytes")] Bytes),
    #[n(4)]
    Lease(#[n(0)] i64),
}

/// The result of a [`Txn`].
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[non_exhaustive]
pub struct TxnResult {
    /// The store's revision afterwards; 0 in a nested result.
    #[n(0)]
    pub revision: Revision,
    /// Whether the conditions held.
    #[n(1)]
    pub succeeded: bool,
    /// One result for each operation of the branch that ran.
    #[n(2)]
    pub results: Vec<OpResult>,
}

/// The result of one [`Op`].
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[non_exhaustive]
pub enum OpResult {
    /// The result of a read.
    #[n(0)]
    Get(#[n(0)] Page),
    /// The result of a write.
    #[n(1)]
    Put(#[n(0)] Written),
    /// The result of a deletion.
    #[n(2)]
    Delete(#[n(0)] Deleted),
    /// The result of a nested transaction.
    #[n(3)]
    Txn(#[n(0)] TxnResult),
}
