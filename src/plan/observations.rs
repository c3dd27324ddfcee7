//! What the leader knows and the log does not.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use imbl::OrdMap;

use crate::model::{Amounts, AssignmentId, KeyHistogram};
use crate::state::placement::{CollectionId, Item, NodeId, NodeSet};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Observations {
    /// Monotonic, from any origin.
    pub now: Duration,
    /// Unix time, for comparing with the times in the state.
    pub wall_ms: u64,
    /// Nodes that count as up, but have no stream, are late with a heartbeat, or have yet to
    /// report to this leader.
    pub unreachable: BTreeSet<NodeId>,
    /// Readers and segments that a node serves although the state no longer has them there.
    /// The planner adopts those that are still wanted.
    pub orphans: BTreeMap<NodeId, Arc<BTreeSet<AssignmentId>>>,
    pub measurements: Measurements,
    /// The connected nodes whose workers are of release 1, and so get no standbys.
    pub release_1: NodeSet,
}

/// What nodes have reported to this leader about their load. A clone is cheap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Measurements {
    pub averages: OrdMap<(CollectionId, Item), Amounts>,
    /// The latest keys that the owner of each elastic channel has reported.
    pub keys: OrdMap<(CollectionId, u32), Arc<KeyHistogram>>,
    /// The nodes that have reported recently. The figures of any other are old.
    pub reporting: NodeSet,
    /// Nodes with an item that has just begun to report, so that an outlier may be in their sum.
    pub provisional: NodeSet,
    /// Until then, a new leader balances no load in a pool that has old figures.
    pub awaited_until: Duration,
}
