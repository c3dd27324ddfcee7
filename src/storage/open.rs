//! Opening a data directory: deciding which of its files to trust, and starting the disk's threads.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::error::{At, StorageError};
use super::flusher::StateFlusher;
use super::frame::{self, damaged};
use super::history::History;
use super::identity::{ClusterId, Directory, Identity};
use super::log_writer::LogFiles;
use super::records::SledCopy;
use super::seed::Seed;
use super::snapshot;
use super::stores::Stores;
use super::types::{Image, LogId};

/// Opens the stores of the member `id`, creating the directory if need be.
pub(crate) async fn open(path: &Path, id: &str) -> Result<Stores, StorageError> {
    let (owned, id) = (path.to_owned(), id.to_owned());
    tokio::task::spawn_blocking(move || open_blocking(&owned, &id))
        .await
        .map_err(io::Error::other)
        .at(path)?
}

fn open_blocking(path: &Path, id: &str) -> Result<Stores, StorageError> {
    let dir = Arc::new(Directory::lock(path)?);
    let mut identity = dir.identity()?.unwrap_or_else(|| Identity::generate(id));
    if identity.id != id {
        return Err(StorageError::OtherMember {
            dir: path.to_owned(),
            owner: identity.id,
        });
    }
    let (found, seed) = match load(&dir, &identity, Purpose::Run)? {
        Some(found) => (found, None),
        None => {
            identity.cluster = None;
            // The seed is read first, since `create` clears away the data that `recover` made it from.
            let seed = Seed::load(&dir, &identity)?;
            (create(&dir, &identity)?, seed)
        }
    };

    let log = found.log;
    let history = History::open(dir.history(), identity.raft_id).at(&dir.history())?;
    let (stores, queues) = Stores::new(identity, log.bounds(), found.image, seed, history);
    let stats = stores.stats.clone();
    *stats.snapshot.lock() = found.snapshot;
    let snapshot_bytes = dir.snapshot().metadata().map_or(0, |file| file.len());
    stats.snapshot_bytes.store(snapshot_bytes, Relaxed);
    stats.log_bytes.store(log.size(), Relaxed);
    stats.appended_bytes.store(log.size(), Relaxed);

    let history = stores.applied.history.clone();
    let flusher = StateFlusher::new(found.records, history.clone(), stats.clone(), dir.clone());
    let keep_history = move || {
        history.run();
        drop(dir);
    };
    let (applied, log_stats) = (stores.applied.clone(), stats.clone());
    *stores.threads.lock() = vec![
        stats
            .spawn_thread("raft-log", move || log.run(queues.log, &log_stats))
            .at(path)?,
        stats
            .spawn_thread("raft-state", move || flusher.run(queues.flusher))
            .at(path)?,
        stats
            .spawn_thread("raft-apply", move || applied.run(queues.apply))
            .at(path)?,
        stats.spawn_thread("history", keep_history).at(path)?,
    ];
    Ok(stores)
}

/// A directory's content, made consistent: the log continues `image`, and reaches back to `snapshot`.
pub(super) struct LoadedData {
    pub log: LogFiles,
    pub image: Image,
    records: SledCopy,
    snapshot: Option<LogId>,
}

fn create(dir: &Arc<Directory>, identity: &Identity) -> Result<LoadedData, StorageError> {
    // Save the identity first: until it names a cluster, the directory's other files are ignored.
    dir.save_identity(identity).at(&dir.path)?;
    for path in [dir.log(), dir.sled(), dir.snapshot()] {
        frame::remove(&path).at(&path)?;
    }
    let mut log = LogFiles::open(dir.clone()).at(&dir.log())?;
    log.claim(identity.raft_id).at(&dir.log())?;
    Ok(LoadedData {
        log,
        records: SledCopy::empty(&dir.sled(), identity.raft_id),
        image: Image::default(),
        snapshot: None,
    })
}

/// Why a directory is loaded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Run,
    /// The operator has accepted that writes may be lost.
    Recover,
}

/// `None` if the member has not yet taken part in a cluster.
pub(super) fn load(
    dir: &Arc<Directory>,
    identity: &Identity,
    purpose: Purpose,
) -> Result<Option<LoadedData>, StorageError> {
    let Some(cluster) = identity.cluster else {
        return Ok(None);
    };
    let mut log = LogFiles::open(dir.clone()).at(&dir.log())?;
    if log.owner() != Some(identity.raft_id) {
        return Err(damaged("it is missing, or is another member's")).at(&dir.log());
    }
    let bounds = log.bounds();
    // Raft id 0 is the placeholder under which a seed is installed.
    let voted = bounds
        .vote
        .is_some_and(|vote| vote.leader_id.voted_for != 0);
    if !voted && bounds.last.is_none() && !dir.snapshot().exists() && !dir.sled().exists() {
        return Ok(None);
    }
    frame::remove(&dir.snapshot().with_extension("partial")).at(&dir.path)?;

    let mut saved = verify_snapshot(dir, cluster, bounds.purged);
    let saved_last = saved.as_ref().ok().copied().flatten();
    let records = SledCopy::load(&dir.sled(), identity.raft_id, saved_last);
    if let Ok(stored) = records.as_ref().map(SledCopy::stored)
        && shows_lost_entries(stored, identity, bounds.last.max(saved_last))
    {
        if purpose == Purpose::Run {
            return Err(StorageError::Shortened {
                dir: dir.path.clone(),
                applied: stored.index(),
            });
        }
        snapshot::write(&dir.snapshot(), cluster, stored).at(&dir.snapshot())?;
        saved = Ok(stored.last);
    }
    let records = records.and_then(|records| match records.stored().last {
        Some(last) if log.has(last)? => Ok(records),
        _ => Err(io::Error::other("the log does not continue it")),
    });
    let snapshot = repair_snapshot(dir, cluster, saved, records.as_ref().ok())?;
    if let Some(last) = snapshot
        && !log.has(last).at(&dir.log())?
    {
        log.restart_after(last).at(&dir.log())?;
    }

    let (image, records) = match records {
        Ok(records) => (records.stored().clone(), records),
        Err(cause) => {
            tracing::warn!(path = %dir.sled().display(), %cause, "rebuilding sled from the snapshot and the log");
            let image = match snapshot {
                Some(_) => snapshot::read(&dir.snapshot()).at(&dir.snapshot())?.image,
                None => Image::default(),
            };
            (image, SledCopy::empty(&dir.sled(), identity.raft_id))
        }
    };
    Ok(Some(LoadedData {
        log,
        records,
        image,
        snapshot,
    }))
}

/// A sole voter applies only what it has synced, so a state that is beyond its log and its snapshot shows that the
/// log has lost entries. With more voters that is ordinary, and it is the peers that notice a loss.
fn shows_lost_entries(stored: &Image, identity: &Identity, synced: Option<LogId>) -> bool {
    stored.membership.voter_ids().eq([identity.raft_id]) && stored.last > synced
}

/// The last entry of the snapshot file, if there is one.
fn verify_snapshot(
    dir: &Directory,
    cluster: ClusterId,
    purged: Option<LogId>,
) -> io::Result<Option<LogId>> {
    match snapshot::verify(&dir.snapshot()) {
        Ok(contents) if contents.cluster != cluster => Err(damaged("it is another cluster's")),
        Ok(contents) if contents.image.last < purged => {
            Err(damaged("it is older than the start of the log"))
        }
        Ok(contents) => Ok(contents.image.last),
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        Err(_) if purged.is_some() => Err(damaged("it is missing")),
        Err(_) => Ok(None),
    }
}

/// Rewrites a damaged snapshot from sled, if sled is intact, and returns its last entry.
fn repair_snapshot(
    dir: &Directory,
    cluster: ClusterId,
    checked: io::Result<Option<LogId>>,
    records: Option<&SledCopy>,
) -> Result<Option<LogId>, StorageError> {
    let path = dir.snapshot();
    match (checked, records) {
        (Err(cause), Some(records)) if cause.kind() == io::ErrorKind::InvalidData => {
            tracing::error!(path = %path.display(), %cause, "the snapshot is damaged; rewriting it from sled");
            snapshot::write(&path, cluster, records.stored()).at(&path)?;
            Ok(records.stored().last)
        }
        (checked, _) => checked.at(&path),
    }
}
