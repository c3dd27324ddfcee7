//! The checks that a request passes before it reaches the store or the log.

use std::collections::BTreeSet;

use super::{Command, Delete, Get, KeyRange, Op, Operand, Put, Refusal, Txn, Watch, limits};

/// The fixed size that each operation or condition adds to a request, in addition to its keys and values.
const PART_BYTES: usize = 16;

impl Command {
    /// Refuses what is malformed or past a limit, without looking at the store.
    pub(crate) fn check(&self) -> Result<(), Refusal> {
        match self {
            Self::Put(put) => put.check(),
            Self::Delete(delete) => delete.check(),
            Self::Txn(txn) => txn.check(),
            Self::Grant { ttl_secs, .. } if *ttl_secs > limits::MAX_LEASE_SECS => {
                Err(Refusal::LeaseTooLong)
            }
            _ => Ok(()),
        }
    }
}

impl Put {
    pub(crate) fn check(&self) -> Result<(), Refusal> {
        check_size(check_put(self)?)
    }
}

impl Delete {
    pub(crate) fn check(&self) -> Result<(), Refusal> {
        check_size(check_range(&self.range)?)
    }
}

impl Watch {
    pub(crate) fn check(&self) -> Result<(), Refusal> {
        check_range(&self.range)?;
        if self.range.start.len().max(self.range.end.len()) > limits::KEY_BYTES {
            return Err(Refusal::KeyTooLong);
        }
        if self.range.is_empty_range() {
            Err(Refusal::EmptyWatchRange)
        } else {
            Ok(())
        }
    }
}

impl Get {
    pub(crate) fn check(&self) -> Result<(), Refusal> {
        check_range(&self.range).map(drop)
    }
}

impl Txn {
    pub(crate) fn check(&self) -> Result<(), Refusal> {
        if self.fences.len() > limits::TXN_OPS {
            return Err(Refusal::TooManyOps);
        }
        let names: usize = self.fences.iter().map(|fence| fence.collection.len()).sum();
        let size = names + check_txn(self, limits::TXN_OPS, limits::TXN_DEPTH)?;
        Writes::of(&self.then)?;
        Writes::of(&self.otherwise)?;
        check_size(size)
    }
}

fn check_size(bytes: usize) -> Result<(), Refusal> {
    if bytes > limits::REQUEST_BYTES {
        Err(Refusal::RequestTooLarge)
    } else {
        Ok(())
    }
}

// Each of the next three returns the size of what it checked.

fn check_range(range: &KeyRange) -> Result<usize, Refusal> {
    if range.start.is_empty() {
        Err(Refusal::EmptyKey)
    } else {
        Ok(range.size() + PART_BYTES)
    }
}

fn check_put(put: &Put) -> Result<usize, Refusal> {
    if put.key.is_empty() {
        Err(Refusal::EmptyKey)
    } else if put.keep_value && !put.value.is_empty() {
        Err(Refusal::ValueProvided)
    } else if put.keep_lease && put.lease.is_some() {
        Err(Refusal::LeaseProvided)
    } else if put.key.len() > limits::KEY_BYTES {
        Err(Refusal::KeyTooLong)
    } else {
        Ok(put.key.len() + put.value.len() + PART_BYTES)
    }
}

fn check_txn(txn: &Txn, ops_left: usize, depth_left: usize) -> Result<usize, Refusal> {
    let widest = txn
        .conditions
        .len()
        .max(txn.then.len())
        .max(txn.otherwise.len());
    let ops_left = ops_left.checked_sub(widest).ok_or(Refusal::TooManyOps)?;
    let depth_left = depth_left.checked_sub(1).ok_or(Refusal::TooManyOps)?;
    let mut size = PART_BYTES;
    for condition in &txn.conditions {
        size += check_range(&condition.range)?;
        if let Operand::Value(value) = &condition.operand {
            size += value.len();
        }
    }
    for op in txn.then.iter().chain(&txn.otherwise) {
        size += match op {
            Op::Get(get) => check_range(&get.range)?,
            Op::Put(put) => check_put(put)?,
            Op::Delete(delete) => check_range(&delete.range)?,
            Op::Txn(nested) => check_txn(nested, ops_left, depth_left)?,
        };
    }
    Ok(size)
}

/// What a branch may write, whichever branches its nested transactions take.
#[derive(Default)]
struct Writes<'a> {
    puts: BTreeSet<&'a [u8]>,
    deletes: Vec<&'a KeyRange>,
}

impl<'a> Writes<'a> {
    /// Refuses a branch that may put a key twice, or both put and delete it.
    ///
    /// Two kinds of overlap are allowed, because etcd allows them and its clients may rely on that: a deletion with no
    /// end, and one in a nested transaction that follows the nested put.
    fn of(ops: &'a [Op]) -> Result<Self, Refusal> {
        let mut all = Self::default();
        let mut own_puts = Vec::new();
        for op in ops {
            match op {
                Op::Delete(delete) if !delete.range.is_open() => all.deletes.push(&delete.range),
                Op::Put(put) => own_puts.push(&put.key[..]),
                _ => {}
            }
        }
        for op in ops {
            if let Op::Txn(nested) = op {
                let (mut then, otherwise) = (Self::of(&nested.then)?, Self::of(&nested.otherwise)?);
                then.puts.extend(otherwise.puts);
                all.add_puts(then.puts)?;
                all.deletes
                    .extend(then.deletes.into_iter().chain(otherwise.deletes));
            }
        }
        let count = own_puts.len();
        let own_puts = BTreeSet::from_iter(own_puts);
        if own_puts.len() < count {
            return Err(Refusal::DuplicateKey);
        }
        all.add_puts(own_puts)?;
        Ok(all)
    }

    fn add_puts(&mut self, puts: BTreeSet<&'a [u8]>) -> Result<(), Refusal> {
        let hits = |range: &&KeyRange| puts.range::<[u8], _>(range.bounds()).next().is_some();
        if !self.puts.is_disjoint(&puts) || self.deletes.iter().any(hits) {
            return Err(Refusal::DuplicateKey);
        }
        self.puts.extend(puts);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn put(key: &str) -> Put {
        Put::new(key, "v")
    }

    #[test]
    fn a_branch_writes_each_key_once() {
        let either = Txn::new().then(put("a")).otherwise(put("a"));
        assert_eq!(either.check(), Ok(()));
        assert_eq!(Txn::new().then(either.clone()).check(), Ok(()));
        for txn in [
            Txn::new().then(put("a")).then(put("a")),
            Txn::new()
                .otherwise(put("ab"))
                .otherwise(Delete::new(KeyRange::prefix("a"))),
            Txn::new().then(either.clone()).then(put("a")),
            Txn::new().then(either.clone()).then(either.clone()),
            Txn::new().then(either).then(Delete::new("a")),
        ] {
            assert_eq!(txn.check(), Err(Refusal::DuplicateKey), "{txn:?}");
        }
    }

    #[test]
    fn limits_admit_their_own_value_and_refuse_one_more() {
        let wide = |ops| {
            (0..ops)
                .fold(Txn::new(), |txn, _| txn.then(Get::new("a")))
                .check()
        };
        assert_eq!(wide(limits::TXN_OPS), Ok(()));
        assert_eq!(wide(limits::TXN_OPS + 1), Err(Refusal::TooManyOps));

        let deep = |depth| {
            (1..depth)
                .fold(Txn::new(), |txn, _| Txn::new().then(txn))
                .check()
        };
        assert_eq!(deep(limits::TXN_DEPTH), Ok(()));
        assert_eq!(deep(limits::TXN_DEPTH + 1), Err(Refusal::TooManyOps));

        let sized = |key, value| Command::Put(Put::new(vec![1; key], vec![1; value])).check();
        assert_eq!(sized(limits::KEY_BYTES, 1 << 20), Ok(()));
        assert_eq!(sized(limits::KEY_BYTES + 1, 0), Err(Refusal::KeyTooLong));
        assert_eq!(
            sized(1, limits::REQUEST_BYTES),
            Err(Refusal::RequestTooLarge)
        );
        assert_eq!(sized(0, 1), Err(Refusal::EmptyKey));
    }
}
