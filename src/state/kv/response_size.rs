//! Estimates the memory that a response will take, before it is built.

use std::ops::ControlFlow;

use super::read::within;
use super::{Budget, Command, Store};
use crate::model::kv::{Delete, Entry, Get, Op, Order, Put, Refusal, SortBy, Txn, limits};

/// The bytes that an entry takes besides its key and value: the entry, the allocation of its key, and its other fields
/// on the wire.
const ENTRY_BYTES: usize = size_of::<Entry>() + 48;

impl Store {
    /// An upper bound on the memory needed to build and to encode the entries that `reads` find. An entry shares its
    /// value with the store, and has a copy of its key.
    pub(crate) fn response_bytes(
        &self,
        reads: &[Get],
        mut budget: Budget,
    ) -> Result<usize, Refusal> {
        let mut bytes = 0;
        for get in reads {
            if !get.count_only && self.check_readable(get.revision).is_ok() {
                bytes += self.page_bytes(get, &mut budget)?;
            }
        }
        // The store aborts a response that grows past its limit.
        Ok(bytes.min(limits::RESPONSE_BYTES / 4 * 5))
    }

    fn page_bytes(&self, get: &Get, budget: &mut Budget) -> Result<usize, Refusal> {
        let limit = get.limit.and_then(|limit| usize::try_from(limit).ok());
        let limit = limit.unwrap_or(usize::MAX);
        let in_key_order = get.sort_by == SortBy::Key && get.order != Some(Order::Descending);
        let wanted = if in_key_order { limit } else { usize::MAX };
        let (mut found, mut bytes, mut largest) = (0, 0, 0);
        let past = get.revision.filter(|revision| *revision < self.revision());
        self.scan(&get.range, past, budget, |version| {
            if found < wanted
                && within(get.modified, version.seq.revision)
                && within(get.created, version.created)
            {
                let value = if get.keys_only {
                    0
                } else {
                    version.value.len()
                };
                let entry = ENTRY_BYTES + 2 * version.key.len() + value;
                (found, bytes, largest) = (found + 1, bytes + entry, largest.max(entry));
            }
            // The rest of the range is only counted.
            if found < wanted {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        })?;
        Ok(bytes.min(largest.saturating_mul(limit)))
    }
}

/// Reads that find every entry which the reply to `command` can hold.
pub(crate) fn reads_of_command(command: &Command) -> Vec<Get> {
    match command {
        Command::Put(put) => previous_of_put(put).into_iter().collect(),
        Command::Delete(delete) => previous_of_delete(delete).into_iter().collect(),
        Command::Txn(txn) => reads_of_txn(txn),
        _ => Vec::new(),
    }
}

/// The same for a transaction, whichever of its branches runs.
pub(crate) fn reads_of_txn(txn: &Txn) -> Vec<Get> {
    let mut reads = Vec::new();
    for op in txn.then.iter().chain(&txn.otherwise) {
        match op {
            Op::Get(get) => reads.push(get.clone()),
            Op::Put(put) => reads.extend(previous_of_put(put)),
            Op::Delete(delete) => reads.extend(previous_of_delete(delete)),
            Op::Txn(nested) => reads.extend(reads_of_txn(nested)),
        }
    }
    reads
}

fn previous_of_put(put: &Put) -> Option<Get> {
    put.previous.then(|| Get::new(&put.key))
}

fn previous_of_delete(delete: &Delete) -> Option<Get> {
    delete.previous.then(|| Get::new(delete.range.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::kv::KeyRange;
    use crate::model::{ClusterVersion, Settings};
    use crate::state::Position;

    /// More keys than `Budget::BRIEF` allows, whose values grow with the key.
    fn store() -> Store {
        let mut store = Store::default();
        for index in 1..=3000 {
            let put = Put::new(format!("k{index:04}"), vec![0; index as usize / 10]);
            store.execute(
                Position { index, term: 1 },
                0,
                Command::Put(put),
                &Settings::default(),
                ClusterVersion::LATEST,
            );
        }
        store
    }

    #[test]
    fn the_estimate_covers_each_kind_of_read_and_is_not_far_above_it() {
        let (store, all) = (store(), Get::prefix("k"));
        for get in [
            all.clone(),
            all.clone().at(100),
            Get::new("k2999"),
            all.clone().limit(10),
            all.clone().limit(10).sort(SortBy::Key, Order::Descending),
            Get {
                limit: Some(10),
                modified: (2900, 0),
                ..all.clone()
            },
            all.clone().keys_only(),
            all.clone().count_only(),
        ] {
            let page = store.get(&get, &mut { Budget::FULL }).unwrap();
            let built: usize = page.entries.iter().map(Entry::size).sum();
            let estimate = store.response_bytes(std::slice::from_ref(&get), Budget::FULL);
            assert!((built..=2 * built).contains(&estimate.unwrap()), "{get:?}");
        }
    }

    #[test]
    fn a_first_page_is_measured_without_reading_the_whole_range() {
        let (store, all) = (store(), Get::prefix("k"));
        let page = all.clone().limit(10);
        assert!(store.response_bytes(&[page], Budget::BRIEF).is_ok());
        assert_eq!(
            store.response_bytes(&[all], Budget::BRIEF),
            Err(Refusal::TooManyKeysRead)
        );
    }

    #[test]
    fn a_write_reads_only_what_its_reply_returns() {
        let delete = Delete::new(KeyRange::prefix("k"));
        assert_eq!(reads_of_command(&Command::Delete(delete.clone())), []);
        let nested = Txn::new().otherwise(delete.with_previous());
        let txn = Txn::new()
            .then(Put::new("a", ""))
            .then(Get::new("b"))
            .then(nested);
        assert_eq!(
            reads_of_command(&Command::Txn(txn)),
            [Get::new("b"), Get::prefix("k")]
        );
    }
}
