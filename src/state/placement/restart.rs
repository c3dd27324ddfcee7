//! The records of permits and restarts.
//!
//! A node is *expected back* while it has a restart or a used permit. An item that such a node loses records it as its
//! home. Both end with `ClusterStep::NodeReady`, once the node is up again and serves all that it should.

use minicbor::{Decode, Encode};

/// A period that the leader times. It logs what is left with `Fact::TimeLeft`, and a new leader goes on from there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Countdown {
    /// Never reused, so that a late fact cannot end a later period.
    #[n(0)]
    pub id: u64,
    #[n(1)]
    pub left_ms: u64,
}

/// Permission to stop a node. At least one of its fields is set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Permit {
    /// The node has stopped or died, and is not ready yet.
    #[n(0)]
    pub used: bool,
    /// How long the node may still be stopped under it. A used permit has one if it was asked for again after the
    /// node came back, so that the next stop is covered too.
    #[n(1)]
    pub ttl: Option<Countdown>,
}

/// A node has stopped with a grace period, and is not ready yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Restart {
    /// It runs from the exit of the process. `None` if it ended after the node came back.
    #[n(0)]
    pub grace: Option<Countdown>,
}
