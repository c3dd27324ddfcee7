//! The thread that keeps the applied state on disk, in sled and in snapshots, off the path of writes.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::{mpsc, oneshot};

use super::identity::{ClusterId, Directory};
use super::records::Records;
use super::stores::Stats;
use super::types::Image;
use super::{frame, snapshot};

pub(super) enum Job {
    /// Bring sled up to this image, and note its digest.
    Keep(Image),
    /// Write the snapshot file, answer once it is synced, and then do as for `Keep`.
    Snapshot(ClusterId, Image, oneshot::Sender<io::Result<()>>),
    Close,
}

pub(super) struct Keeper {
    pub records: Records,
    pub stats: Arc<Stats>,
    /// Last, so that the lock outlasts sled.
    pub dir: Arc<Directory>,
}

impl Keeper {
    pub fn run(mut self, mut jobs: mpsc::Receiver<Job>) {
        self.publish();
        while let Some(job) = jobs.blocking_recv() {
            match job {
                Job::Keep(image) => self.keep(image),
                Job::Snapshot(cluster, image, done) => {
                    let _ = done.send(self.snapshot(cluster, &image));
                    self.keep(image);
                }
                Job::Close => break,
            }
        }
    }

    fn keep(&mut self, image: Image) {
        if image.last <= self.records.kept().last {
            return;
        }
        match self.records.keep(image) {
            Ok(()) => self.publish(),
            Err(error) => {
                tracing::warn!(%error, "cannot write the applied state to sled; it will be written anew")
            }
        }
    }

    fn publish(&self) {
        if let Some(last) = self.records.kept().last {
            self.stats
                .note_digest(last.index, self.records.digest().compared);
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
