//! The applied state in memory, shared between `apply` and its readers.

use std::io;
use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::watch;

use super::frame::damaged;
use super::types::{Command, Entry, Image, Payload, StoredMembership, check_supported, position};
use crate::model::{ClusterVersion, Error};
use crate::state::{Outcome, Position, Proposal, State};

pub(crate) struct Applied {
    image: RwLock<Image>,
    index: watch::Sender<u64>,
}

impl Applied {
    pub(super) fn new(image: Image) -> Self {
        Self {
            index: watch::Sender::new(image.index()),
            image: RwLock::new(image),
        }
    }

    pub fn read<T>(&self, look: impl FnOnce(&State, Position) -> T) -> T {
        // Recursive, so that a reader that reads again cannot deadlock with a waiting `apply`.
        let image = self.image.read_recursive();
        look(&image.state, position(image.last))
    }

    pub fn image(&self) -> Image {
        self.image.read_recursive().clone()
    }

    pub fn index(&self) -> u64 {
        *self.index.borrow()
    }

    pub fn watch(&self) -> watch::Receiver<u64> {
        self.index.subscribe()
    }

    pub(super) fn apply(&self, entry: Entry) -> io::Result<Option<Outcome>> {
        apply_entry(&mut self.image.write(), entry)
    }

    /// Returns the image that it replaces, which may be slow to drop.
    pub(super) fn replace(&self, image: Image) -> Image {
        let old = std::mem::replace(&mut *self.image.write(), image);
        self.announce();
        old
    }

    /// Wakes those who watch the index.
    pub(super) fn announce(&self) {
        let index = self.image.read_recursive().index();
        self.index
            .send_if_modified(|known| std::mem::replace(known, index) != index);
    }
}

/// Fails only on an entry that this build cannot apply, which must not be skipped.
pub(super) fn apply_entry(image: &mut Image, entry: Entry) -> io::Result<Option<Outcome>> {
    let at = Some(entry.log_id);
    let outcome = match entry.payload {
        Payload::Blank => None,
        Payload::Membership(membership) => {
            // The first entry lists the founders, and a cluster starts at the highest version that they all support.
            if entry.log_id.index == 0 {
                let supported = membership.nodes().map(|(_, seat)| seat.supported);
                let version = supported.min().unwrap_or_default();
                check_supported(version)?;
                image.state = State::new(version);
            }
            image.membership = Arc::new(StoredMembership::new(at, membership));
            None
        }
        Payload::Normal(Command { version, bytes }) => {
            check_supported(version)?;
            Some(match minicbor::decode::<Proposal>(&bytes) {
                Ok(proposal) => image.state.apply(position(at), proposal),
                // A leader of release 1 appends proposals unread, so every member refuses a bad one alike.
                Err(error) if version.max(image.state.version()) == ClusterVersion::V1 => Err(
                    Error::invalid(format!("the command cannot be read: {error}")),
                ),
                // The leader could read it, so other members may have applied it.
                Err(error) => {
                    let index = entry.log_id.index;
                    return Err(damaged(format!("entry {index} cannot be read: {error}")));
                }
            })
        }
    };
    image.last = at;
    Ok(outcome)
}
