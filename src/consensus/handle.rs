//! The handle through which the rest of a member uses consensus.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::core::Core;
use super::service::PeerService;
use super::{
    Leadership, MemberInfo, MemberStatus, Metrics, Options, Timing, Transport, Upgrade, errors,
};
use crate::model::Error;
use crate::state::{Outcome, Position, Proposal, State};
use crate::storage::{self, ClusterId, Stores};
use crate::wire::peer::peer_server::PeerServer;

/// One member's part in the replicated log. Clones are cheap; dropping the last one stops the member.
///
/// Every call ends by itself. An error of kind `Unavailable` means that nothing was applied, and one of kind
/// `Unknown` that it may have been or may yet be.
#[derive(Clone)]
pub(crate) struct Consensus {
    pub(super) core: Arc<Core>,
    _stop_on_drop: Arc<DropGuard>,
}

impl Consensus {
    /// Opens the data directory, creating it if need be, and starts the member.
    ///
    /// This waits for no other member: serve [`Self::peer_service`] next, and founding or joining goes on in the
    /// background. A member that founds a cluster of one has done so on return.
    pub async fn start(options: Options, data_dir: &Path) -> Result<Self, Error> {
        options.check()?;
        let stores = storage::open(data_dir, &options.id)
            .await
            .map_err(errors::from_storage)?;
        Self::start_on(options, stores).await
    }

    /// Starts the member on stores that are already open.
    pub async fn start_on(options: Options, stores: Stores) -> Result<Self, Error> {
        let core = Core::start(options, stores).await?;
        let guard = core.stop.clone().drop_guard();
        Ok(Self {
            core,
            _stop_on_drop: Arc::new(guard),
        })
    }

    /// The gRPC service `shardwright.peer.v1.Peer`, to be served on the member's port until `shutdown` returns.
    pub fn peer_service(&self) -> PeerServer<PeerService> {
        PeerService::server(self.core.clone())
    }

    /// Commits and applies a proposal, through the leader if this member is not it. It waits out an election.
    ///
    /// A follower may not have applied the entry itself on return: see [`Self::wait_applied`].
    pub async fn propose(&self, proposal: Proposal) -> Result<(Position, Outcome), Error> {
        self.core.propose(&proposal).await
    }

    /// Commits and applies a proposal only if this member leads in `term`. It is never forwarded.
    ///
    /// Proposals enter the log in the order in which their futures are first polled. `Unavailable` can also be
    /// passing, while `term` lasts: the leader takes no writes while a quorum's acknowledgements are late.
    pub async fn propose_in_term(
        &self,
        term: u64,
        proposal: Proposal,
    ) -> Result<(Position, Outcome), Error> {
        self.core.propose_in_term(term, &proposal).await
    }

    /// Returns once this member's state holds all that was committed before the call, with the index waited for.
    pub async fn read_barrier(&self) -> Result<u64, Error> {
        self.core.read_barrier().await
    }

    /// The same, but only if a quorum check that began after the call found this member leading in `term`.
    /// All entries of earlier terms are then applied. `Unavailable` can be passing, as for `propose_in_term`.
    pub async fn read_barrier_in_term(&self, term: u64) -> Result<u64, Error> {
        self.core.read_barrier_in_term(term).await
    }

    /// That quorum check alone. Returns the commit index, which may not be applied yet.
    pub async fn confirm_term(&self, term: u64) -> Result<u64, Error> {
        self.core.confirm_term(term).await
    }

    /// Looks at the applied state and the position of its last entry. It takes no lock.
    pub fn read<T>(&self, look: impl FnOnce(&State, Position) -> T) -> T {
        self.core.stores.applied.read(look)
    }

    /// A clone of the applied state, in constant time.
    pub fn state(&self) -> (State, Position) {
        self.read(|state, position| (state.clone(), position))
    }

    /// The index of the last applied entry. It changes once for each batch, and leaps when a snapshot is installed.
    pub fn applied(&self) -> watch::Receiver<u64> {
        self.core.stores.applied.watch()
    }

    /// Waits until this member has applied `index`. It fails if the member is out of touch or stops.
    pub async fn wait_applied(&self, index: u64) -> Result<(), Error> {
        self.core.wait_applied(index).await
    }

    /// Who leads. After the member has stopped or failed, it says out of touch for good.
    pub fn leadership(&self) -> watch::Receiver<Leadership> {
        self.core.leadership.subscribe()
    }

    /// This member's id.
    pub fn id(&self) -> &str {
        &self.core.options.id
    }

    /// The number that Raft knows this member by.
    pub fn raft_id(&self) -> u64 {
        self.core.peers.me.raft_id
    }

    /// The cluster's id and epoch, once this member has founded or joined it. They then never change while it runs.
    pub fn cluster(&self) -> Option<ClusterId> {
        self.core.peers.cluster()
    }

    pub fn timing(&self) -> Timing {
        self.core.options.timing
    }

    /// For other calls between members, such as relayed streams.
    pub fn transport(&self) -> &Arc<dyn Transport> {
        &self.core.options.transport
    }

    /// The members in order of id, from this member's own knowledge.
    pub fn members(&self) -> Vec<MemberInfo> {
        self.core.members()
    }

    /// Asks every member how it is. It needs no quorum, and takes two election timeouts at most.
    pub async fn member_statuses(&self) -> Vec<MemberStatus> {
        self.core.member_statuses().await
    }

    /// Makes the member `id` the leader, and returns once it is. It works on any member.
    pub async fn transfer_leader(&self, id: &str) -> Result<(), Error> {
        self.core.transfer_leader(id).await
    }

    /// Takes the member `id` out of the cluster, unless that would lose the quorum. It works on any member.
    pub async fn remove_member(&self, id: &str) -> Result<(), Error> {
        self.core.remove_member(id).await
    }

    /// Raises the cluster version to the highest that every member supports. It works on any member, and needs an
    /// answer from all of them.
    pub async fn upgrade(&self, dry_run: bool) -> Result<Upgrade, Error> {
        self.core.upgrade(dry_run).await
    }

    /// The bytes of a backup file that holds all that was committed before the call, in chunks of about 256 KiB.
    pub async fn backup(&self) -> Result<mpsc::Receiver<Bytes>, Error> {
        self.read_barrier().await?;
        let cluster = self.cluster().ok_or_else(|| self.core.no_leader())?;
        Ok(storage::snapshot::stream(
            cluster,
            self.core.stores.applied.image(),
        ))
    }

    /// `Ok` if this member votes, is in touch with a leader, has caught up, and has a working disk. Otherwise why not.
    pub fn readiness(&self) -> Result<(), Error> {
        self.core.readiness()
    }

    /// Logs, once in a term, that a node has seen history which the cluster has lost. The member is not ready for the
    /// rest of that term.
    pub fn report_rollback(&self, term: u64, error: &Error) {
        let mut known = self.core.rollback.lock();
        if known.as_ref().is_none_or(|(known, _)| *known != term) {
            tracing::error!("{error}");
            *known = Some((term, error.clone()));
        }
    }

    /// Wraps a task that must run until `stop` is cancelled. If it panics or returns before that, the member fails,
    /// and the error says "its `name`".
    pub fn supervised<F: Future<Output = ()>>(
        &self,
        name: &'static str,
        stop: &CancellationToken,
        task: F,
    ) -> impl Future<Output = ()> + use<F> {
        self.core.clone().supervised(name, stop.clone(), task)
    }

    /// Has the member give way as leader, and not be ready, while `progress` stands still. Only the first call counts.
    pub fn watch_leader_loop(&self, progress: impl Fn() -> u64 + Send + Sync + 'static) {
        let _ = self.core.leader_progress.set(Box::new(progress));
    }

    pub fn metrics(&self) -> Metrics {
        self.core.metrics()
    }

    /// Resolves if the member can go on no longer: its disk failed, it was removed, or it was refused. The error
    /// names the remedy. Call `shutdown` next. It stays pending through an ordinary shutdown.
    pub async fn failed(&self) -> Error {
        self.core.failed().await
    }

    /// Hands leadership over, stops, and frees the data directory and the threads. It may be called more than once.
    pub async fn shutdown(&self) {
        self.core.shutdown().await;
    }
}
