//! One node's lock file, and what its record proves to the process that holds the lock.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::model::NodeSpec;
use crate::worker::core::Holders;

/// Far more than a record takes.
const RECORD_BYTES: u64 = 16 << 10;

/// Why a node has no proof about the process before it.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum NoProof {
    #[error("no earlier process is on record")]
    NoRecord,
    #[error("the lock file's record is damaged")]
    Damaged,
    #[error("the record was written on another machine, or before this one last booted")]
    OtherBoot,
    #[error(
        "the record was written to another file, so the directory is a copy or was mounted anew"
    )]
    OtherFile,
    #[error("the record is of another node or service")]
    OtherNode,
    #[error("the directory is on a file system that may be shared between machines (type {0:#x})")]
    NotLocal(u32),
    #[error("the lock can't be checked: {0}")]
    Unusable(String),
}

impl From<io::Error> for NoProof {
    fn from(error: io::Error) -> Self {
        Self::Unusable(error.to_string())
    }
}

/// Which lock was held. A lock belongs to an inode in one running kernel, and not to a path.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct LockId {
    boot_id: String,
    device: u64,
    inode: u64,
    /// Tells a new file from a deleted one whose inode number it got. Not every file system has it.
    created: Option<SystemTime>,
}

/// The file's first line.
#[derive(Serialize, Deserialize)]
struct Record {
    lock: LockId,
    node: String,
    service: String,
    holders: Holders,
}

/// The lock is never unlocked, which would take it from the children too. It ends with the last descriptor.
pub(super) struct LockFile {
    file: File,
    id: LockId,
    node: String,
    service: String,
}

impl LockFile {
    /// The outer error is a directory that can't be used at all.
    pub fn open(dir: &Path, spec: &NodeSpec) -> io::Result<Result<Self, NoProof>> {
        fs::create_dir_all(dir)?;
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).truncate(false);
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let file = options.open(dir.join(format!("{}.lock", spec.name)))?;
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("its lock file is not a regular file"));
        }
        Ok(identify_and_share(file).map(|(file, id)| Self {
            file,
            id,
            node: spec.name.to_string(),
            service: spec.service().to_string(),
        }))
    }

    /// False while another process holds the lock, however long that one has been frozen.
    pub fn try_lock(&self) -> io::Result<bool> {
        match self.file.try_lock() {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// The processes that held this very lock. Call it only while holding the lock.
    pub fn read(&self) -> Result<Holders, NoProof> {
        let (mut file, mut line) = (&self.file, Vec::new());
        file.rewind()?;
        if BufReader::new(file.take(RECORD_BYTES)).read_until(b'\n', &mut line)? == 0 {
            return Err(NoProof::NoRecord);
        }
        let record: Record = serde_json::from_slice(&line).map_err(|_| NoProof::Damaged)?;
        if record.lock.boot_id != self.id.boot_id {
            Err(NoProof::OtherBoot)
        } else if record.lock != self.id {
            Err(NoProof::OtherFile)
        } else if record.node != self.node || record.service != self.service {
            Err(NoProof::OtherNode)
        } else {
            Ok(record.holders)
        }
    }

    /// Writes in place, since a new file would be another lock. It needs no sync: a record counts only on this boot.
    pub fn write(&self, holders: Holders) -> io::Result<()> {
        let mut line = serde_json::to_vec(&Record {
            lock: self.id.clone(),
            node: self.node.clone(),
            service: self.service.clone(),
            holders,
        })?;
        line.push(b'\n');
        let mut file = &self.file;
        file.rewind()?;
        file.write_all(&line)?;
        file.set_len(line.len() as u64)
    }
}

/// Identifies the lock, and moves the file to a descriptor that every child inherits, so that children hold the lock too.
#[cfg(target_os = "linux")]
fn identify_and_share(file: File) -> Result<(File, LockId), NoProof> {
    use std::os::unix::fs::MetadataExt;

    use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};

    /// Above the descriptors that scripts redirect, which would close it.
    const LOWEST_DESCRIPTOR: i32 = 100;

    let file_system = rustix::fs::fstatfs(&file).map_err(io::Error::from)?;
    check_local(file_system.f_type as u32)?;
    let metadata = file.metadata()?;
    let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    let id = LockId {
        boot_id: boot_id.trim().to_owned(),
        device: metadata.dev(),
        inode: metadata.ino(),
        created: metadata.created().ok(),
    };
    let shared = fcntl_dupfd_cloexec(&file, LOWEST_DESCRIPTOR).map_err(io::Error::from)?;
    fcntl_setfd(&shared, FdFlags::empty()).map_err(io::Error::from)?;
    Ok((shared.into(), id))
}

#[cfg(not(target_os = "linux"))]
fn identify_and_share(_: File) -> Result<(File, LockId), NoProof> {
    Err(NoProof::Unusable("that needs Linux".into()))
}

/// A network file system can drop the lock of a process that is only cut off. So only those are accepted whose locks
/// the kernel itself keeps. The argument is `statfs`'s type.
#[cfg(target_os = "linux")]
pub(super) fn check_local(file_system: u32) -> Result<(), NoProof> {
    const EXT: u32 = 0xef53;
    const XFS: u32 = 0x5846_5342;
    const BTRFS: u32 = 0x9123_683e;
    const ZFS: u32 = 0x2fc1_2fc1;
    const F2FS: u32 = 0xf2f5_2010;
    const BCACHEFS: u32 = 0xca45_1a4e;
    const TMPFS: u32 = 0x0102_1994;
    const OVERLAY: u32 = 0x794c_7630;
    match file_system {
        EXT | XFS | BTRFS | ZFS | F2FS | BCACHEFS | TMPFS | OVERLAY => Ok(()),
        other => Err(NoProof::NotLocal(other)),
    }
}
