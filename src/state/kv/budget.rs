//! How much work one request may do. All of it is counted in keys and bytes, so that every member
//! refuses or defers the same commands.

use crate::model::kv::{Entry, Refusal, limits};

/// How much a request may still read, return and delete.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    kind: BudgetKind,
    keys: usize,
    bytes: usize,
    /// Keys that may be deleted one by one. A larger deletion is torn down in steps.
    deletions: u64,
    /// A deletion this small is never worth deferring.
    small_deletion: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum BudgetKind {
    Read,
    Write,
    /// Cluster version 1 charges for all that a range holds, deleted keys too, and for nothing else.
    WriteV1,
}

impl Budget {
    /// For a read that has a thread to itself.
    pub(crate) const FULL: Self = Self {
        kind: BudgetKind::Read,
        keys: usize::MAX,
        bytes: limits::RESPONSE_BYTES,
        deletions: u64::MAX,
        small_deletion: 0,
    };
    /// For a read on the async runtime, which must not block it for long.
    pub(crate) const BRIEF: Self = Self {
        keys: 2048,
        ..Self::FULL
    };
    /// For a command under cluster version 1, which deletes any number of keys at once.
    pub(super) const WRITE_V1: Self = Self {
        kind: BudgetKind::WriteV1,
        keys: limits::TXN_READ_KEYS,
        ..Self::FULL
    };

    /// For a command from cluster version 2.
    pub(super) fn write(step_keys: u32) -> Self {
        Self {
            kind: BudgetKind::Write,
            keys: limits::WRITE_READ_KEYS,
            bytes: limits::WRITE_RESPONSE_BYTES,
            deletions: step_keys.into(),
            small_deletion: u64::from(step_keys / 64).max(1),
        }
    }

    /// Whether it is for a command under cluster version 1.
    pub(super) fn is_v1(&self) -> bool {
        self.kind == BudgetKind::WriteV1
    }

    /// Accounts for starting to read a range that holds so many `versions`.
    pub(super) fn open_range(&mut self, versions: impl FnOnce() -> u64) -> Result<(), Refusal> {
        match self.kind {
            BudgetKind::WriteV1 => self.spend(usize::try_from(versions()).unwrap_or(usize::MAX)),
            BudgetKind::Read | BudgetKind::Write => Ok(()),
        }
    }

    pub(crate) fn visit(&mut self, keys: usize) -> Result<(), Refusal> {
        match self.kind {
            BudgetKind::WriteV1 => Ok(()),
            BudgetKind::Read | BudgetKind::Write => self.spend(keys),
        }
    }

    fn spend(&mut self, keys: usize) -> Result<(), Refusal> {
        self.keys = self
            .keys
            .checked_sub(keys)
            .ok_or(self.refusal(Refusal::TooManyKeysRead))?;
        Ok(())
    }

    /// Accounts for `bytes` that go into the response.
    pub(super) fn response_bytes(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.bytes = self
            .bytes
            .checked_sub(bytes)
            .ok_or(self.refusal(Refusal::ResponseTooLarge))?;
        Ok(())
    }

    pub(super) fn add_entry(&mut self, entry: Entry) -> Result<Entry, Refusal> {
        self.response_bytes(entry.size()).map(|()| entry)
    }

    /// Whether a deletion that visits so many keys is done at once. If so, it is accounted for.
    pub(super) fn deletes_at_once(&mut self, keys: u64) -> bool {
        let fits = keys <= self.deletions.max(self.small_deletion);
        if fits {
            self.deletions = self.deletions.saturating_sub(keys);
        }
        fits
    }

    fn refusal(&self, otherwise: Refusal) -> Refusal {
        match self.kind {
            BudgetKind::Write => Refusal::WriteReadsTooMuch,
            BudgetKind::Read | BudgetKind::WriteV1 => otherwise,
        }
    }
}
