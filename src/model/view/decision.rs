//! The results of changes, and the planner's moves, progress and events.

use serde::Serialize;

use crate::model::Kind;

/// The result of a change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Changed {
    /// Whether this was a dry run, which changes nothing.
    pub dry_run: bool,
    /// Warnings, one line each, such as for replicas that must wait for more nodes.
    pub warnings: Vec<String>,
    /// In a dry run, the moves that the change would cause.
    pub moves: Vec<Move>,
    /// How many further moves were left out of `moves` to limit its size.
    pub moves_omitted: u64,
    /// In a dry run of a manifest, what it would change, as the commands that would do the same. They are for people,
    /// and their wording may change. `None` for any other call, and if a member of release 1 responded.
    pub changes: Option<Vec<String>>,
    /// How many further changes were left out of `changes` to limit its size.
    pub changes_omitted: u64,
}

/// A move of an owner, a reader or a segment between nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Move {
    /// The kind of assignment that moves.
    pub kind: Kind,
    /// The collection's name: `NAME` in the database `default`, and otherwise `DATABASE/NAME`.
    pub collection: String,
    /// The channel, or the segment's channel.
    pub channel: u32,
    /// For a segment, its id.
    pub segment: Option<String>,
    /// For a reader or a segment, its replica.
    pub replica: Option<u32>,
    /// The source node. `None` for a first placement.
    pub from: Option<String>,
    /// The target node. `None` for a release.
    pub to: Option<String>,
    /// Whether it is one of the channel's standbys that moves, and not its owner.
    pub standby: bool,
}

/// How near placement is to being settled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Progress {
    /// Whether every wanted owner, reader and segment is served, and no move is running or pending.
    pub settled: bool,
    /// How many of the wanted owners, readers and segments are served.
    pub served: u64,
    /// How many are wanted.
    pub wanted: u64,
    /// The first few reasons why placement is not settled.
    pub blockers: Vec<Finding>,
}

/// What the loss of some nodes would do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Loss {
    /// The nodes that would be lost.
    pub nodes: Vec<String>,
    /// Channels of loaded collections that would have no complete route until one is rebuilt.
    pub channels_without_reads: u64,
    /// Channels whose owner would fail over.
    pub owners_to_move: u64,
    /// Readers and segments that would be loaded on other nodes.
    pub copies_to_load: u64,
    /// Whether the other nodes can take all that is placed, within their limits.
    pub fits: bool,
    /// The collections that would lose reads, and what would be left waiting.
    pub findings: Vec<Finding>,
}

/// Why something is where it is, or what it waits for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// A message for people. Its wording may change.
    pub message: String,
}

impl std::fmt::Display for Finding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&self.message)
    }
}

/// A decision, with its reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Event {
    /// Rises by one with each event, so a gap shows that some were discarded.
    pub id: u64,
    /// Unix time, by the clock of the member that proposed it.
    pub at_ms: u64,
    /// The collection that it concerns, if any.
    pub collection: Option<String>,
    /// The node that it concerns, if any.
    pub node: Option<String>,
    /// A description of the decision.
    pub message: String,
    /// The reason for the decision.
    pub reason: String,
}
