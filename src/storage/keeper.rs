//! The thread that keeps the applied state on disk, in sled and in snapshots, off the path of writes.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot};

use super::digest::Digest;
use super::identity::{ClusterId, Directory};
use super::records::Records;
use super::stores::Stats;
use super::types::Image;
use super::{frame, snapshot};
use crate::state::State;

/// The pause doubles with each failure, and never starts afresh, since each leaks an instance of sled.
const FIRST_SLED_PAUSE: Duration = Duration::from_secs(1);

pub(super) enum Job {
    /// Note this image's digest, and bring sled up to it unless writes are heavy.
    Keep(Image),
    /// Write the snapshot file, answer once it is synced, and then bring sled up to it likewise.
    Snapshot(ClusterId, Image, oneshot::Sender<io::Result<()>>),
    Close,
}

pub(super) struct Keeper {
    records: Records,
    /// The state that the last digest is of. It is ahead of `records` while sled waits.
    digested: (State, Digest),
    /// sled has failed, and is left alone until then.
    retry_at: Instant,
    next_pause: Duration,
    stats: Arc<Stats>,
    /// Last, so that the lock outlasts sled.
    dir: Arc<Directory>,
}

impl Keeper {
    pub fn new(records: Records, stats: Arc<Stats>, dir: Arc<Directory>) -> Self {
        Self {
            records,
            digested: Default::default(),
            retry_at: Instant::now(),
            next_pause: FIRST_SLED_PAUSE,
            stats,
            dir,
        }
    }

    pub fn run(mut self, mut jobs: mpsc::Receiver<Job>) {
        self.publish();
        while let Some(job) = jobs.blocking_recv() {
            match job {
                Job::Keep(image) if self.sled_waits() => self.digest(image),
                Job::Keep(image) => self.keep(image),
                Job::Snapshot(cluster, image, done) => {
                    let _ = done.send(self.snapshot(cluster, &image));
                    if !self.sled_waits() {
                        self.keep(image);
                    }
                }
                Job::Close => break,
            }
        }
    }

    fn sled_waits(&self) -> bool {
        self.stats.busy.load(Relaxed) || Instant::now() < self.retry_at
    }

    fn digest(&mut self, image: Image) {
        let (state, digest) = &mut self.digested;
        image
            .state
            .changes_since(state, &mut |change| digest.follow(&change));
        self.stats.note_digest(image.index(), digest.compared);
        *state = image.state;
    }

    fn keep(&mut self, image: Image) {
        if image.last <= self.records.kept().last {
            return;
        }
        let stats = &self.stats;
        stats.sled_writing.store(true, Relaxed);
        let progress = || _ = stats.sled_progress.fetch_add(1, Relaxed);
        let kept = self.records.keep(image.clone(), progress);
        progress();
        stats.sled_writing.store(false, Relaxed);
        match kept {
            Ok(()) => self.publish(),
            Err(error) => {
                let pause = self.next_pause;
                (self.retry_at, self.next_pause) = (Instant::now() + pause, pause * 2);
                stats.sled_bytes.store(0, Relaxed);
                tracing::warn!(%error, ?pause, "cannot write the applied state to sled; it will be written anew");
                self.digest(image);
            }
        }
    }

    fn publish(&mut self) {
        let (kept, digest) = (self.records.kept(), self.records.digest());
        self.digested = (kept.state.clone(), digest);
        if kept.last.is_some() {
            self.stats.note_digest(kept.index(), digest.compared);
            self.stats
                .sled_bytes
                .store(self.records.size_on_disk(), Relaxed);
        }
    }

    fn snapshot(&self, cluster: ClusterId, image: &Image) -> io::Result<()> {
        // A snapshot from the leader can overtake one of our own, and the log is purged behind it.
        if *self.stats.snapshot.lock() > image.last {
            return Ok(());
        }
        let bytes = snapshot::write(&self.dir.snapshot(), cluster, image)?;
        self.stats.note_snapshot(image.last, bytes);
        tracing::info!(index = image.index(), bytes, "wrote a snapshot");
        frame::remove(&self.dir.seed())
    }
}
