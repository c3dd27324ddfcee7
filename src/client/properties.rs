//! A collection's properties, as callers give them.

use std::collections::BTreeMap;

use crate::model::view::{OnRestart, Quantity};
use crate::wire::{numbers, v1 as pb};

/// A collection's properties, or a change to them. What is `None` is not set. Any value other than the default needs
/// cluster version 2.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct CollectionProperties {
    /// The service whose nodes hold the collection: `default` by default. It is fixed at creation.
    pub service: Option<String>,
    /// Whether its channels have owners, as they do by default. It is fixed at creation.
    pub owners: Option<bool>,
    /// What the owner and each reader of one channel are expected to use, until they report. It replaces the whole
    /// list, so an empty one clears it.
    pub uses: Option<BTreeMap<String, Quantity>>,
    /// What the owners of a restarting node do: they move, by default.
    pub on_restart: Option<OnRestart>,
    /// How many standbys each channel has: 0 by default.
    pub standbys: Option<u32>,
    /// Whether its channels can split and merge, as they cannot by default. Every worker of its service must have opted
    /// in to ranges, and it can have no segments.
    pub elastic: Option<bool>,
    /// Whether an elastic collection's channels split and merge by their load, as they do not by default.
    pub auto_split: Option<bool>,
    /// The number of channels at which automatic splits stop: by default 256, or 4 times those that it was created with
    /// if that is more.
    pub max_channels: Option<u32>,
}

impl CollectionProperties {
    /// Sets nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the service.
    pub fn service(mut self, service: impl Into<String>) -> Self {
        self.service = Some(service.into());
        self
    }

    /// Gives the channels no owners, so that the collection only serves reads.
    pub fn no_owners(mut self) -> Self {
        self.owners = Some(false);
        self
    }

    /// Adds a resource to those that each channel is expected to use.
    pub fn uses(mut self, resource: impl Into<String>, amount: f64) -> Self {
        self.uses
            .get_or_insert_default()
            .insert(resource.into(), amount.into());
        self
    }

    /// Sets what the owners of a restarting node do.
    pub fn on_restart(mut self, on_restart: OnRestart) -> Self {
        self.on_restart = Some(on_restart);
        self
    }

    /// Keeps this many other nodes prepared to own each channel, so that a failover takes no loading time.
    pub fn standbys(mut self, count: u32) -> Self {
        self.standbys = Some(count);
        self
    }

    /// Lets its channels split and merge.
    pub fn elastic(mut self) -> Self {
        self.elastic = Some(true);
        self
    }

    /// Has an elastic collection split the channels that block balance, and merge those that have gone cold.
    pub fn auto_split(mut self) -> Self {
        self.auto_split = Some(true);
        self
    }

    /// Sets the number of channels at which automatic splits stop.
    pub fn max_channels(mut self, count: u32) -> Self {
        self.max_channels = Some(count);
        self
    }

    pub(super) fn into_wire(self) -> pb::CollectionProperties {
        pb::CollectionProperties {
            service: self.service,
            owners: self.owners,
            uses: self.uses.map(|uses| pb::Amounts {
                amounts: numbers(uses),
            }),
            on_restart: self.on_restart.map(|on_restart| match on_restart {
                OnRestart::Move => pb::OnRestart::Move.into(),
                OnRestart::Wait => pb::OnRestart::Wait.into(),
                OnRestart::Unknown => pb::OnRestart::Unspecified.into(),
            }),
            standbys: self.standbys,
            elastic: self.elastic,
            auto_split: self.auto_split,
            max_channels: self.max_channels,
        }
    }
}
