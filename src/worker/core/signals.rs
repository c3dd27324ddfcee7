//! What goes into the core and what comes out, as comparable data. Times count from any fixed moment.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use crate::model::protocol::{LeaderMessage, Load, NodeMessage};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Input {
    /// Only time has passed. Harmless at any moment.
    Tick,
    /// From the stream of the latest [`Effect::Connect`], unless [`Effect::Disconnect`] has followed.
    Message(LeaderMessage),
    /// That stream ended, or could not be opened.
    Closed,
    /// A [`Call`] returned. Only `Prepare` and `Load` can fail.
    Done(Ticket, Result<(), String>),
    /// An owner acts already, though its `Load` has yet to return. It is announced now, and reported as serving then.
    #[cfg_attr(not(feature = "cli"), allow(dead_code))]
    Acting(Ticket),
    /// What a `Load` started has broken down. It is released, and then reported as failed.
    Failed(Ticket, String),
    /// Drain, for this long at most, and then exit. A second one can only shorten the time.
    Stop(Duration),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    /// Open a stream, to another member than the last if there is one. No stream is open.
    Connect,
    /// Drop the stream, with all that it has yet to deliver to the node.
    Disconnect,
    Send(NodeMessage),
    /// Run user code, and answer with [`Input::Done`].
    Call(Call),
    /// The running call's assignment is no longer wanted. The call is still to be answered.
    Cancel(Ticket),
    /// The lease now ends at this time.
    Renewed(Duration),
    /// No renewal carries this ownership past `at`.
    EndOwnership {
        ticket: Ticket,
        at: Duration,
    },
    Event {
        kind: EventKind,
        at: Duration,
        load: Arc<Load>,
    },
    /// The node is gone. If calls are still running, their answers can yet bring the calls that undo them.
    Exit(Exit),
}

/// One stay of an assignment on this node. An id can come back while user code is still letting go of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Ticket(pub u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Call {
    pub ticket: Ticket,
    pub step: Step,
    pub load: Arc<Load>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// Warm an owner, which may not act yet.
    Prepare,
    /// Undo a `Prepare` that no successful `Load` followed.
    Discard,
    Load,
    /// A reader has a new checkpoint.
    Update,
    /// Undo a successful `Load`.
    Release,
}

/// What happened to an assignment. An `Acquired` is followed by one `Released` or `Lost`, unless the
/// worker ends while a reader or a segment is still being released.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum EventKind {
    /// It was loaded.
    Acquired,
    /// It was let go in good order.
    Released,
    /// Ownership ended first: the lease ran out, or letting go took longer than a lease.
    Lost,
}

/// Why a worker ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Exit {
    /// It was asked to stop.
    Stopped,
    /// A newer process has taken its id.
    Replaced,
    /// An operator removed the node.
    Removed,
}
