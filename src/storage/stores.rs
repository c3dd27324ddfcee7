//! A member's open stores. All that blocks is behind three queues, so a simulated disk can serve them too.

use std::any::Any;
use std::collections::VecDeque;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::applied::{Applied, ApplyJob, Outcomes};
use super::identity::Identity;
use super::keeper::Job;
use super::log::{Log, LogBounds, LogOp};
use super::machine::StateMachine;
use super::restore::Seed;
use super::types::{Entry, Image, LogId};

/// When the log's queue is full, Raft waits.
const LOG_QUEUE: usize = 1024;

/// When the keeper's queue is full, an image for sled is dropped, and a snapshot waits.
const KEEPER_QUEUE: usize = 2;

const DIGESTS_KEPT: usize = 16;

/// What the disk's threads report.
#[derive(Default)]
pub(crate) struct Stats {
    /// Operations handed to the log's writer, and those that it has finished.
    pub log_ops_sent: AtomicU64,
    pub log_ops_done: AtomicU64,
    pub log_syncs: AtomicU64,
    pub log_sync_micros: AtomicU64,
    /// The highest index that the synced log records as committed.
    pub floor: AtomicU64,
    /// The size of the log's files.
    pub log_bytes: AtomicU64,
    /// The size of the entries that were in the log at the start or have been appended since.
    pub appended_bytes: AtomicU64,
    /// The last entry of the synced snapshot. The log may be purged up to here and no further.
    pub snapshot: Mutex<Option<LogId>>,
    pub snapshots: AtomicU64,
    pub snapshot_bytes: AtomicU64,
    pub sled_bytes: AtomicU64,
    /// While sled is being written, the count rises with each batch.
    pub sled_writing: AtomicBool,
    pub sled_progress: AtomicU64,
    /// The latest digests of the state, as `(index, digest)`, oldest first.
    pub digests: Mutex<VecDeque<(u64, u64)>>,
    /// Writes are so heavy that sled waits, since it would take a large share of the processor.
    pub busy: AtomicBool,
    /// Why one of the threads gave up. The member then stops.
    pub failure: Mutex<Option<String>>,
}

/// What a panic said, on one line.
pub(crate) fn panic_message(panic: &(dyn Any + Send)) -> String {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    let message = formatted.or_else(|| panic.downcast_ref::<&str>().copied());
    message.unwrap_or("no message").replace('\n', " ")
}

impl Stats {
    /// Starts a thread whose panic becomes the stores' failure.
    pub(super) fn spawn_thread(
        self: &Arc<Self>,
        name: &'static str,
        work: impl FnOnce() + Send + 'static,
    ) -> io::Result<JoinHandle<()>> {
        let stats = self.clone();
        thread::Builder::new().name(name.to_owned()).spawn(move || {
            if let Err(panic) = panic::catch_unwind(AssertUnwindSafe(work)) {
                let cause = format!("its thread {name} panicked ({})", panic_message(&*panic));
                stats.failure.lock().get_or_insert(cause);
            }
        })
    }

    pub fn note_digest(&self, index: u64, digest: u64) {
        let mut digests = self.digests.lock();
        digests.retain(|(known, _)| *known != index);
        if digests.len() == DIGESTS_KEPT {
            digests.pop_front();
        }
        digests.push_back((index, digest));
    }

    pub(super) fn note_snapshot(&self, last: Option<LogId>, bytes: u64) {
        *self.snapshot.lock() = last;
        self.snapshot_bytes.store(bytes, Relaxed);
        self.snapshots.fetch_add(1, Relaxed);
    }
}

/// Clones share the stores.
#[derive(Clone)]
pub(crate) struct Stores {
    pub log: Log,
    pub applied: Arc<Applied>,
    pub stats: Arc<Stats>,
    identity: Arc<Mutex<Identity>>,
    seed: Arc<Mutex<Option<Seed>>>,
    keeper: mpsc::Sender<Job>,
    apply: mpsc::Sender<ApplyJob>,
    pub(super) threads: Arc<Mutex<Vec<JoinHandle<()>>>>,
}

/// The far ends of the stores' queues.
pub(super) struct Queues {
    pub log: mpsc::Receiver<LogOp>,
    pub keeper: mpsc::Receiver<Job>,
    pub apply: mpsc::Receiver<ApplyJob>,
}

impl Stores {
    pub(super) fn new(
        identity: Identity,
        bounds: LogBounds,
        image: Image,
        seed: Option<Seed>,
    ) -> (Self, Queues) {
        let (log_ops, log) = mpsc::channel(LOG_QUEUE);
        let (jobs, keeper) = mpsc::channel(KEEPER_QUEUE);
        // Raft applies one batch at a time.
        let (batches, apply) = mpsc::channel(1);
        let stats = Arc::new(Stats::default());
        let stores = Self {
            log: Log::new(bounds, log_ops, stats.clone()),
            applied: Arc::new(Applied::new(image)),
            stats,
            identity: Arc::new(Mutex::new(identity)),
            seed: Arc::new(Mutex::new(seed)),
            keeper: jobs,
            apply: batches,
            threads: Arc::default(),
        };
        (stores, Queues { log, keeper, apply })
    }

    pub fn machine(&self) -> StateMachine {
        StateMachine(self.clone())
    }

    pub fn identity(&self) -> Identity {
        self.identity.lock().clone()
    }

    /// Returns once the change is synced. Callers take turns.
    pub async fn save_identity(&self, identity: Identity) -> io::Result<()> {
        self.log
            .ask(|done| LogOp::Identity(identity.clone(), done))
            .await?;
        *self.identity.lock() = identity;
        Ok(())
    }

    /// What `restore` or `recover` left for a cluster to be founded on.
    pub fn take_seed(&self) -> Option<Seed> {
        self.seed.lock().take()
    }

    /// Asks for a digest of the applied state, and for sled to be brought up to it. False if the queue is full.
    pub fn request_flush(&self) -> bool {
        self.keeper
            .try_reserve()
            .map(|room| room.send(Job::Keep(self.applied.image())))
            .is_ok()
    }

    /// Applies the entries off the runtime's threads, and returns once readers can see them.
    pub(super) async fn apply(&self, entries: Vec<Entry>) -> io::Result<Outcomes> {
        let stopped = || io::Error::other("the thread that applies entries has stopped");
        let (done, answer) = oneshot::channel();
        self.apply
            .send(ApplyJob::Apply(entries, done))
            .await
            .map_err(|_| stopped())?;
        answer.await.map_err(|_| stopped())?
    }

    pub(super) async fn save_snapshot(&self, image: Image) -> io::Result<()> {
        let stopped = || io::Error::other("the stores are closed");
        let cluster = self
            .identity
            .lock()
            .cluster
            .ok_or_else(|| io::Error::other("the member has no cluster yet"))?;
        let (done, answer) = oneshot::channel();
        self.keeper
            .send(Job::Snapshot(cluster, image, done))
            .await
            .map_err(|_| stopped())?;
        answer.await.map_err(|_| stopped())?
    }

    /// Writes what is pending, ends the threads and frees the directory.
    pub async fn close(&self) {
        let _ = self.apply.send(ApplyJob::Close).await;
        self.log.close().await;
        for job in [Job::Keep(self.applied.image()), Job::Close] {
            let _ = self.keeper.send(job).await;
        }
        let threads = std::mem::take(&mut *self.threads.lock());
        for thread in threads {
            let _ = tokio::task::spawn_blocking(move || thread.join()).await;
        }
    }
}
