//! Applies a command to the store.

use super::write::Writer;
use super::{Budget, Command, Lease, Reply, STEP_KEYS, Store};
use crate::model::kv::{Refusal, Txn};
use crate::model::{ClusterVersion, Error, Scope, Settings};
use crate::state::{Placement, Position};

/// How many changes compaction examines after each command under version 1, and for a `Sweep`.
const STEPS_PER_COMMAND_V1: usize = 256;
const STEPS_PER_SWEEP: usize = 2048;

impl Store {
    /// Applies `command` whole or not at all. Only a stale token is an error; the store's own
    /// refusals are replies.
    pub(crate) fn apply(
        &mut self,
        position: Position,
        at_ms: u64,
        command: Command,
        scope: Option<&Scope>,
        placement: &Placement,
    ) -> Result<Reply, Error> {
        if let Command::Txn(txn) = &command {
            check_fences(txn, placement)?;
        }
        let settings = &placement.meta.settings;
        let reply = self.execute(position, at_ms, command, settings, placement.version());
        if let (Reply::Granted { id, .. }, Some(scope)) = (&reply, scope)
            && let Some(lease) = self.leases.get_mut(id)
        {
            lease.prefix_hash = Lease::prefix_hash(scope);
        }
        Ok(reply)
    }

    pub(super) fn execute(
        &mut self,
        position: Position,
        at_ms: u64,
        command: Command,
        settings: &Settings,
        version: ClusterVersion,
    ) -> Reply {
        let mut budget = match version {
            ClusterVersion::V1 => Budget::WRITE_V1,
            _ => Budget::write(self.step_keys()),
        };
        let (versions_before, history_before) = (self.log.len(), self.history_bytes);
        let reply = match self.run(position, at_ms, &command, settings.kv_quota, &mut budget) {
            Ok(reply) => reply,
            Err(refusal) => return Reply::Refused(refusal),
        };
        let step_keys = self.step_keys() as usize;
        let steps = match command {
            Command::Sweep => STEPS_PER_SWEEP,
            _ if version == ClusterVersion::V1 => STEPS_PER_COMMAND_V1,
            Command::Step { .. } => step_keys,
            // Enough work that clean-up keeps up with any writer, but little enough that a batch of writes stays fast.
            _ => {
                let replaced_kib = ((self.history_bytes - history_before) >> 10) as usize;
                2 * (self.log.len() - versions_before)
                    + replaced_kib.min(step_keys)
                    + step_keys / 32
            }
        };
        let steps = self.tear_down(steps);
        self.sweep(settings, steps);
        reply
    }

    fn run(
        &mut self,
        position: Position,
        at_ms: u64,
        command: &Command,
        quota: u64,
        budget: &mut Budget,
    ) -> Result<Reply, Refusal> {
        match command {
            Command::Put(put) => return Writer::new(self, budget).put(put, quota).map(Reply::Put),
            Command::Delete(delete) => {
                return Writer::new(self, budget).delete(delete).map(Reply::Delete);
            }
            Command::Txn(txn) => return self.txn(txn, budget, quota).map(Reply::Txn),
            Command::Grant { id, ttl_secs } => {
                let id = id.unwrap_or_else(|| self.free_lease_id(position.index, at_ms));
                let lease = Lease {
                    ttl_secs: *ttl_secs,
                    granted_at: position.index,
                    idle_since_ms: None,
                    prefix_hash: None,
                };
                return self.grant(id, lease, quota);
            }
            Command::Compact(revision) => self.compact(*revision)?,
            Command::Revoke(id) => self.revoke(*id, budget)?,
            Command::Expire { term, leases } if *term == position.term => {
                self.expire(leases, budget)?
            }
            Command::Checkpoint(checkpoint) if checkpoint.term == position.term => {
                self.checkpoint(checkpoint)
            }
            Command::Step { keys } => {
                self.meta.step_keys = Some((*keys).max(1)).filter(|keys| *keys != STEP_KEYS);
            }
            Command::Expire { .. } | Command::Checkpoint(_) | Command::Sweep => {}
        }
        Ok(Reply::Done(self.meta.revision))
    }
}

/// Fails unless every fence of the transaction has the token of its channel's current owner.
pub(crate) fn check_fences(txn: &Txn, placement: &Placement) -> Result<(), Error> {
    txn.fences.iter().try_for_each(|fence| {
        placement.check_token(&fence.collection.parse()?, fence.channel, fence.token)
    })
}
