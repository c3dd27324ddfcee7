//! One process's use of the lock: takes it at the start or as soon as it is free, and keeps the record up to date.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};

use super::lock_file::{LockFile, NoProof};
use crate::model::protocol::{Predecessor, Welcome};
use crate::model::{Error, Incarnation, Name, NodeSpec};
use crate::worker::core::{Holders, Input};

/// How often a lock that is held is tried again. Waiting in the kernel could not be cancelled.
const RETRY: Duration = Duration::from_millis(20);
const NO_PROOF: &str =
    "no proof that the node's last process is gone, so any lease that it has must run out";

/// The cluster's id and epoch, from the last welcome.
type Welcomed = Option<(String, u64)>;

/// Keep it for as long as anything of the node may act.
pub(in crate::worker) struct StateDir {
    place: Place,
    /// `None` where a lock would prove nothing.
    file: Option<Arc<LockFile>>,
    /// `None` if another process held the lock at the start.
    holders: Option<Holders>,
    welcomed: watch::Sender<Welcomed>,
}

/// What log lines name.
#[derive(Clone)]
struct Place {
    node: Name,
    dir: PathBuf,
}

impl StateDir {
    pub fn open(dir: &Path, spec: &NodeSpec) -> Result<Self, Error> {
        let opened = LockFile::open(dir, spec).map_err(|cause| {
            Error::invalid(format!("can't use the state directory {dir:?}: {cause}"))
        })?;
        let (node, dir) = (spec.name.clone(), dir.to_owned());
        let place = Place { node, dir };
        let locked = opened.and_then(|file| Ok((file.try_lock()?, file)));
        let (file, holders) = match locked {
            Ok((true, file)) => {
                let holders = place.read(&file);
                (Some(Arc::new(file)), Some(holders))
            }
            Ok((false, file)) => {
                place.no_proof("an earlier process, or one that it started, still holds the lock");
                (Some(Arc::new(file)), None)
            }
            Err(why) => {
                place.no_proof(why);
                (None, None)
            }
        };
        Ok(Self {
            place,
            file,
            holders,
            welcomed: watch::Sender::new(None),
        })
    }

    /// The processes that were proven to be gone at the start, newest first.
    pub fn predecessors(&self) -> Vec<Predecessor> {
        let holders = self.holders.as_ref();
        holders.map(Holders::predecessors).unwrap_or_default()
    }

    /// Records this process as the holder, once it is one. A proof that comes only then is sent to `core`.
    pub fn start(&self, incarnation: Incarnation, core: mpsc::UnboundedSender<Input>) {
        let Some(file) = self.file.clone() else {
            return;
        };
        let (place, holders) = (self.place.clone(), self.holders.clone());
        let mut welcomed = self.welcomed.subscribe();
        tokio::spawn(async move {
            let holders = match holders {
                Some(holders) => Some(holders),
                None => place.wait_for_lock(&file, &welcomed, &core).await,
            };
            let Some(mut holders) = holders else { return };
            loop {
                holders.record(incarnation, welcomed.borrow_and_update().clone());
                // Off this thread, so that a slow disk delays no heartbeat.
                let (file, record) = (file.clone(), holders.clone());
                if let Ok(Err(error)) =
                    tokio::task::spawn_blocking(move || file.write(record)).await
                {
                    let Place { node, dir } = &place;
                    tracing::warn!(%node, ?dir, %error, "can't write the lock file, so a crash of this process will cost a lease");
                }
                if welcomed.changed().await.is_err() {
                    return;
                }
            }
        });
    }

    /// Call for each welcome that the core has accepted.
    pub fn on_welcome(&self, welcome: &Welcome) {
        let new = Some((welcome.cluster_id.clone(), welcome.epoch));
        let old = self.welcomed.borrow().clone();
        if let (None, Some(last)) = (&old, self.predecessors().first()) {
            if last.cluster_id != welcome.cluster_id || last.epoch != welcome.epoch {
                let why = "the record is of another cluster, or from before a restore";
                self.place.no_proof(why);
            } else if welcome.version.is_none() {
                let why = "a member of release 1 leads or relays, and ignores it";
                self.place.no_proof(why);
            }
        }
        if old != new {
            self.welcomed.send_replace(new);
        }
    }
}

impl Drop for StateDir {
    fn drop(&mut self) {
        // After a panic of the driver, owners act on until their lease ends. The lock must then last as long as the process.
        if std::thread::panicking() {
            std::mem::forget(self.file.take());
        }
    }
}

impl Place {
    /// `None` if the worker ends first.
    async fn wait_for_lock(
        &self,
        file: &Arc<LockFile>,
        worker: &watch::Receiver<Welcomed>,
        core: &mpsc::UnboundedSender<Input>,
    ) -> Option<Holders> {
        while !file.try_lock().unwrap_or(false) {
            tokio::time::sleep(RETRY).await;
            worker.has_changed().ok()?;
        }
        let (place, file) = (self.clone(), file.clone());
        let holders = tokio::task::spawn_blocking(move || place.read(&file));
        let holders = holders.await.ok()?;
        let _ = core.send(Input::Proof(holders.predecessors()));
        Some(holders)
    }

    /// Reads the record under the lock, and logs what it proves.
    fn read(&self, file: &LockFile) -> Holders {
        let Self { node, dir } = self;
        let holders = file.read().and_then(|holders| {
            let known = !holders.predecessors().is_empty();
            known.then_some(holders).ok_or(NoProof::NoRecord)
        });
        match &holders {
            Ok(_) => {
                tracing::info!(%node, ?dir, "the node's last process here is gone, so its lease can end at once")
            }
            Err(why @ NoProof::NoRecord) => tracing::info!(%node, ?dir, "{NO_PROOF}: {why}"),
            Err(why) => self.no_proof(why),
        }
        holders.unwrap_or_default()
    }

    fn no_proof(&self, why: impl std::fmt::Display) {
        let Self { node, dir } = self;
        tracing::warn!(%node, ?dir, "{NO_PROOF}: {why}");
    }
}
