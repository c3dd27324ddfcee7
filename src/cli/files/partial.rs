//! A temporary file that is renamed into place once it is complete.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempPath};

const PREFIX: &str = ".backup-";

/// Dropping it deletes the file. Where the file system supports `O_TMPFILE`, so does `kill -9`.
pub(in crate::cli) struct PartialFile {
    pub file: File,
    folder: PathBuf,
    name: Option<TempPath>,
}

impl PartialFile {
    /// Only its owner can read it.
    pub fn create_in(folder: &Path) -> io::Result<Self> {
        let (file, name) = match create_unnamed(folder) {
            Ok(file) => (file, None),
            Err(_) => {
                let (file, name) = NamedTempFile::with_prefix_in(PREFIX, folder)?.into_parts();
                (file, Some(name))
            }
        };
        Ok(Self {
            file,
            folder: folder.into(),
            name,
        })
    }

    /// Where this process can open it.
    pub fn path(&self) -> PathBuf {
        self.name
            .as_deref()
            .map_or_else(|| descriptor_path(&self.file), PathBuf::from)
    }

    /// Replaces `target`, which is in the same folder, in one durable step. Sync the file first.
    pub fn persist(self, target: &Path) -> io::Result<()> {
        use rustix::fs::{AtFlags, CWD, linkat};

        let name = match self.name {
            Some(name) => name,
            // A link cannot replace a file, so it takes a rename too.
            None => {
                let source = descriptor_path(&self.file);
                let link =
                    |name: &Path| Ok(linkat(CWD, &source, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
                tempfile::Builder::new()
                    .prefix(PREFIX)
                    .make_in(&self.folder, link)?
                    .into_temp_path()
            }
        };
        name.persist(target)?;
        File::open(&self.folder)?.sync_all()
    }
}

fn descriptor_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file)).into()
}

#[cfg(target_os = "linux")]
fn create_unnamed(folder: &Path) -> io::Result<File> {
    use rustix::fs::{Mode, OFlags, open};

    let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
    let file = File::from(open(folder, flags, Mode::RUSR | Mode::WUSR)?);
    // Without `/proc` it could never be given a name.
    descriptor_path(&file).metadata()?;
    Ok(file)
}

#[cfg(not(target_os = "linux"))]
fn create_unnamed(_: &Path) -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}
