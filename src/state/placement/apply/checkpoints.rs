//! Applies a checkpoint that an operator sets, and restarts whatever worked from the old one.

use bytes::Bytes;

use crate::model::{CollectionName, Error, Lineage, RangeCheckpoint, limits};
use crate::state::placement::{Collection, CollectionId, Item, Phase, Placement};

impl Placement {
    pub(super) fn set_checkpoint(
        &mut self,
        name: &CollectionName,
        channel: u32,
        checkpoint: &[u8],
        expected: Option<u64>,
    ) -> Result<(), Error> {
        let what = "bytes in the checkpoint";
        limits::check(what, checkpoint.len(), limits::CHECKPOINT_BYTES)?;
        let collection = self.collection_named(name)?;
        collection.check_current(channel)?;
        collection.check_version(channel, expected)?;
        let (id, lineage) = (collection.id(), collection.latest_version(channel).lineage);
        let checkpoint = Bytes::copy_from_slice(checkpoint);
        self.edit_segments(name, Vec::new(), &[], Some((channel, checkpoint)))?;
        if let Some(lineage) = lineage
            && let Some(collection) = self.collection_mut(id)
        {
            collection.keep_predecessors(channel, lineage.succeeds);
        }
        let version = self.collection_named(name)?.latest_version(channel).version;
        self.revoke_owner(id, channel, version);
        self.restart_readers(id, channel);
        Ok(())
    }

    /// The owner keeps its grant until it has released the channel, so the next one does not overlap it. Standbys and
    /// prepared owners are released too, since they have warmed up from the old checkpoint.
    fn revoke_owner(&mut self, id: CollectionId, channel: u32, version: u64) {
        self.edit_slot(id, Item::Owner { channel }, |slot| {
            slot.change_phases(|phase| phase != Phase::Fenced, Phase::Releasing);
            for grant in slot.assignments.iter_mut().filter_map(|a| a.grant.as_mut()) {
                grant.superseded_at = Some(version);
            }
        });
    }

    /// A reader may have discarded what lies before its checkpoint, so it cannot follow one that goes back. Each is
    /// released, and the next starts its route from the latest version.
    fn restart_readers(&mut self, id: CollectionId, channel: u32) {
        let Some(collection) = self.collection_mut(id) else {
            return;
        };
        let replicas = Vec::from_iter(collection.replicas.keys().copied());
        for &replica in &replicas {
            collection.routes.remove(&(replica, channel));
        }
        collection.forget_unused_segments(channel);
        for replica in replicas {
            self.edit_slot(id, Item::Reader { replica, channel }, |slot| {
                slot.change_phases(|_| true, Phase::Releasing);
                // Without this, the old reader of a node that comes back would be adopted.
                slot.last = None;
            });
        }
    }

    /// What setting the channel's checkpoint now would interrupt.
    pub(super) fn checkpoint_warning(&self, name: &CollectionName, channel: u32) -> Option<String> {
        let collection = self.collection_named(name).ok()?;
        let owner = collection.slots.get(&Item::Owner { channel });
        let owned = owner.is_some_and(|slot| slot.grant().is_some());
        let mut replicas = collection.replicas.keys();
        let read = replicas.any(|&replica| collection.routes.contains_key(&(replica, channel)));
        let who = match (owned, read) {
            (false, false) => return None,
            (true, false) => "its owner restarts from the new checkpoint",
            (false, true) => {
                "its readers reload from the new checkpoint, and reads pause until then"
            }
            (true, true) => {
                "its owner and readers restart from the new checkpoint, and reads pause until then"
            }
        };
        Some(format!("channel {channel} of {name} is in use: {who}"))
    }
}

impl Collection {
    /// An operator's checkpoint replaces the inherited ones, but the next owner must still fence the retired channels.
    fn keep_predecessors(&mut self, channel: u32, succeeds: Vec<u32>) {
        if let Some(range) = self.range_of(channel)
            && let Some(latest) = self.channel_versions.get_mut(&channel)
        {
            let checkpoint = latest.checkpoint.clone();
            let inherited = vec![RangeCheckpoint {
                channel,
                range,
                checkpoint,
            }];
            latest.lineage = Some(Box::new(Lineage {
                succeeds,
                inherited,
            }));
        }
    }

    /// Refuses a write that expects another version of the channel than its latest.
    pub(super) fn check_version(&self, channel: u32, expected: Option<u64>) -> Result<(), Error> {
        let Some(expected) = expected else {
            return Ok(());
        };
        let latest = self.latest_version(channel).version;
        if latest == expected {
            return Ok(());
        }
        Err(Error::conflict(format!(
            "channel {channel} of {} is at version {latest}, not {expected}: read its checkpoint again",
            self.name()
        )))
    }
}
