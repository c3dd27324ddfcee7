//! What goes into the core and what comes out.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::LeaderView;
use super::planning::{Job, Planned};
use crate::model::Error;
use crate::model::protocol::{Hello, LeaderMessage, NodeMessage};
use crate::state::Placement;
use crate::state::placement::{Decision, Facts, NodeId};

/// The driver's number for a node's stream, never used again within a term.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StreamId(pub u64);

/// The driver's number for a caller who waits for a [`LeaderView`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ViewId(pub u64);

pub(crate) enum Input {
    /// Only time has passed. Harmless at any moment.
    Tick,
    /// The applied state. It comes before any `QuorumChecked`, `CaughtUp`, `Recorded` or `Decided` that it reflects.
    Applied(Box<Placement>),
    Opened(StreamId, Box<Hello>),
    Message(StreamId, NodeMessage),
    /// The stream has room for more commands. Each batch is answered so, and the next waits for it.
    Writable(StreamId),
    Closed(StreamId),
    /// The member is out of touch with a quorum, though its term may go on.
    QuorumLost,
    /// Whether a quorum confirmed this leader, with all that was committed before now applied.
    QuorumChecked(bool),
    /// In place of `QuorumChecked(true)`, while the log up to this index is still being applied. Leases need no more.
    QuorumConfirmed(u64),
    /// Follows each `QuorumConfirmed`, and says whether the log has been applied up to its index.
    CaughtUp(u64, bool),
    Recorded,
    Decided,
    /// In place of `Recorded`: the state machine refused these facts, which are handed back.
    FactsRefused(Facts, Error),
    /// In place of `Decided`: the state machine refused the decision.
    DecisionRefused(Error),
    /// In place of `Decided`: every step of the decision was void.
    DecisionVoid,
    /// `None` if the job panicked.
    Planned(Option<Box<Planned>>),
    ViewRequested(ViewId),
}

pub(crate) enum Effect {
    Send(StreamId, LeaderMessage),
    /// End the stream, cleanly or with an error.
    Close(StreamId, Option<Error>),
    /// Begin a quorum check, and answer with [`Input::QuorumChecked`] or [`Input::QuorumConfirmed`].
    CheckQuorum,
    /// Propose this in the term until it has been applied or refused, which may be more than once, and
    /// answer with [`Input::Recorded`].
    Record(Facts),
    /// The same, answered with [`Input::Decided`].
    Decide(Decision),
    /// Run the job where it holds nothing up, and answer with [`Input::Planned`].
    Plan(Box<Job>),
    View(ViewId, Result<Arc<LeaderView>, Error>),
}

/// Metrics for metrics. Those named `_total` count from the member's start, and the others are zero
/// unless it leads.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Metrics {
    pub streams: u64,
    pub leases: u64,
    pub unreachable: BTreeSet<NodeId>,
    pub facts_waiting: u64,
    /// Planned, and waiting for their turn.
    pub moves_waiting: u64,
    /// Nodes and collections that are being torn down.
    pub teardowns: u64,
    pub renewals_total: u64,
    pub expiries_total: u64,
    pub loads_sent_total: u64,
    pub releases_sent_total: u64,
    pub load_failures_total: u64,
    pub steps_total: u64,
    pub plans_total: u64,
    /// Of the leader's own proposals.
    pub refusals_total: u64,
    pub plan_seconds_total: f64,
}

impl Metrics {
    /// What is left of them when a term ends.
    pub(crate) fn totals(&self) -> Self {
        Self {
            streams: 0,
            leases: 0,
            unreachable: BTreeSet::new(),
            facts_waiting: 0,
            moves_waiting: 0,
            teardowns: 0,
            ..*self
        }
    }
}
