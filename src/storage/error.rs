//! Why a data directory or a backup cannot be used.

use std::io;
use std::path::{Path, PathBuf};

/// Each message is one line, with the cause and the remedy.
#[derive(Debug, thiserror::Error)]
pub(crate) enum StorageError {
    #[error(
        "the data directory {0} is in use by another member; stop that one, or give this one a directory of its own"
    )]
    Locked(PathBuf),
    #[error(
        "the data directory {dir} belongs to member {owner}; start it with that id, or give this member a directory of its own"
    )]
    OtherMember { dir: PathBuf, owner: String },
    #[error(
        "{0} would be overwritten, and no file `member` beside it shows that it is this member's; give the member a \
         directory of its own, or if this one is a member's that is damaged, move it away"
    )]
    Unclaimed(PathBuf),
    #[error(
        "{path} is damaged ({cause}); move the data directory away and start this member again with --join to rebuild \
         it from the others, or run `shardwright restore` with a backup"
    )]
    Damaged { path: PathBuf, cause: String },
    #[error(
        "the log in {dir} is damaged: it has lost entry {applied}, which this member had stored; run `shardwright \
         recover` to carry on from that entry, or `shardwright restore` with a backup"
    )]
    Shortened { dir: PathBuf, applied: u64 },
    #[error("{path} is no usable backup ({cause}); take another with `shardwright backup`")]
    BadBackup { path: PathBuf, cause: String },
    #[error("{path} was written by a newer version of Shardwright ({cause}); run that version")]
    Newer { path: PathBuf, cause: String },
    #[error("the data directory {0} already holds a member's data; restore into an empty one")]
    NotEmpty(PathBuf),
    #[error(
        "the clock is {seconds} s behind the time in the cluster's data, so it cannot tell how far tokens must jump; \
         correct the clock, or run `restore` or `recover` with --jump N, where N is above the number of tokens, \
         revisions and log entries issued since that data, plus any earlier jump from it"
    )]
    ClockBehind { seconds: u64 },
    #[error("{0} holds no cluster's data; name the data directory of a member that has run")]
    Empty(PathBuf),
    #[error("cannot use {path}: {source}; check the path, its permissions and the free space")]
    Io { path: PathBuf, source: io::Error },
}

/// Adds the file's path to an I/O error.
pub(super) trait At<T> {
    fn at(self, path: &Path) -> Result<T, StorageError>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T, StorageError> {
        self.map_err(|source| {
            let (path, cause) = (path.to_owned(), source.to_string().replace('\n', " "));
            match source.kind() {
                io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof => {
                    StorageError::Damaged { path, cause }
                }
                io::ErrorKind::Unsupported => StorageError::Newer { path, cause },
                _ => StorageError::Io { path, source },
            }
        })
    }
}
