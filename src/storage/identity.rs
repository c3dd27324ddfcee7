//! The data directory: its files, its lock, and the identity of the member that owns it.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use minicbor::{Decode, Encode};

use super::error::{At, StorageError};
use super::{frame, snapshot};
use crate::clock::unix_seconds;

const MEMBER_FILE: &str = "member";
pub(super) const KIND: &[u8] = b"shardwright member file";

/// Identifies a cluster and its epoch. Displays as the id's 16 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) struct ClusterId {
    /// Chosen at random at bootstrap. Never 0.
    #[n(0)]
    pub id: u64,
    /// 1 at first. A restore or a recovery raises it to the cluster's age in seconds, so that two restores of one
    /// backup differ.
    #[n(1)]
    pub epoch: u64,
    /// The Unix time of the bootstrap, in seconds.
    #[n(2)]
    pub founded_s: u64,
}

impl ClusterId {
    pub fn generate() -> Self {
        Self {
            id: rand::random_range(1..=u64::MAX),
            epoch: 1,
            founded_s: unix_seconds(),
        }
    }
}

/// Whether a member has run on `data_dir`. An existing directory is not enough: a service manager may have made it.
#[cfg(feature = "cli")]
pub(crate) fn is_in_use(data_dir: &Path) -> bool {
    data_dir.join(MEMBER_FILE).exists()
}

impl fmt::Display for ClusterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.id)
    }
}

/// The member and cluster that a data directory belongs to.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Identity {
    #[n(0)]
    pub id: String,
    /// Chosen at random when the directory is created, so that a member that lost its disk is never mistaken for its
    /// former self, which may have voted.
    #[n(1)]
    pub raft_id: u64,
    /// Saved before the first vote or entry.
    #[n(2)]
    pub cluster: Option<ClusterId>,
    /// If set, why this directory must never rejoin the cluster.
    #[n(3)]
    pub excluded: Option<String>,
    #[n(4)]
    pub restoring: Option<RestoreOptions>,
}

/// How to bootstrap a cluster from the directory's seed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub(crate) struct RestoreOptions {
    /// Initial members that override those on the command line. An empty map means a cluster of one.
    #[n(0)]
    pub initial_members: Option<BTreeMap<String, String>>,
    /// How far tokens and revisions jump. If `None`, it is derived from the clock.
    #[n(1)]
    pub jump: Option<u64>,
}

impl Identity {
    pub fn generate(id: &str) -> Self {
        let raft_id = rand::random_range(1..=u64::MAX);
        Self {
            id: id.to_owned(),
            raft_id,
            cluster: None,
            excluded: None,
            restoring: None,
        }
    }

    /// Whether the directory holds what no backup can replace: a running cluster's data, or what `recover` saved.
    pub(super) fn has_data(&self) -> bool {
        let initial_members = self
            .restoring
            .as_ref()
            .and_then(|options| options.initial_members.as_ref());
        self.cluster.is_some() || initial_members.is_some_and(BTreeMap::is_empty)
    }
}

/// A data directory that this process has locked.
pub(super) struct Directory {
    pub path: PathBuf,
    lock: File,
}

impl Directory {
    pub fn lock(path: &Path) -> Result<Self, StorageError> {
        create_private(path).at(path)?;
        let lock = File::options()
            .create(true)
            .append(true)
            .open(path.join("lock"))
            .at(path)?;
        match lock.try_lock() {
            // An earlier process may have been killed between a rename and its sync.
            Ok(()) => frame::sync_parent(&path.join("lock"))
                .map(|()| Self {
                    path: path.to_owned(),
                    lock,
                })
                .at(path),
            Err(TryLockError::WouldBlock) => Err(StorageError::Locked(path.to_owned())),
            Err(TryLockError::Error(error)) => Err(error).at(path),
        }
    }

    pub fn log(&self) -> PathBuf {
        self.path.join("log")
    }

    pub fn sled(&self) -> PathBuf {
        self.path.join("sled")
    }

    pub fn snapshot(&self) -> PathBuf {
        self.path.join("snapshot")
    }

    pub fn history(&self) -> PathBuf {
        self.path.join("history")
    }

    pub fn seed(&self) -> PathBuf {
        self.path.join("seed")
    }

    fn member(&self) -> PathBuf {
        self.path.join(MEMBER_FILE)
    }

    /// `None` for a directory that no member has used.
    pub fn identity(&self) -> Result<Option<Identity>, StorageError> {
        let path = self.member();
        match fs::read(&path) {
            Ok(bytes) => parse(&bytes).map(Some).at(&path),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error).at(&path),
            Err(_) => match self.unclaimed_data() {
                Some(path) => Err(StorageError::Unclaimed(path)),
                None => Ok(None),
            },
        }
    }

    /// What a member would overwrite or delete in a directory that has no identity. It may be another program's.
    fn unclaimed_data(&self) -> Option<PathBuf> {
        let data = [self.log(), self.sled(), self.snapshot(), self.history()];
        // An interrupted restore leaves a whole seed and no identity.
        let seed = Some(self.seed()).filter(|seed| snapshot::verify(seed).is_err());
        data.into_iter().chain(seed).find(|path| path.exists())
    }

    pub fn save_identity(&self, identity: &Identity) -> io::Result<()> {
        let bytes = [frame::preamble(KIND), frame::encode(identity)].concat();
        frame::replace(&self.member(), |file| file.write_all(&bytes)).map(drop)
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        // Closing is not enough: a child that the host is just forking shares the lock until it execs.
        let _ = self.lock.unlock();
    }
}

/// Makes a directory and any missing parents, durably. It will hold every key and value, so only its owner has access.
fn create_private(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|dir| !dir.exists()).count();
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(&path)?;
    for dir in path.ancestors().take(missing.max(1)) {
        match frame::sync_parent(dir) {
            // We cannot open this parent, so whoever created the directory in it must have synced it.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
            synced => synced?,
        }
    }
    Ok(())
}

pub(super) fn parse(mut bytes: &[u8]) -> io::Result<Identity> {
    frame::check_preamble(&frame::read(&mut bytes)?.unwrap_or_default(), KIND)?;
    frame::decode(frame::body(bytes)?)
}
