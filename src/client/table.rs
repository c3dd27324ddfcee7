//! A collection's routes, put together from a member's updates.

use std::sync::Arc;

use crate::model::view::{ChannelRoute, Routes};
use crate::model::{Error, ErrorKind, limits};
use crate::wire::{FromWire, v1 as pb};

/// The channel that `key` belongs to, in a collection of `channels` channels: XXH64 of the key
/// with seed 0, modulo `channels`. This never changes, so any language can do the same.
///
/// # Panics
///
/// If `channels` is 0, which no collection has.
///
/// ```
/// assert_eq!(shardwright::client::channel_of(b"", 1000), (0xef46_db37_51d8_e999_u64 % 1000) as u32);
/// ```
pub fn channel_of(key: &[u8], channels: u32) -> u32 {
    (xxhash_rust::xxh64::xxh64(key, 0) % u64::from(channels)) as u32
}

/// The routes as the cluster last stated them.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Table {
    pub epoch: u64,
    pub version: u64,
    pub loaded: bool,
    pub channels: Vec<Arc<ChannelRoute>>,
}

impl Table {
    /// Applies all parts of one update, and says whether that changed anything.
    pub(super) fn apply(&mut self, parts: Vec<pb::RoutesUpdate>) -> Result<bool, Error> {
        let mut changed = false;
        for part in parts {
            let count = part.channel_count;
            if !(1..=limits::CHANNELS_PER_COLLECTION).contains(&(count as usize)) {
                return Err(malformed());
            }
            if (self.epoch, self.channels.len()) != (part.epoch, count as usize) {
                self.channels = unserved(count);
                changed = true;
            }
            changed |= self.loaded != part.loaded;
            (self.epoch, self.version, self.loaded) = (part.epoch, part.version, part.loaded);
            for route in part.channels {
                let route = ChannelRoute::from_wire(route)?;
                let slot = self.channels.get_mut(route.channel as usize);
                let slot = slot.ok_or_else(malformed)?;
                if **slot != route {
                    (*slot, changed) = (Arc::new(route), true);
                }
            }
        }
        Ok(changed)
    }

    /// Takes every route away, and leaves the channels.
    pub(super) fn clear(&mut self) {
        (self.loaded, self.channels) = (false, unserved(self.channels.len() as u32));
    }

    pub(super) fn assemble(parts: Vec<pb::RoutesUpdate>) -> Result<Routes, Error> {
        let mut table = Self::default();
        table.apply(parts)?;
        Ok(table.into_routes())
    }

    pub(super) fn into_routes(self) -> Routes {
        let channels = self.channels.into_iter().map(Arc::unwrap_or_clone);
        Routes {
            version: self.version,
            epoch: self.epoch,
            channels: channels.collect(),
        }
    }
}

fn unserved(channels: u32) -> Vec<Arc<ChannelRoute>> {
    let route = |channel| {
        Arc::new(ChannelRoute {
            channel,
            owner: None,
            readers: Vec::new(),
            standbys: Vec::new(),
        })
    };
    (0..channels).map(route).collect()
}

fn malformed() -> Error {
    let message = "the member sent a route for a channel that does not exist";
    Error::new(ErrorKind::Internal, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn update(epoch: u64, version: u64, owned: &[u32]) -> Vec<pb::RoutesUpdate> {
        let route = |&channel| pb::ChannelRoute {
            channel,
            owner: Some(pb::OwnerRoute::default()),
            readers: Vec::new(),
            standbys: Vec::new(),
        };
        let channels = owned.iter().map(route).collect();
        vec![pb::RoutesUpdate {
            epoch,
            version,
            channel_count: 2,
            channels,
            ..Default::default()
        }]
    }

    fn owned(table: &Table) -> Vec<bool> {
        let routes = table.channels.iter();
        routes.map(|route| route.owner.is_some()).collect()
    }

    #[test]
    fn deltas_add_up_within_an_epoch_and_a_new_one_starts_afresh_at_any_version() {
        let mut table = Table::default();
        assert_eq!(table.apply(update(1, 50, &[0])), Ok(true));
        assert_eq!(table.apply(update(1, 51, &[1])), Ok(true));
        assert_eq!(table.apply(update(1, 52, &[])), Ok(false));
        assert_eq!(owned(&table), [true, true]);

        assert_eq!(table.apply(update(9, 3, &[1])), Ok(true));
        assert_eq!((table.version, owned(&table)), (3, vec![false, true]));
        assert!(table.apply(update(9, 4, &[2])).is_err());
    }
}
