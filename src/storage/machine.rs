//! Implements openraft's state machine on top of the applied state.

use std::io;

use futures::{Stream, TryStreamExt};
use openraft::RaftSnapshotBuilder;
use openraft::storage::{EntryResponder, RaftStateMachine};

use super::stores::Stores;
use super::types::{Image, LogId, Snapshot, SnapshotMeta, StoredMembership, Types, payload_size};

/// Every member takes a digest at each multiple of this index, so that they have some to compare under load.
const DIGEST_EVERY: u64 = 1 << 15;

/// A batch ends at each multiple of this index, and so wherever a digest is due.
const BATCH_ENTRIES: u64 = 256;
const _: () = assert!(DIGEST_EVERY.is_multiple_of(BATCH_ENTRIES));

/// A batch also ends once its entries are this large.
const BATCH_BYTES: u64 = 1 << 20;

pub(crate) struct StateMachine(Stores);

impl Stores {
    pub fn machine(&self) -> StateMachine {
        StateMachine(self.clone())
    }
}

impl StateMachine {
    /// Responds once the batch is published, so that a writer can read what it wrote.
    async fn apply_batch(&self, batch: Vec<EntryResponder<Types>>) -> io::Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        let (entries, responders): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
        let outcomes = self.0.apply(entries).await?;
        for (responder, outcome) in responders.into_iter().zip(outcomes) {
            if let Some(responder) = responder {
                responder.send(outcome);
            }
        }
        Ok(())
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Image;
    type SnapshotBuilder = SnapshotWriter;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        let meta = self.0.applied.image().meta();
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while let Some((entry, responder)) = entries.try_next().await? {
            let index = entry.log_id.index;
            bytes += payload_size(&entry.payload);
            batch.push((entry, responder));
            if index.is_multiple_of(BATCH_ENTRIES) || bytes >= BATCH_BYTES {
                self.apply_batch(std::mem::take(&mut batch)).await?;
                bytes = 0;
            }
            if index.is_multiple_of(DIGEST_EVERY) {
                self.0.request_flush();
            }
        }
        self.apply_batch(batch).await
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotWriter {
        SnapshotWriter {
            stores: self.0.clone(),
            image: self.0.applied.image(),
        }
    }

    async fn install_snapshot(&mut self, _meta: &SnapshotMeta, image: Image) -> io::Result<()> {
        self.0.save_snapshot(image.clone()).await?;
        let old = self.0.applied.replace(image);
        tokio::task::spawn_blocking(move || drop(old));
        Ok(())
    }

    /// A follower is sent the live state, not the file: it is newer, and a damaged file cannot spread. As a result, the
    /// snapshot that openraft knows of may not be on disk, and must not decide what is purged.
    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let saved = self.0.stats.snapshot.lock().is_some();
        Ok(saved.then(|| self.0.applied.image().into_snapshot()))
    }
}

pub(crate) struct SnapshotWriter {
    stores: Stores,
    image: Image,
}

impl RaftSnapshotBuilder<Types> for SnapshotWriter {
    type SnapshotData = Image;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        self.stores.save_snapshot(self.image.clone()).await?;
        Ok(self.image.clone().into_snapshot())
    }
}
