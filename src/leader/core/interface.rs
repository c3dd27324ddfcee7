//! The inputs and the effects of the core.

use std::sync::Arc;

use super::plan_job::{PlanJob, PlanOutput, ServiceJob, ServiceOutput};
use super::view::LeaderView;
use crate::model::protocol::{Hello, LeaderMessage, NodeMessage, Usage};
use crate::model::{Error, Name};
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
    /// Reports of load that came by a call, and not on a stream. Those without a node are only counted as refused.
    Usage(Option<NodeId>, Usage),
    /// The stream has room for more commands. It follows each batch, and the next batch waits for it.
    Writable(StreamId),
    Closed(StreamId),
    /// The member can't reach a quorum, though its term may continue.
    QuorumLost,
    /// Whether a quorum confirmed this leader, with all that was committed before now applied.
    QuorumChecked(bool),
    /// In place of `QuorumChecked(true)`, while the log up to this index is still being applied. Enough for renewals.
    QuorumConfirmed(u64),
    /// Follows each `QuorumConfirmed`, and says whether the log has been applied up to its index.
    CaughtUp(u64, bool),
    Recorded,
    Decided,
    /// In place of `Recorded`: the state machine refused these facts, which are returned for a retry.
    FactsRefused(Facts, Error),
    /// In place of `Decided`: the state machine refused the decision.
    DecisionRefused(Error),
    /// In place of `Decided`: `apply` skipped every step of the decision.
    DecisionSkipped,
    /// `None` if the job panicked.
    Planned(Option<Box<PlanOutput>>),
    /// The same for the job of this service.
    ServicePlanned(Name, Option<Box<ServiceOutput>>),
    ViewRequested(ViewId),
}

pub(crate) enum Effect {
    Send(StreamId, LeaderMessage),
    /// End the stream, cleanly or with an error.
    Close(StreamId, Option<Error>),
    /// Begin a quorum check, and respond with [`Input::QuorumChecked`] or [`Input::QuorumConfirmed`].
    CheckQuorum,
    /// Propose this in the term until it has been applied or refused, which may be more than once, and
    /// respond with [`Input::Recorded`].
    Record(Facts),
    /// The same, but respond with [`Input::Decided`].
    Decide(Decision),
    /// Run the job on another thread, and respond with [`Input::Planned`].
    Plan(Box<PlanJob>),
    /// The same, but respond with [`Input::ServicePlanned`]. It must not wait for other jobs.
    PlanService(Box<ServiceJob>),
    /// The response to [`Input::ViewRequested`].
    View(ViewId, Result<Arc<LeaderView>, Error>),
}
