//! One typed event, as `apply` returns it and as a member stores it.

use std::sync::Arc;

use minicbor::{Decode, Encode};

use super::{Cause, CauseKind, Cursor, HistoryKind};
use crate::model::{CollectionName, Kind, Name};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Event {
    /// The log entry.
    pub index: u64,
    /// Its position among that entry's events.
    pub seq: u32,
    pub at_ms: u64,
    pub kind: HistoryKind,
    /// `None` if it concerns the whole cluster.
    pub service: Option<Name>,
    pub collection: Option<CollectionName>,
    pub channel: Option<u32>,
    /// For an assignment, its node.
    pub node: Option<Name>,
    /// For an assignment that takes over, the node that held the item last.
    pub from: Option<Name>,
    pub assignment: Option<Transition>,
    /// What the kind leaves open: a refusal's error, a group's name, a split's new channels, or the command
    /// for one part of a manifest.
    pub detail: Option<Arc<str>>,
    pub cause: Arc<Cause>,
}

/// One assignment's change of state. Every such change has an event, so undoing them gives any earlier moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Transition {
    pub id: u64,
    pub kind: Kind,
    pub replica: Option<u32>,
    pub segment: Option<Name>,
    /// `None` if the assignment is new.
    pub before: Option<Stage>,
    /// `None` if it has ended.
    pub after: Option<Stage>,
    pub token: Option<u64>,
}

/// An assignment's state, as far as users can see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub(crate) enum Stage {
    #[n(0)]
    Loading,
    /// An owner that has its token, and does not serve yet.
    #[n(1)]
    Granted,
    #[n(2)]
    Serving,
    #[n(3)]
    Releasing,
    #[n(4)]
    Warming,
    #[n(5)]
    Standby,
    #[n(6)]
    Lagging,
}

impl Stage {
    pub(crate) fn is_standby(self) -> bool {
        matches!(self, Self::Warming | Self::Standby | Self::Lagging)
    }
}

impl Event {
    /// An event that concerns nothing in particular.
    pub(crate) fn new(kind: HistoryKind, index: u64, at_ms: u64, cause: Arc<Cause>) -> Self {
        Self {
            index,
            seq: 0,
            at_ms,
            kind,
            service: None,
            collection: None,
            channel: None,
            node: None,
            from: None,
            assignment: None,
            detail: None,
            cause,
        }
    }

    /// Stands for the missing events of the entries `first..=last`, which lie between two times. The event has the last
    /// of each and its cause the first, so that a reader who resumes after it is not shown it again.
    pub(crate) fn gap(first: u64, last: u64, [from_ms, to_ms]: [u64; 2], why: &str) -> Self {
        let cause = Cause::new(CauseKind::Gap, first, from_ms.min(to_ms)).with_detail(why);
        Self::new(HistoryKind::Gap, last, to_ms, Arc::new(cause))
    }

    pub(crate) fn cursor(&self) -> Cursor {
        let (index, seq) = (self.index, self.seq);
        Cursor { index, seq }
    }
}
