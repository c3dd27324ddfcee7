//! The inputs and the effects of the core, as comparable data. Times count from any fixed moment.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use crate::model::protocol::{LeaderMessage, Load, NodeMessage, Predecessor, Usage};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Input {
    /// Only time has passed. Harmless at any moment.
    Tick,
    /// From the stream of the latest [`Effect::Connect`], unless [`Effect::Disconnect`] has followed.
    Message(LeaderMessage),
    /// That stream ended, or could not be opened.
    Closed,
    /// A [`Call`] returned. Only `Prepare`, `CatchUp` and `Load` can fail.
    Done(InstanceKey, Result<(), String>),
    /// An owner acts already, though its `Load` has yet to return. It gets its `Acquired` event now, and
    /// is reported as serving when the `Load` returns.
    #[cfg_attr(not(feature = "cli"), allow(dead_code))]
    Acting(InstanceKey),
    /// What a `Load` started has failed. It is released, and then reported as failed.
    Failed(InstanceKey, String),
    /// An owner that is being released has used up its time, and was told no later end. Its ownership is lost now.
    #[cfg_attr(not(feature = "cli"), allow(dead_code))]
    Overdue(InstanceKey),
    /// These earlier processes of the node are now proven to be gone.
    Proof(Vec<Predecessor>),
    /// User code has reported what assignments use. It is dropped unless the node has a stream.
    Usage(Usage),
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
    /// Run user code, and respond with [`Input::Done`].
    Call(Call),
    /// The running call's assignment is no longer wanted, or a standby that is catching up was granted. The call must still get its `Done`.
    Cancel(InstanceKey),
    /// The lease now ends at this time.
    Renewed(Duration),
    /// This ownership ends by `at`, whatever renewals follow.
    EndOwnership {
        key: InstanceKey,
        at: Duration,
    },
    Event {
        kind: EventKind,
        at: Duration,
        load: Arc<Load>,
    },
    /// The node is gone. If calls are still running, their results can still cause the calls that undo them.
    Exit(Exit),
}

/// One instance of an assignment on this node. An id can be loaded again while user code is still releasing it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct InstanceKey(pub u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Call {
    pub key: InstanceKey,
    pub step: Step,
    pub load: Arc<Load>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// Warm an owner, which may not act yet.
    Prepare,
    /// A prepared standby has a new checkpoint, or its channel another owner.
    CatchUp,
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
    /// It was released normally.
    Released,
    /// Ownership ended first: the lease ran out, or releasing it took longer than the release timeout.
    Lost,
    /// A standby was prepared. An `Acquired` follows if it becomes the owner, and otherwise a `Discarded`.
    Prepared,
    /// A standby ended without becoming the owner.
    Discarded,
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
