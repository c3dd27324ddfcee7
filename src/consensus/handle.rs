//! The handle through which the rest of a member uses consensus.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::core::Core;
use super::options::{Options, Timing};
use super::peer::ConnectionKind;
use super::service::PeerService;
use super::transport::Transport;
use super::views::{Leadership, MemberInfo, MemberStatus, Metrics, Upgrade};
use super::watchdog::LeaderLoopProgress;
use super::{errors, startup};
use crate::model::Error;
use crate::state::{Outcome, Position, Proposal, State};
use crate::storage::{self, ClusterId, History, Stores};
use crate::wire::peer::order::Order as AdminCommand;
use crate::wire::peer::peer_server::PeerServer;

/// One member's part in the replicated log. Clones are cheap; dropping the last one stops the member.
///
/// Every call has a timeout. An error of kind `Unavailable` means that nothing was applied. One of kind `Unknown` means
/// that the change may have been applied, or may still be.
#[derive(Clone)]
pub(crate) struct Consensus {
    pub(super) core: Arc<Core>,
    leader_loop: LeaderLoopProgress,
    _stop_on_drop: Arc<DropGuard>,
}

impl Consensus {
    /// Opens the data directory, creating it if need be, and starts the member.
    ///
    /// This waits for no other member: serve [`Self::peer_service`] next, and bootstrapping or joining continues in the
    /// background. A new cluster of one exists on return.
    pub async fn start(options: Options, data_dir: &Path) -> Result<Self, Error> {
        options.check()?;
        let stores = storage::open(data_dir, &options.id)
            .await
            .map_err(errors::from_storage)?;
        Self::start_on(options, stores).await
    }

    /// Starts the member on stores that are already open.
    pub async fn start_on(options: Options, stores: Stores) -> Result<Self, Error> {
        let leader_loop = LeaderLoopProgress::default();
        let core = startup::start(options, stores, leader_loop.clone()).await?;
        let guard = core.lifecycle.stop_on_drop();
        Ok(Self {
            core,
            leader_loop,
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
        self.core.propose(ConnectionKind::Data, &proposal).await
    }

    /// Like [`Self::propose`], but forwarded on a separate connection, so that a large reply delays no other.
    pub async fn propose_with_large_reply(
        &self,
        proposal: Proposal,
    ) -> Result<(Position, Outcome), Error> {
        self.core.propose(ConnectionKind::Bulk, &proposal).await
    }

    /// Commits and applies a proposal only if this member leads in `term`. It is never forwarded.
    ///
    /// Proposals enter the log in the order in which their futures are first polled. `Unavailable` can be transient
    /// within `term`: the leader takes no writes while a quorum's acknowledgements are late.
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

    /// Like [`Self::read_barrier`], but only if a quorum check that began after the call found this member leading in
    /// `term`. All entries of earlier terms are then applied. `Unavailable` can be transient.
    pub async fn read_barrier_in_term(&self, term: u64) -> Result<u64, Error> {
        self.core.read_barrier_in_term(term).await
    }

    /// Checks with a quorum that this member leads in `term`. Returns the commit index, which may not be applied yet.
    pub async fn confirm_term(&self, term: u64) -> Result<u64, Error> {
        self.core.confirm_term(term).await
    }

    /// Reads the applied state and the position of its last entry. It takes no lock.
    pub fn read<T>(&self, read: impl FnOnce(&State, Position) -> T) -> T {
        self.core.stores.applied.read(read)
    }

    /// A clone of the applied state, in constant time.
    pub fn state(&self) -> (State, Position) {
        self.read(|state, position| (state.clone(), position))
    }

    /// This member's store of the history.
    pub fn history(&self) -> Arc<History> {
        self.core.stores.applied.history.clone()
    }

    /// The index of the last applied entry. It changes once for each batch, and jumps when a snapshot is installed.
    pub fn applied(&self) -> watch::Receiver<u64> {
        self.core.stores.applied.watch()
    }

    /// Waits until this member has applied `index`. It fails if the member cannot reach a quorum, or stops.
    pub async fn wait_applied(&self, index: u64) -> Result<(), Error> {
        self.core.wait_applied(index).await
    }

    /// Who leads. After the member has stopped or failed, it permanently reports no leader and no quorum.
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

    /// The cluster's id and epoch, once this member has created or joined it. They then never change while it runs.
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

    /// Probes every member for its status. It needs no quorum, and takes two election timeouts at most.
    pub async fn member_statuses(&self) -> Vec<MemberStatus> {
        self.core.member_statuses().await
    }

    /// Makes the member `id` the leader, and returns once it is. It works on any member.
    pub async fn transfer_leader(&self, id: &str) -> Result<(), Error> {
        self.core.transfer_leader(id).await
    }

    /// Takes the member `id` out of the cluster, unless that would lose the quorum. It works on any member.
    pub async fn remove_member(&self, id: &str) -> Result<(), Error> {
        self.core
            .run_admin(AdminCommand::Remove(id.to_owned()))
            .await
    }

    /// Raises the cluster version to the highest that every member supports. It works on any member, and needs an
    /// answer from all of them.
    pub async fn upgrade(&self, dry_run: bool) -> Result<Upgrade, Error> {
        let upgrade = self.core.plan_upgrade().await?;
        if upgrade.to > upgrade.from && !dry_run {
            self.core
                .run_admin(AdminCommand::Upgrade(upgrade.to.0))
                .await?;
        }
        Ok(upgrade)
    }

    /// The bytes of a backup file that holds all that was committed before the call, in chunks of about 256 KiB.
    pub async fn backup(&self) -> Result<mpsc::Receiver<Bytes>, Error> {
        self.read_barrier().await?;
        let cluster = self.cluster().ok_or_else(|| self.core.no_leader())?;
        let image = self.core.stores.applied.image();
        Ok(storage::snapshot::stream(cluster, image))
    }

    /// `Ok` if this member votes, can reach a leader, has caught up, and has a working disk. Otherwise the reason.
    pub fn readiness(&self) -> Result<(), Error> {
        self.core.readiness()
    }

    /// Logs, once in a term, that a node has seen history which the cluster has lost. The member is not ready for the
    /// rest of that term.
    pub fn report_rollback(&self, term: u64, error: &Error) {
        self.core.alarms.report_rollback(term, error);
    }

    /// Wraps a task that must run until `stop` is cancelled. If it panics or returns before that, the member fails,
    /// and the error says "its `name`".
    pub fn supervised<F: Future<Output = ()>>(
        &self,
        name: &'static str,
        stop: &CancellationToken,
        task: F,
    ) -> impl Future<Output = ()> + use<F> {
        self.core
            .lifecycle
            .clone()
            .supervised(name, stop.clone(), task)
    }

    /// Registers the leader loop's progress counter with the watchdog. While it stops rising, the member transfers
    /// leadership away and is not ready. Only the first call counts.
    pub fn watch_leader_loop(&self, progress: impl Fn() -> u64 + Send + Sync + 'static) {
        let _ = self.leader_loop.set(Box::new(progress));
    }

    pub fn metrics(&self) -> Metrics {
        self.core.metrics()
    }

    /// Resolves if the member cannot continue: its disk failed, it was removed, or its join was refused. The error says
    /// what to do. Call `shutdown` next. It stays pending through an ordinary shutdown.
    pub async fn failed(&self) -> Error {
        self.core.lifecycle.failed().await
    }

    /// Transfers leadership, stops, and frees the data directory and the threads. It may be called more than once.
    pub async fn shutdown(&self) {
        self.core.lifecycle.shutdown().await;
    }
}
