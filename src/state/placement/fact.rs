//! Facts: what the leader has observed about nodes and leases. Applying a fact twice in a row has no further effect,
//! except that a teardown advances.

use minicbor::{Decode, Encode};

use super::{CollectionId, Countdown, Item, NodeId};
use crate::model::{Amounts, AssignmentId, Incarnation, Name, NodeSpec};

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Facts {
    /// The facts are refused in any other term.
    #[n(0)]
    pub term: u64,
    #[n(1)]
    pub facts: Vec<Fact>,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) enum Fact {
    /// A node is up: for the first time, again after being down, or as a new incarnation. The
    /// incarnation that it replaces loses all but its grants, which are fenced. Ignored if
    /// `Placement::check_registration` refuses it, or if this very incarnation was removed.
    #[n(0)]
    Registered {
        #[n(0)]
        spec: Box<NodeSpec>,
        #[n(1)]
        incarnation: Incarnation,
        #[n(2)]
        stopping: bool,
        #[n(3)]
        opens_window: bool,
    },
    /// The node asked to be drained.
    #[n(1)]
    Stopping {
        #[n(0)]
        node: NodeId,
        #[n(1)]
        incarnation: Incarnation,
    },
    /// The incarnation can no longer act as an owner, so its fenced grants end. If it is the node's current
    /// incarnation, the node is down and loses all its assignments.
    #[n(2)]
    LeaseEnded {
        #[n(0)]
        node: NodeId,
        #[n(1)]
        incarnation: Incarnation,
        /// True if the node sent `Goodbye` or its successor proved it gone, and false if its lease expired.
        #[n(2)]
        goodbye: bool,
    },
    #[n(3)]
    Reports {
        #[n(0)]
        node: NodeId,
        #[n(1)]
        incarnation: Incarnation,
        #[n(2)]
        reports: Vec<(AssignmentId, Reported)>,
    },
    /// The join window of the service `default` has closed.
    #[n(4)]
    WindowClosed,
    /// That of another service has.
    #[n(8)]
    ServiceWindowClosed {
        #[n(0)]
        service: Name,
    },
    /// Every lease given out before `Meta::lease_generation` became `generation` has ended.
    /// Clears `former_lease_ms` and `owners_on_hold`, unless the generation has risen since.
    #[n(5)]
    OldLeasesExpired {
        #[n(0)]
        generation: u64,
    },
    /// Takes one step of the teardowns that are under way, of about `limit` slots.
    #[n(6)]
    Teardown {
        #[n(0)]
        limit: u32,
    },
    /// New values for `Slot::weight`. An item that no node is to hold is skipped.
    #[n(16)]
    Weights {
        #[n(0)]
        weights: Vec<(CollectionId, Item, Amounts)>,
    },
    /// What a node declared that registered while cluster version 1, which has no room for it, was in force.
    #[n(17)]
    Resources {
        #[n(0)]
        node: NodeId,
        #[n(1)]
        incarnation: Incarnation,
        #[n(2)]
        resources: Amounts,
        #[n(3)]
        ranges: bool,
    },
    /// Like `Stopping`, from a node that will be back within `grace_ms` of its exit.
    #[n(20)]
    Restarting {
        #[n(0)]
        node: NodeId,
        #[n(1)]
        incarnation: Incarnation,
        #[n(2)]
        grace_ms: u64,
    },
    /// What is left of the node's permit or grace period. With nothing left, it ends.
    #[n(21)]
    TimeLeft {
        #[n(0)]
        node: NodeId,
        #[n(1)]
        countdown: Countdown,
    },
}

impl Fact {
    pub(crate) fn window_closed(service: &Name) -> Self {
        match service.is_default() {
            true => Self::WindowClosed,
            false => Self::ServiceWindowClosed {
                service: service.clone(),
            },
        }
    }
}

/// The status that a node reported for one assignment.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) enum Reported {
    #[n(0)]
    Prepared,
    #[n(1)]
    Serving,
    /// The node no longer has it, with or without a release command.
    #[n(2)]
    Released,
    #[n(3)]
    Failed(#[n(0)] String),
    /// A standby is prepared, and slow to catch up. One that keeps up is reported as `Prepared`.
    #[n(4)]
    Behind,
    #[n(5)]
    FarBehind,
    /// A standby could not catch up. Its node keeps it until it is released.
    #[n(6)]
    CatchUpFailed(#[n(0)] String),
}
