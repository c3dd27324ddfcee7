//! Starting a cluster's next life, from a backup or from one survivor.
//!
//! Both only leave a seed in a data directory. The founding then raises the epoch and makes the jump, once and on
//! one member, so members that were restored at different times cannot differ.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use openraft::LogIdOptionExt;

use super::applied::apply_entry;
use super::epoch::Origin;
use super::error::{At, StorageError};
use super::identity::{ClusterId, Directory, Identity, Restoring, unix_seconds, unix_time};
use super::open;
use super::snapshot::{self, Contents};
use super::types::{Image, Membership, StoredMembership, log_id, position};

/// The state that a cluster is to be founded on.
pub(crate) struct Seed {
    contents: Contents,
    restoring: Restoring,
}

impl Seed {
    pub(super) fn load(dir: &Directory, identity: &Identity) -> Result<Option<Self>, StorageError> {
        let Some(restoring) = identity.restoring.clone() else {
            return Ok(None);
        };
        Ok(Some(Self {
            contents: read_backup(&dir.seed())?,
            restoring,
        }))
    }

    pub fn cluster(&self) -> ClusterId {
        self.contents.cluster
    }

    /// The founders that were named with the seed. An empty map means alone.
    pub fn founders(&self) -> Option<&BTreeMap<String, String>> {
        self.restoring.founders.as_ref()
    }

    fn origin(&self) -> Origin {
        origin_of(&self.contents, self.restoring.jump)
    }

    /// How long to wait before [`Self::into_initial_state`]. It fails if the clock has been set back.
    pub fn wait(&self) -> Result<Duration, StorageError> {
        self.origin().wait(unix_time())
    }

    /// The cluster's next life, and its first state. Terms and indexes jump too, since users fence with them.
    pub fn into_initial_state(self, membership: Membership) -> (ClusterId, Image) {
        let (cluster, jump) = self.origin().next(unix_seconds());
        let mut image = self.contents.image;
        let at = position(image.last);
        image.state.jump(jump);
        image.last = Some(log_id(at.term + jump + 1, at.index + jump + 1));
        image.membership = Arc::new(StoredMembership::new(image.last, membership));
        tracing::info!(
            epoch = cluster.epoch,
            jump,
            "founding the cluster anew on restored data"
        );
        (cluster, image)
    }
}

fn origin_of(contents: &Contents, jump: Option<u64>) -> Origin {
    Origin {
        cluster: contents.cluster,
        taken_s: contents.taken_s,
        jump,
    }
}

/// What a backup or a survivor holds.
#[derive(Clone, Debug)]
pub(crate) struct Holdings {
    pub cluster: ClusterId,
    /// The last log entry that it includes.
    pub index: u64,
    /// The members at that entry.
    pub members: Vec<String>,
}

impl Holdings {
    fn of(cluster: ClusterId, image: &Image) -> Self {
        let mut members: Vec<String> = image
            .membership
            .nodes()
            .map(|(_, seat)| seat.id.clone())
            .collect();
        members.sort();
        members.dedup();
        Self {
            cluster,
            index: image.index(),
            members,
        }
    }
}

/// Checks that a backup file is whole. This blocks.
pub(crate) fn inspect(backup: &Path) -> Result<Holdings, StorageError> {
    let contents = as_backup(snapshot::verify(backup), backup)?;
    Ok(Holdings::of(contents.cluster, &contents.image))
}

/// Seeds the empty directory of the member `id` from a backup. Also returns the Unix time, in seconds, at which the
/// backup was taken. This blocks.
pub(crate) fn restore(
    backup: &Path,
    path: &Path,
    id: &str,
    founders: Option<BTreeMap<String, String>>,
    jump: Option<u64>,
) -> Result<(Holdings, u64), StorageError> {
    let contents = read_backup(backup)?;
    origin_of(&contents, jump).wait(unix_time())?;
    let dir = Directory::lock(path)?;
    if dir.identity()?.is_some_and(|identity| identity.has_data()) {
        return Err(StorageError::NotEmpty(path.to_owned()));
    }
    plant(
        &dir,
        id,
        contents.cluster,
        &contents.image,
        Restoring { founders, jump },
    )?;
    Ok((
        Holdings::of(contents.cluster, &contents.image),
        contents.taken_s,
    ))
}

/// Turns a stopped member's data into the seed of a cluster of one. Also returns the member's id. This blocks.
pub(crate) fn recover(path: &Path, jump: Option<u64>) -> Result<(Holdings, String), StorageError> {
    let empty = || StorageError::Empty(path.to_owned());
    if !path.is_dir() {
        return Err(empty());
    }
    let dir = Arc::new(Directory::lock(path)?);
    let identity = dir.identity()?.ok_or_else(empty)?;
    let (cluster, image) =
        match open::load(&dir, &identity, open::Purpose::Recover)?.zip(identity.cluster) {
            Some((found, cluster)) => (cluster, replay(found).at(&dir.log())?),
            // It was recovered before, and has not run since.
            None => Seed::load(&dir, &identity)?
                .map(|seed| (seed.contents.cluster, seed.contents.image))
                .ok_or_else(empty)?,
        };
    if image.last.is_none() {
        return Err(empty());
    }
    let origin = Origin {
        cluster,
        taken_s: unix_seconds(),
        jump,
    };
    origin.wait(unix_time())?;
    plant(
        &dir,
        &identity.id,
        cluster,
        &image,
        Restoring {
            founders: Some(BTreeMap::new()),
            jump,
        },
    )?;
    Ok((Holdings::of(cluster, &image), identity.id))
}

/// Applies the whole log. An entry that this member does not know to be committed may have been acknowledged.
fn replay(found: open::Found) -> io::Result<Image> {
    let mut image = found.image;
    loop {
        let entries = found.log.read(image.last.next_index()..u64::MAX, 4 << 20)?;
        if entries.is_empty() {
            return Ok(image);
        }
        for entry in entries {
            apply_entry(&mut image, entry)?;
        }
    }
}

/// Replacing the identity is the one step that takes effect. The next start clears away the rest.
fn plant(
    dir: &Directory,
    id: &str,
    cluster: ClusterId,
    image: &Image,
    how: Restoring,
) -> Result<(), StorageError> {
    snapshot::write(&dir.seed(), cluster, image).at(&dir.seed())?;
    dir.save_identity(&Identity {
        restoring: Some(how),
        ..Identity::generate(id)
    })
    .at(&dir.path)
}

fn read_backup(path: &Path) -> Result<Contents, StorageError> {
    as_backup(snapshot::read(path), path)
}

fn as_backup(read: io::Result<Contents>, path: &Path) -> Result<Contents, StorageError> {
    read.at(path).map_err(|error| match error {
        StorageError::Damaged { path, cause } => StorageError::BadBackup { path, cause },
        other => other,
    })
}
