//! openraft's view of the applied state.

use std::io;

use futures::{Stream, TryStreamExt};
use openraft::RaftSnapshotBuilder;
use openraft::storage::{EntryResponder, RaftStateMachine};

use super::stores::Stores;
use super::types::{Image, LogId, Snapshot, SnapshotMeta, StoredMembership, Types};

/// Every member takes a digest at each multiple of this index, so that they have some to compare under load.
const DIGEST_EVERY: u64 = 1 << 15;

/// Entries applied between two turns for the runtime's other tasks.
const BURST: u64 = 256;

pub(crate) struct Machine(pub(super) Stores);

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Image;
    type SnapshotBuilder = Builder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        let meta = self.0.applied.image().meta();
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let index = entry.log_id.index;
            let outcome = self.0.applied.apply(entry)?;
            if let Some(responder) = responder {
                responder.send(outcome);
            }
            if index.is_multiple_of(DIGEST_EVERY) {
                self.0.keep();
            }
            if index.is_multiple_of(BURST) {
                self.0.applied.announce();
                tokio::task::yield_now().await;
            }
        }
        self.0.applied.announce();
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        Builder {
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

    /// A follower is sent the live state rather than the file. That is newer, and no damaged file can spread.
    /// It also means that openraft's idea of the snapshot must not decide what is purged.
    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let saved = self.0.stats.snapshot.lock().is_some();
        Ok(saved.then(|| self.0.applied.image().into_snapshot()))
    }
}

pub(crate) struct Builder {
    stores: Stores,
    image: Image,
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = Image;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        self.stores.save_snapshot(self.image.clone()).await?;
        Ok(self.image.clone().into_snapshot())
    }
}
