//! Getting a proposal into the log, and its outcome back.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use openraft::impls::ProgressResponder;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::core::Core;
use super::monitor::Target;
use super::peers::Lane;
use super::{Consensus, errors};
use crate::model::{Error, ErrorKind, limits};
use crate::state::{NeedsVersion, Outcome, Position, Proposal};
use crate::storage::types::{Command, position};

const PROPOSAL_BYTES: usize = 32 << 20;

/// A proposal that a sitting leader has not committed by now is reported as undecided.
const COMMIT_WAIT: Duration = Duration::from_secs(30);

/// The most of large proposals that a small one finds ahead of it in the log. It is less than the log's cache, so
/// that they are replicated and applied from memory.
const LARGE_IN_FLIGHT_BYTES: usize = 3 << 20;
const LARGE_WAIT: Duration = Duration::from_secs(10);

/// Admits large proposals by their size, in order. Small ones, and the leader's own, pass them.
pub(super) struct LargeProposals(Arc<Semaphore>);

impl Default for LargeProposals {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(LARGE_IN_FLIGHT_BYTES)))
    }
}

impl LargeProposals {
    /// The permit is to be held until the outcome is known. A small command needs none.
    pub async fn admit(&self, command: &Command) -> Result<Option<OwnedSemaphorePermit>, Error> {
        if command.bytes.len() <= limits::SMALL_MESSAGE_BYTES {
            return Ok(None);
        }
        let bytes = command.bytes.len().min(LARGE_IN_FLIGHT_BYTES);
        match timeout(LARGE_WAIT, self.0.clone().acquire_many_owned(bytes as u32)).await {
            Ok(Ok(permit)) => Ok(Some(permit)),
            _ => Err(Error::overloaded(
                "too many large writes are waiting for the log; try again",
            )),
        }
    }
}

pub(super) type Proposed = Result<(Position, Outcome), Error>;

/// Counts a proposal as in flight while it lives.
pub(super) struct InFlight<'a>(&'a AtomicU64);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

fn encode(proposal: &Proposal) -> Result<Command, Error> {
    let mut bytes = Vec::with_capacity(512);
    minicbor::encode(proposal, &mut bytes)
        .map_err(|error| Error::invalid(format!("the change cannot be encoded: {error}")))?;
    if bytes.len() > PROPOSAL_BYTES {
        let size = bytes.len();
        return Err(Error::limit(format!(
            "the change takes {size} bytes, and the limit is {PROPOSAL_BYTES}; split it up"
        )));
    }
    Ok(Command {
        version: proposal.command.needs(),
        bytes: bytes.into(),
    })
}

impl Consensus {
    /// Like [`Self::propose`]. If the reply comes from another member, it holds up no other on its way.
    pub async fn propose_with_large_reply(&self, proposal: Proposal) -> Proposed {
        self.core.propose_through(Lane::Bulk, &proposal).await
    }
}

impl Core {
    pub async fn propose(self: &Arc<Self>, proposal: &Proposal) -> Proposed {
        self.propose_through(Lane::Data, proposal).await
    }

    /// `lane` is the connection by which a small proposal is forwarded.
    async fn propose_through(self: &Arc<Self>, lane: Lane, proposal: &Proposal) -> Proposed {
        // Checked here too, since a leader of release 1 does not know the version in force. This member's state may be
        // from just before an upgrade.
        if proposal.command.check_version(self.version()).is_err() {
            self.read_barrier().await?;
            proposal.command.check_version(self.version())?;
        }
        let command = encode(proposal)?;
        let Some(permit) = self.large_proposals.admit(&command).await? else {
            return self.count(self.propose_anywhere(lane, command).await);
        };
        // A task of its own, because the entry stays in the log's queue even if the caller gives up.
        let core = self.clone();
        let proposed = tokio::spawn(async move {
            let _permit = permit;
            core.count(core.propose_anywhere(Lane::Bulk, command).await)
        });
        proposed
            .await
            .map_err(|_| errors::undecided("this member stopped"))?
    }

    pub async fn propose_in_term(&self, term: u64, proposal: &Proposal) -> Proposed {
        let target = self
            .target()
            .filter(|target| target.is_self && target.term == term);
        let target = target.ok_or_else(errors::not_leading)?;
        self.count(self.propose_here(target, encode(proposal)?).await)
    }

    async fn propose_anywhere(&self, lane: Lane, command: Command) -> Proposed {
        let mut search = self.search();
        loop {
            let target = search.next().await?;
            let result = match target.is_self {
                true => self.propose_here(target, command.clone()).await,
                false => self.forward(target, lane, command.clone()).await,
            };
            match result {
                Err(error) if error.kind() == ErrorKind::Unavailable => search.refused(error),
                result => return result,
            }
        }
    }

    async fn propose_here(&self, target: Target, command: Command) -> Proposed {
        let _counted = self.in_flight();
        let outcome = self.submit(target.term, command).await?;
        self.await_outcome(target, outcome).await
    }

    /// Refuses what a member could not apply, since a committed entry that cannot be read would stop them all. The
    /// entry is stamped with the version in force, so that a build that would apply it differently stops instead.
    fn validate(&self, Command { bytes, .. }: Command) -> Result<Command, Error> {
        let Proposal { command, .. } = minicbor::decode(&bytes)
            .map_err(|error| Error::invalid(format!("the command cannot be read: {error}")))?;
        let in_force = self.version();
        command.check_version(in_force)?;
        let version = in_force.max(command.needs());
        Ok(Command { version, bytes })
    }

    /// Queues a command for the log if this member leads in `term`, and returns the wait for its outcome.
    pub async fn submit(
        &self,
        term: u64,
        command: Command,
    ) -> Result<impl Future<Output = Proposed> + use<>, Error> {
        let command = self.validate(command)?;
        let (responder, answer) = ProgressResponder::complete_only();
        let write = self
            .raft
            .write(command)
            .responder(responder)
            .with_leader(term)
            .into_future();
        // Unconstrained, so that one task's proposals keep their order.
        let queued = timeout(
            self.options.timing.patience(),
            tokio::task::unconstrained(write),
        )
        .await;
        queued
            .map_err(|_| Error::unavailable("the leader is overloaded; try again"))?
            .map_err(|_| errors::stopped())?;
        Ok(async move {
            let written = answer
                .await
                .map_err(|_| errors::undecided("the leader stopped"))?
                .map_err(errors::from_write)?;
            let outcome = written
                .data
                .ok_or_else(|| errors::undecided("the entry was replaced"))?;
            Ok((position(Some(written.log_id)), outcome))
        })
    }

    /// Waits for an outcome for as long as `target` leads, and a little longer: a leader that gives way still
    /// learns what became of its last entries.
    pub async fn await_outcome(
        &self,
        target: Target,
        outcome: impl Future<Output = Proposed>,
    ) -> Proposed {
        let mut outcome = pin!(outcome);
        let step = self.options.timing.election_timeout / 4;
        let (mut waited, mut deposed) = (Duration::ZERO, false);
        while waited < COMMIT_WAIT {
            if let Ok(result) = timeout(step, &mut outcome).await {
                return result;
            }
            if deposed {
                return Err(errors::undecided("the leader changed or lost its quorum"));
            }
            deposed = self.target() != Some(target);
            waited += step;
        }
        Err(errors::undecided("the commit is taking too long"))
    }

    pub fn in_flight(&self) -> InFlight<'_> {
        self.counters.in_flight.fetch_add(1, Relaxed);
        InFlight(&self.counters.in_flight)
    }

    fn count(&self, result: Proposed) -> Proposed {
        self.counters.proposals.fetch_add(1, Relaxed);
        if result.is_err() {
            self.counters.proposals_failed.fetch_add(1, Relaxed);
        }
        result
    }
}
