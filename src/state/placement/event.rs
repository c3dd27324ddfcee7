//! The recent decisions, kept for `events` and the dashboard.

use std::sync::Arc;

use minicbor::{Decode, Encode};

use super::Placement;
use crate::model::{CollectionName, Name};

const KEPT: usize = 1_000;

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

impl Placement {
    pub(super) fn record(&mut self, event: Event) {
        let number = self
            .events
            .get_max()
            .map_or(1, |(last, _)| last.saturating_add(1));
        self.events.insert(number, Arc::new(event));
        if self.events.len() > KEPT
            && let Some(&(oldest, _)) = self.events.get_min()
        {
            self.events.remove(&oldest);
        }
    }
}
