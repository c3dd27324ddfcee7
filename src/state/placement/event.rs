//! The record of one decision or change, as `events` and the dashboard show it.

use minicbor::{Decode, Encode};

use crate::model::{CollectionName, Name};

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Event {
    /// Unix time.
    #[n(0)]
    pub at_ms: u64,
    #[n(1)]
    pub collection: Option<CollectionName>,
    #[n(2)]
    pub node: Option<Name>,
    #[n(3)]
    pub what: String,
    #[n(4)]
    pub reason: String,
}

impl Event {
    pub(super) fn new(at_ms: u64, what: impl Into<String>, reason: impl Into<String>) -> Self {
        Self {
            at_ms,
            collection: None,
            node: None,
            what: what.into(),
            reason: reason.into(),
        }
    }

    pub(super) fn within(self, collection: &CollectionName) -> Self {
        Self {
            collection: Some(collection.clone()),
            ..self
        }
    }

    pub(super) fn on(self, node: &Name) -> Self {
        Self {
            node: Some(node.clone()),
            ..self
        }
    }
}
