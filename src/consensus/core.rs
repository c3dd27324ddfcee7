//! What the parts of consensus share, and its life from start to shutdown.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use openraft::async_runtime::watch::WatchReceiver;
use openraft::{Raft, RaftMetrics};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::forward::Forwarder;
use super::founding::{self, Waiting};
use super::monitor::{self, Heard};
use super::network::Network;
use super::peers::Peers;
use super::{Leadership, Options, errors, probe, read, seating, upkeep, watchdog};
use crate::model::{Error, ErrorKind};
use crate::storage::types::{StoredMembership, Types};
use crate::storage::{ClusterId, Identity, StateMachine, Stores};
use crate::wire::LogThrottle;

/// How long a shutdown waits for a disk that does not answer.
const CLOSE_WAIT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Counters {
    pub leader_changes: AtomicU64,
    pub proposals: AtomicU64,
    pub proposals_failed: AtomicU64,
    pub in_flight: AtomicU64,
    pub quorum_checks: AtomicU64,
}

pub(super) struct Core {
    pub options: Options,
    pub stores: Stores,
    pub raft: Raft<Types, StateMachine>,
    pub peers: Arc<Peers>,
    pub forwarder: Forwarder,
    pub large_proposals: super::propose::LargeProposals,
    pub readers: mpsc::Sender<read::Waiter>,
    pub counters: Counters,

    pub leadership: watch::Sender<Leadership>,
    pub heard: Mutex<Option<Heard>>,
    /// Wakes the monitor before its next tick.
    pub news: Notify,
    /// The index of the latest committed membership in which this member has seen itself, plus one.
    pub seated_at: AtomicU64,
    pub waiting: Mutex<Waiting>,
    pub refusal_warning: LogThrottle,
    pub disk_stalled: AtomicBool,
    pub leader_progress: OnceLock<watchdog::Progress>,
    pub leader_stalled: AtomicBool,
    pub digest_mismatch: AtomicBool,
    /// A term in which this member, as leader, learned that the cluster's data was rolled back, and what to do.
    pub rollback: Mutex<Option<(u64, Error)>>,

    /// Held through each change of the members. In this version of openraft, two at once can finish each other.
    pub changing: tokio::sync::Mutex<()>,
    saving_identity: tokio::sync::Mutex<()>,
    failure: watch::Sender<Option<Error>>,
    /// Asks for a shutdown.
    pub stop: CancellationToken,
    /// Raft has stopped, or is about to.
    pub halted: CancellationToken,
    closed: CancellationToken,
    pub tasks: TaskTracker,
}

impl Core {
    pub async fn start(options: Options, stores: Stores) -> Result<Arc<Self>, Error> {
        let (core, readers) = match Self::assemble(options, stores.clone()).await {
            Ok(parts) => parts,
            Err(error) => {
                stores.close().await;
                return Err(error);
            }
        };
        tokio::spawn(core.clone().supervise());
        // The caller may drop this future.
        let guard = core.stop.clone().drop_guard();
        core.spawn_loop("heartbeat loop", monitor::run(core.clone()));
        core.spawn_loop("read loop", read::run(core.clone(), readers));
        core.spawn_loop("probe loop", probe::run(core.clone()));
        core.spawn_loop("disk maintenance loop", upkeep::run(core.clone()));
        core.spawn_loop("membership loop", seating::run(core.clone()));
        core.spawn_loop("watchdog", watchdog::run(core.clone()));
        if let Err(error) = founding::begin(&core).await {
            core.shutdown().await;
            return Err(error);
        }
        guard.disarm();
        Ok(core)
    }

    async fn assemble(
        options: Options,
        stores: Stores,
    ) -> Result<(Arc<Self>, mpsc::Receiver<read::Waiter>), Error> {
        let identity = stores.identity();
        if let Some(reason) = identity.excluded {
            return Err(Error::conflict(reason));
        }
        let peers = Arc::new(Peers::new(&options, identity.raft_id, identity.cluster));
        let config = Arc::new(options.timing.raft_config()?);
        let raft = Raft::new(
            identity.raft_id,
            config,
            Network(peers.clone()),
            stores.log.clone(),
            stores.machine(),
        )
        .await
        .map_err(|error| {
            Error::new(
                ErrorKind::Internal,
                format!("the log cannot be replayed: {error}"),
            )
        })?;
        let (readers, waiters) = mpsc::channel(read::QUEUE);
        let core = Self {
            options,
            stores,
            raft,
            peers,
            forwarder: Forwarder::default(),
            large_proposals: Default::default(),
            readers,
            counters: Counters::default(),
            leadership: watch::Sender::default(),
            heard: Mutex::new(None),
            news: Notify::new(),
            seated_at: AtomicU64::new(0),
            waiting: Mutex::default(),
            refusal_warning: LogThrottle::default(),
            disk_stalled: AtomicBool::new(false),
            leader_progress: OnceLock::new(),
            leader_stalled: AtomicBool::new(false),
            digest_mismatch: AtomicBool::new(false),
            rollback: Mutex::new(None),
            changing: tokio::sync::Mutex::new(()),
            saving_identity: tokio::sync::Mutex::new(()),
            failure: watch::Sender::new(None),
            stop: CancellationToken::new(),
            halted: CancellationToken::new(),
            closed: CancellationToken::new(),
            tasks: TaskTracker::new(),
        };
        Ok((Arc::new(core), waiters))
    }

    pub fn raft_metrics<T>(&self, look: impl FnOnce(&RaftMetrics<Types>) -> T) -> T {
        look(&self.raft.metrics().borrow_watched())
    }

    /// The membership that is in effect, which may not be committed yet.
    pub fn membership(&self) -> Arc<StoredMembership> {
        self.raft_metrics(|metrics| metrics.membership_config.clone())
    }

    /// Makes `offered` this member's cluster unless it has one, and returns the one that it has.
    pub async fn adopt(&self, offered: ClusterId) -> Result<ClusterId, Error> {
        if let Some(cluster) = self.peers.cluster() {
            return Ok(cluster);
        }
        let _turn = self.saving_identity.lock().await;
        if let Some(cluster) = self.peers.cluster() {
            return Ok(cluster);
        }
        let identity = Identity {
            cluster: Some(offered),
            ..self.stores.identity()
        };
        self.stores
            .save_identity(identity)
            .await
            .map_err(|error| self.fail_on_disk(&error))?;
        self.peers.set_cluster(offered);
        tracing::info!(cluster = %offered, epoch = offered.epoch, "this member now belongs to a cluster");
        Ok(offered)
    }

    /// Stops a member that only a new data directory can bring back.
    pub async fn shut_out(&self, cause: &str) -> Error {
        let reason = format!(
            "member {} {cause}; to bring it back, move its data directory away and run `shardwright server --join ADDR`",
            self.options.id
        );
        self.stop_for_good(&reason).await
    }

    /// Stops the member, and marks its data directory so that it does not start again.
    pub async fn stop_for_good(&self, reason: &str) -> Error {
        let _turn = self.saving_identity.lock().await;
        let identity = Identity {
            excluded: Some(reason.to_owned()),
            ..self.stores.identity()
        };
        if let Err(error) = self.stores.save_identity(identity).await {
            tracing::warn!(%error, "cannot mark the data directory as shut out");
        }
        self.fail(Error::conflict(reason))
    }

    pub fn fail_on_disk(&self, cause: &dyn std::fmt::Display) -> Error {
        let cause = self
            .stores
            .stats
            .failure
            .lock()
            .clone()
            .unwrap_or_else(|| cause.to_string().replace('\n', " "));
        let message = format!(
            "member {} has stopped: {cause}; mend the cause and start it again",
            self.options.id
        );
        self.fail(Error::new(ErrorKind::Internal, message))
    }

    /// Stops the member. The first error stands.
    pub fn fail(&self, error: Error) -> Error {
        self.failure.send_if_modified(|failure| {
            let first = failure.is_none() && !self.halted.is_cancelled();
            if first {
                *failure = Some(error.clone());
            }
            first
        });
        error
    }

    pub fn failure(&self) -> Option<Error> {
        self.failure.borrow().clone()
    }

    pub async fn failed(&self) -> Error {
        let _ = self.failure.subscribe().wait_for(Option::is_some).await;
        self.failure().unwrap_or_else(errors::stopped)
    }

    pub async fn shutdown(&self) {
        self.stop.cancel();
        self.closed.cancelled().await;
    }

    async fn supervise(self: Arc<Self>) {
        let _closed = self.closed.clone().drop_guard();
        tokio::select! {
            () = self.stop.cancelled() => self.bow_out().await,
            error = self.failed() => tracing::error!(%error, "consensus has stopped"),
        }
        self.halted.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        self.leadership.send_modify(|view| {
            *view = Leadership {
                term: view.term,
                leader: None,
                has_quorum: false,
            }
        });
        let _ = timeout(self.options.timing.patience(), self.raft.shutdown()).await;
        self.forwarder.close();
        self.peers.hang_up_all();
        let wait = if self.disk_stalled.load(Relaxed) {
            self.options.timing.patience()
        } else {
            CLOSE_WAIT
        };
        if timeout(wait, self.stores.close()).await.is_err() {
            tracing::error!(
                "the disk does not answer, so the data directory stays locked until it does"
            );
        }
    }

    /// Hands leadership over, and lets the proposals in flight get their answers.
    async fn bow_out(&self) {
        self.raft.runtime_config().elect(false);
        let _ = timeout(self.options.timing.touch(), self.hand_over()).await;
        let deadline = Instant::now() + self.options.timing.heartbeat_interval * 2;
        while self.counters.in_flight.load(Relaxed) > 0 && Instant::now() < deadline {
            sleep(Duration::from_millis(2)).await;
        }
    }
}
