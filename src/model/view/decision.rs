//! What the planner has decided, would decide, or waits for.

use serde::Serialize;

use crate::model::Kind;

/// The answer to a change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Changed {
    /// Whether nothing was changed, because only the moves were asked for.
    pub dry_run: bool,
    /// What was accepted but cannot be met yet, one line each.
    pub warnings: Vec<String>,
    /// In a dry run, the moves that the change would cause.
    pub moves: Vec<Move>,
    /// How many more moves there are than an answer holds.
    pub moves_omitted: u64,
}

/// One item changing its node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Move {
    /// What moves.
    pub kind: Kind,
    /// `C`, or `DB/C` outside the database `default`.
    pub collection: String,
    /// The channel, or the segment's channel.
    pub channel: u32,
    /// For a segment, its id.
    pub segment: Option<String>,
    /// For a reader or a segment, its replica.
    pub replica: Option<u32>,
    /// `None` for a first placement.
    pub from: Option<String>,
    /// `None` for a release.
    pub to: Option<String>,
}

/// How near placement is to being settled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Progress {
    /// Whether all that is wanted is served, and no move is running or due.
    pub settled: bool,
    /// How many of the wanted owners, readers and segments are served.
    pub served: u64,
    /// How many are wanted.
    pub wanted: u64,
    /// The first few things that stand in the way.
    pub blockers: Vec<Finding>,
}

/// Why something is where it is, or what it waits for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// A sentence for people. Its wording may change.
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
    /// Rises by one with each event, so a gap shows that some were forgotten.
    pub id: u64,
    /// Unix time, by the clock of the member that proposed it.
    pub at_ms: u64,
    /// The collection that it concerns, if one.
    pub collection: Option<String>,
    /// The node that it concerns, if one.
    pub node: Option<String>,
    /// What was decided, in words.
    pub message: String,
    /// Why, in words.
    pub reason: String,
}
