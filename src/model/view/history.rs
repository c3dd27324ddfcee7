//! The events of the history, and their causes.

use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};
use serde::Serialize;

use super::string_enum::string_enum;
use crate::model::Token;

/// A `string_enum!` that is also stored, as its number, and sent, as its word.
macro_rules! stored_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident = ($number:literal, $word:literal),)* }) => {
        string_enum! { $(#[$doc])* $name { $($(#[$about])* $variant = $word,)* } }

        impl $name {
            pub(crate) fn from_word(word: &str) -> Self {
                match word {
                    $($word => Self::$variant,)*
                    _ => Self::Unknown,
                }
            }
        }

        impl<C> Encode<C> for $name {
            fn encode<W: encode::Write>(&self, e: &mut Encoder<W>, _: &mut C) -> Result<(), encode::Error<W::Error>> {
                let number = match self {
                    $(Self::$variant => $number,)*
                    Self::Unknown => 0,
                };
                e.u8(number)?.ok()
            }
        }

        impl<'b, C> Decode<'b, C> for $name {
            fn decode(d: &mut Decoder<'b>, _: &mut C) -> Result<Self, decode::Error> {
                Ok(match d.u8()? {
                    $($number => Self::$variant,)*
                    _ => Self::Unknown,
                })
            }
        }
    };
}

stored_enum! {
    /// What happened.
    HistoryKind {
        /// A user changed something.
        Change = (1, "change"),
        /// An attempt to change something was refused.
        Refused = (2, "refused"),
        /// An owner was granted its channel, or a reader or a segment began to serve.
        Moved = (3, "moved"),
        /// A node lost what it held, with no hand-over.
        Lost = (4, "lost"),
        /// A node was told to let go, with no successor.
        Released = (5, "released"),
        /// A load or a standby failed.
        Failed = (6, "failed"),
        /// A standby was placed, or ended.
        Standby = (7, "standby"),
        /// Any other change of an assignment's state. It is listed only on request.
        Step = (8, "step"),
        /// A node registered.
        NodeUp = (9, "node-up"),
        /// A node's lease ended.
        NodeDown = (10, "node-down"),
        /// A node began to stop.
        NodeStopping = (11, "node-stopping"),
        /// A node that was expected back serves all that it should.
        NodeReady = (12, "node-ready"),
        /// A node's grace period ended before it came back.
        NodeOverdue = (13, "node-overdue"),
        /// A node was put in a group.
        NodeGrouped = (14, "node-grouped"),
        /// A permit was not used in time.
        PermitExpired = (15, "permit-expired"),
        /// A replica was created, retired or moved to another group.
        Replica = (16, "replica"),
        /// A channel was split.
        Split = (17, "split"),
        /// A channel was merged with another.
        Merged = (18, "merged"),
        /// The cluster version was raised.
        Upgraded = (19, "upgraded"),
        /// Events are missing here.
        Gap = (20, "gap"),
    }
}

stored_enum! {
    /// What an event is followed back to. It is `Unknown` if that was not recorded.
    CauseKind {
        /// A user's change.
        Change = (1, "change"),
        /// An owner's commit, which added or dropped a segment.
        Commit = (2, "commit"),
        /// A node's lease ran out, or its process ended unannounced.
        NodeDied = (3, "node-died"),
        /// A node said that it was stopping.
        NodeStopped = (4, "node-stopped"),
        /// A node stopped with a grace period, or a new process replaced it.
        NodeRestarted = (5, "node-restarted"),
        /// A node registered.
        NodeJoined = (6, "node-joined"),
        /// A node is back from a restart, and takes back what it had.
        NodeReturned = (7, "node-returned"),
        /// A node let go without being told to, as it does when it cannot renew its lease in time.
        NodeGaveUp = (8, "node-gave-up"),
        /// A node failed to load or to serve.
        LoadFailed = (9, "load-failed"),
        /// The load was uneven.
        Imbalance = (10, "imbalance"),
        /// A period ran out.
        Timer = (11, "timer"),
        /// The cluster was restored or recovered.
        Restore = (12, "restore"),
        /// A node reported its progress.
        Report = (13, "report"),
        /// The events are past their retention, or this member does not have them.
        Gap = (14, "gap"),
    }
}

stored_enum! {
    /// Where an actor's name comes from.
    ActorSource {
        /// The client's certificate.
        Certificate = (1, "certificate"),
        /// The name of the access token.
        Token = (2, "token"),
        /// The role of a credential that has no name.
        Role = (3, "role"),
        /// The caller's own word, on a cluster that does not authenticate. Nothing has checked it.
        Claim = (4, "claim"),
    }
}

/// One event of the history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct HistoryEvent {
    /// The log entry that it comes from. Every member gives the same.
    pub index: u64,
    /// Its position among that entry's events, from 0.
    pub seq: u32,
    /// Unix time, by the clock of the member that proposed the entry.
    pub at_ms: u64,
    /// What happened.
    pub kind: HistoryKind,
    /// The service that it concerns, if only one.
    pub service: Option<String>,
    /// The collection that it concerns, if any.
    pub collection: Option<String>,
    /// The channel that it concerns, if any.
    pub channel: Option<u32>,
    /// For an event of one assignment: `owner`, `reader`, `segment` or `standby`.
    pub assignment: Option<String>,
    /// For a segment, its id.
    pub segment: Option<String>,
    /// For a reader or a segment, its replica.
    pub replica: Option<u32>,
    /// The node that it concerns, if any.
    pub node: Option<String>,
    /// For a move, a loss or a release: the node that held the item last. `None` for a first placement.
    pub from: Option<String>,
    /// For a move, the node that holds the item now.
    pub to: Option<String>,
    /// For an owner, its fencing token.
    pub token: Option<Token>,
    /// A message for people. Its wording may change.
    pub message: String,
    /// Why it happened.
    pub cause: HistoryCause,
}

/// The change, fault or imbalance that an event is followed back to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct HistoryCause {
    /// The kind of cause.
    pub kind: CauseKind,
    /// Who made the change, if that is known.
    pub actor: Option<String>,
    /// How the actor is known.
    pub actor_source: Option<ActorSource>,
    /// The node at fault, if any.
    pub node: Option<String>,
    /// The log entry of the cause itself. Events with the same kind of cause, node and index have one cause.
    pub index: u64,
    /// Its Unix time.
    pub at_ms: u64,
    /// A message for people. For a change, it names the command.
    pub message: String,
}
