//! Linearizable reads. One quorum check runs at a time, and serves all who were waiting when it began.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use openraft::LinearizerOption;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tonic::Status;

use super::core::Core;
use super::errors;
use super::monitor::Target;
use super::peers::Lane;
use crate::model::Error;
use crate::wire::peer as pb;

/// When this many readers wait for the next check, more wait for the one after.
pub(super) const QUEUE: usize = 16_384;

/// A commit index, and the leader that a quorum confirmed for it.
type Confirmed = Result<(Target, u64), Error>;

pub(super) type Waiter = oneshot::Sender<Confirmed>;

pub(super) async fn run(core: Arc<Core>, mut queue: mpsc::Receiver<Waiter>) {
    let mut waiters = Vec::new();
    while queue.recv_many(&mut waiters, QUEUE).await > 0 {
        core.counters.quorum_checks.fetch_add(1, Relaxed);
        let confirmed = check(&core).await;
        for waiter in waiters.drain(..) {
            let _ = waiter.send(confirmed.clone());
        }
    }
}

async fn check(core: &Core) -> Confirmed {
    let target = core.target().ok_or_else(errors::not_leading)?;
    let ask = async {
        match target.is_self {
            true => ask_quorum(core, target.term).await,
            false => ask_leader(core, target)
                .await
                .map_err(|status| errors::leader_unreachable(&status)),
        }
    };
    tokio::select! {
        biased;
        index = timeout(core.options.timing.patience(), ask) => Ok((target, index.map_err(|_| errors::not_leading())??)),
        () = core.deposed(target) => Err(errors::not_leading()),
    }
}

async fn ask_quorum(core: &Core, term: u64) -> Result<u64, Error> {
    // No acknowledgement from before now counts: reads do not rest on clocks.
    let afresh = LinearizerOption::new(Some(Duration::ZERO), true)
        .with_wait_timeout(core.options.timing.touch());
    let linearizer = core
        .raft
        .get_read_linearizer(afresh)
        .await
        .map_err(|_| errors::not_leading())?;
    let read = linearizer.read_log_id();
    if read.committed_leader_id().term == term {
        Ok(read.index())
    } else {
        Err(errors::not_leading())
    }
}

async fn ask_leader(core: &Core, target: Target) -> Result<u64, Status> {
    let peer = core
        .peers
        .find(target.raft_id)
        .ok_or_else(|| Status::unavailable("it has left"))?;
    let request = core.peers.request(&peer, pb::ReadIndexRequest {});
    Ok(core
        .peers
        .client(&peer, Lane::Control)?
        .read_index(request)
        .await?
        .into_inner()
        .index)
}

impl Core {
    pub async fn read_barrier(&self) -> Result<u64, Error> {
        let mut search = self.search();
        loop {
            search.next().await?;
            match self.confirm().await {
                Ok((_, index)) => return self.wait_applied(index).await.map(|()| index),
                Err(error) => search.refused(error),
            }
        }
    }

    pub async fn read_barrier_in_term(&self, term: u64) -> Result<u64, Error> {
        let index = self.confirm_term(term).await?;
        self.wait_applied(index).await.map(|()| index)
    }

    /// The commit index, once a quorum has confirmed that this member leads in `term`.
    pub async fn confirm_term(&self, term: u64) -> Result<u64, Error> {
        match self.confirm().await? {
            (target, index) if target.is_self && target.term == term => Ok(index),
            _ => Err(errors::not_leading()),
        }
    }

    async fn confirm(&self) -> Confirmed {
        let (waiter, confirmed) = oneshot::channel();
        self.readers
            .send(waiter)
            .await
            .map_err(|_| errors::stopped())?;
        confirmed.await.map_err(|_| errors::stopped())?
    }

    /// Gives up when the member is out of touch, or has applied nothing for a while.
    pub async fn wait_applied(&self, index: u64) -> Result<(), Error> {
        if self.stores.applied.index() >= index {
            return Ok(());
        }
        let mut applied = self.stores.applied.watch();
        let (step, mut idle) = (self.options.timing.election_timeout, Duration::ZERO);
        while *applied.borrow_and_update() < index {
            if timeout(step, applied.changed()).await.is_ok() {
                idle = Duration::ZERO;
                continue;
            }
            idle += step;
            if !self.leadership.borrow().has_quorum {
                return Err(self.no_leader());
            }
            if idle > self.options.timing.patience() {
                return Err(Error::unavailable(format!(
                    "member {} is still catching up; use another",
                    self.options.id
                )));
            }
        }
        Ok(())
    }
}
