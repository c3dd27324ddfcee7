//! A collection's properties, as callers give them.

use crate::wire::v1 as pb;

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

    pub(super) fn into_wire(self) -> pb::CollectionProperties {
        pb::CollectionProperties {
            service: self.service,
            owners: self.owners,
        }
    }
}
