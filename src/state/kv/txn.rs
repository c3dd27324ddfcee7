//! Transactions: choosing the branches, checking them, and running them.

use std::ops::ControlFlow;

use super::read::value_visits;
use super::version::Version;
use super::write::Writer;
use super::{Budget, Store};
use crate::model::kv::{Condition, LeaseId, Op, OpResult, Operand, Refusal, Txn, TxnResult};

/// The branches that a transaction takes, chosen on the state before it runs.
#[derive(Default)]
struct ChosenBranches<'a> {
    /// Whether each transaction on the way succeeds, in the order that they are entered.
    outcomes: Vec<bool>,
    /// Their operations, without the nested transactions.
    ops: Vec<&'a Op>,
}

impl Store {
    /// Executes a read-only transaction. The caller must check its fences.
    pub(crate) fn read_txn(&self, txn: &Txn, mut budget: Budget) -> Result<TxnResult, Refusal> {
        self.clone().txn(txn, &mut budget, u64::MAX)
    }

    pub(super) fn txn(
        &mut self,
        txn: &Txn,
        budget: &mut Budget,
        quota: u64,
    ) -> Result<TxnResult, Refusal> {
        let mut path = ChosenBranches::default();
        self.choose(txn, &mut path, budget)?;
        // In etcd's order, so that a request with two faults gets the same refusal. Cluster version 1 has the order of
        // etcd 3.4: puts before gets, and a put's key before its lease.
        let v1 = budget.is_v1();
        if v1 {
            path.ops.sort_by_key(|op| matches!(op, Op::Get(_)));
        }
        for op in path.ops {
            match op {
                Op::Put(put) => {
                    let lacks_key =
                        (put.keep_value || put.keep_lease) && self.live(&put.key).is_none();
                    if !(v1 && lacks_key) {
                        self.check_lease(put.lease)?;
                    }
                    if lacks_key {
                        return Err(Refusal::KeyNotFound);
                    }
                }
                Op::Get(get) => self.check_readable(get.revision)?,
                Op::Delete(_) | Op::Txn(_) => {}
            }
        }

        let mut draft = self.clone();
        let mut writer = Writer::new(&mut draft, budget);
        let result = run(&mut writer, txn, &mut path.outcomes.into_iter())?;
        self.check_room(draft.live_bytes().saturating_sub(self.live_bytes()), quota)?;
        *self = draft;
        Ok(TxnResult {
            revision: self.meta.revision,
            ..result
        })
    }

    fn choose<'a>(
        &self,
        txn: &'a Txn,
        path: &mut ChosenBranches<'a>,
        budget: &mut Budget,
    ) -> Result<(), Refusal> {
        let mut succeeded = true;
        for condition in &txn.conditions {
            succeeded = succeeded && self.holds(condition, budget)?;
        }
        path.outcomes.push(succeeded);
        for op in if succeeded { &txn.then } else { &txn.otherwise } {
            match op {
                Op::Get(_) | Op::Put(_) | Op::Delete(_) => path.ops.push(op),
                Op::Txn(nested) => self.choose(nested, path, budget)?,
            }
        }
        Ok(())
    }

    fn holds(&self, condition: &Condition, budget: &mut Budget) -> Result<bool, Refusal> {
        let first_decides = !condition.range.is_single() && self.same_for_all_keys(condition);
        let (mut result, mut spare) = (None, *budget);
        let mut value_cost = 0;
        self.scan(&condition.range, None, budget, |version| {
            let holds = *result.insert(holds_for(condition, version));
            let cost = match &condition.operand {
                Operand::Value(value) => value_visits(value).min(value_visits(&version.value)),
                _ => 0,
            };
            value_cost += cost;
            if holds && !first_decides && spare.visit(cost).is_ok() {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        })?;
        budget.visit(value_cost)?;
        Ok(result.unwrap_or_else(|| match &condition.operand {
            Operand::Value(_) => false,
            Operand::Version(number)
            | Operand::CreateRevision(number)
            | Operand::ModRevision(number)
            | Operand::Lease(number) => condition.comparison.accepts(0.cmp(number)),
        }))
    }

    /// Whether the condition is known to have the same result for every key in its range.
    fn same_for_all_keys(&self, condition: &Condition) -> bool {
        match condition.operand {
            Operand::Version(count) => count < 1,
            Operand::CreateRevision(revision) | Operand::ModRevision(revision) => {
                let summary = || self.newest.summary(condition.range.bounds());
                revision < 1 || revision > summary().newest.revision
            }
            Operand::Value(_) | Operand::Lease(_) => false,
        }
    }
}

fn holds_for(condition: &Condition, version: &Version) -> bool {
    condition.comparison.accepts(match &condition.operand {
        Operand::Version(count) => version.count.cmp(count),
        Operand::CreateRevision(revision) => version.created.cmp(revision),
        Operand::ModRevision(revision) => version.seq.revision.cmp(revision),
        Operand::Value(value) => version.value.cmp(value),
        Operand::Lease(lease) => LeaseId::number(version.lease).cmp(lease),
    })
}

fn run(
    writer: &mut Writer<'_>,
    txn: &Txn,
    outcomes: &mut impl Iterator<Item = bool>,
) -> Result<TxnResult, Refusal> {
    let succeeded = outcomes.next() == Some(true);
    let branch = if succeeded { &txn.then } else { &txn.otherwise };
    let mut results = Vec::with_capacity(branch.len());
    for op in branch {
        results.push(match op {
            Op::Get(get) => OpResult::Get(writer.store.get(get, writer.budget)?),
            // The quota applies to the transaction's net effect.
            Op::Put(put) => OpResult::Put(writer.put(put, u64::MAX)?),
            Op::Delete(delete) => OpResult::Delete(writer.delete(delete)?),
            Op::Txn(nested) => OpResult::Txn(run(writer, nested, outcomes)?),
        });
    }
    Ok(TxnResult {
        revision: 0,
        succeeded,
        results,
    })
}
