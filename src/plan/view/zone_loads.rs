//! The load that each zone gets from the collections' deals (see `check/deal.rs`), whether or not it is
//! placed yet. The next collection's deal goes by this, so that collections that are loaded
//! together do not all choose alike.

use std::sync::Arc;

use imbl::OrdMap;

use super::nodes::Pool;
use crate::state::placement::CollectionId;

/// A pool, and the name of a zone.
type Key = (Pool, Arc<str>);

/// What one collection puts on each zone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct DealtLoad {
    /// The weight of one replica.
    pub weight: u128,
    pub zones: Vec<(Key, u128)>,
}

/// A clone is cheap.
#[derive(Clone, Debug, Default)]
pub(crate) struct ZoneLoads {
    collections: OrdMap<CollectionId, Arc<DealtLoad>>,
    totals: OrdMap<Key, u128>,
    weights: u128,
}

impl ZoneLoads {
    /// What the collections other than `id` put on a zone.
    pub(crate) fn of_others(&self, id: CollectionId, pool: &Pool, zone: &Arc<str>) -> u128 {
        let key = (pool.clone(), zone.clone());
        let own = self.collections.get(&id).into_iter();
        let own = own.flat_map(|own| &own.zones).filter(|part| part.0 == key);
        self.totals.get(&key).unwrap_or(&0) - own.map(|part| part.1).sum::<u128>()
    }

    pub(crate) fn mean_weight(&self) -> u128 {
        self.weights / self.collections.len().max(1) as u128
    }

    pub(crate) fn set(&mut self, id: CollectionId, new: DealtLoad) {
        let old = self.collections.get(&id);
        if old.map_or(new.zones.is_empty(), |old| **old == new) {
            return;
        }
        if let Some(old) = self.collections.remove(&id) {
            self.weights -= old.weight;
            for (key, load) in &old.zones {
                match self.totals.get(key).map_or(0, |total| total - load) {
                    0 => self.totals.remove(key),
                    left => self.totals.insert(key.clone(), left),
                };
            }
        }
        if !new.zones.is_empty() {
            self.weights += new.weight;
            for (key, load) in &new.zones {
                *self.totals.entry(key.clone()).or_default() += load;
            }
            self.collections.insert(id, Arc::new(new));
        }
    }
}
