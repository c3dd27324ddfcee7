//! Applies a command to the store.

use super::write::Writer;
use super::{Budget, Command, Lease, Reply, Store};
use crate::model::kv::Txn;
use crate::model::{Error, Settings};
use crate::state::{Placement, Position};

/// Changes that compaction passes over beside any command, and for a `Sweep`.
const STEPS_PER_COMMAND: usize = 256;
const STEPS_PER_SWEEP: usize = 2048;

impl Store {
    /// Applies `command` whole or not at all. Only a stale token is an error; the store's own
    /// refusals are replies.
    pub(crate) fn apply(
        &mut self,
        position: Position,
        at_ms: u64,
        command: Command,
        placement: &Placement,
    ) -> Result<Reply, Error> {
        if let Command::Txn(txn) = &command {
            check_fences(txn, placement)?;
        }
        Ok(self.execute(position, at_ms, command, &placement.meta.settings))
    }

    pub(super) fn execute(
        &mut self,
        position: Position,
        at_ms: u64,
        command: Command,
        settings: &Settings,
    ) -> Reply {
        let quota = settings.kv_quota;
        let steps = if command == Command::Sweep {
            STEPS_PER_SWEEP
        } else {
            STEPS_PER_COMMAND
        };
        let outcome = match command {
            Command::Put(put) => Writer::new(self).put(&put, quota).map(Reply::Put),
            Command::Delete(delete) => Writer::new(self).delete(&delete).map(Reply::Delete),
            Command::Txn(txn) => self.txn(&txn, Budget::APPLY, quota).map(Reply::Txn),
            Command::Compact(revision) => self.compact(revision).map(|()| self.done()),
            Command::Grant { id, ttl_secs } => {
                let id = id.unwrap_or_else(|| self.free_lease_id(position.index, at_ms));
                self.grant(
                    id,
                    Lease {
                        ttl_secs,
                        granted_at: position.index,
                    },
                    quota,
                )
            }
            Command::Revoke(id) => self.revoke(id).map(|()| self.done()),
            Command::Expire { term, leases } if term == position.term => {
                self.expire(&leases).map(|()| self.done())
            }
            Command::Expire { .. } | Command::Sweep => Ok(self.done()),
        };
        if outcome.is_ok() {
            self.sweep(settings, steps);
        }
        outcome.unwrap_or_else(Reply::Refused)
    }

    fn done(&self) -> Reply {
        Reply::Done(self.clock.revision)
    }
}

/// Refuses a transaction that speaks for a channel without its present owner's token.
pub(crate) fn check_fences(txn: &Txn, placement: &Placement) -> Result<(), Error> {
    txn.fences.iter().try_for_each(|fence| {
        placement.check_token(&fence.collection.parse()?, fence.channel, fence.token)
    })
}
