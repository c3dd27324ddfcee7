//! Nodes, their groups, and what they hold.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::model::{Kind, Token};

/// A worker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct NodeInfo {
    /// Its stable id.
    pub id: String,
    /// Whether it lives, and whether it is being emptied.
    pub state: NodeState,
    /// `None` for a streaming node, one without the role `query`, and one that no group admits.
    pub group: Option<String>,
    /// Its own labels, with the operator's edits.
    pub labels: BTreeMap<String, String>,
    /// Whether it is given nothing new.
    pub cordoned: bool,
    /// Whether it holds nothing, by its own report, and will be given nothing.
    pub safe_to_stop: bool,
    /// Whether it is draining, and nothing is left on it.
    pub drained: bool,
    /// Where routers reach it.
    pub address: String,
    /// `data`, `query` or both.
    pub roles: Vec<String>,
    /// Whether it is a streaming node.
    pub streaming: bool,
    /// Its size beside the others.
    pub capacity: u32,
    /// The most rows that it may hold.
    pub max_rows: Option<u64>,
    /// How many channels it owns. Here and below, a move in flight counts as done.
    pub owners: u64,
    /// How many reader assignments it has.
    pub readers: u64,
    /// How many segment assignments it has.
    pub segments: u64,
    /// The sum of those segments' rows.
    pub rows: u64,
}

words! {
    /// Whether a node lives, and whether it is being emptied.
    NodeState {
        /// It holds a lease.
        Up = "up",
        /// It holds a lease, and its work is being moved away, or has been: see [`NodeInfo::drained`].
        Draining = "draining",
        /// Its lease has run out, or it has said goodbye.
        Down = "down",
    }
}

/// A pool of query nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct GroupInfo {
    /// Its name.
    pub name: String,
    /// It takes nodes from others until it has this many.
    pub requests: u32,
    /// It gives away nodes beyond this many.
    pub limits: u32,
    /// The ids of its nodes that are up.
    pub nodes: Vec<String>,
    /// A node must carry all of these.
    pub labels: BTreeMap<String, String>,
    /// Preferred donors.
    pub transfer_from: Vec<String>,
    /// Preferred receivers.
    pub transfer_to: Vec<String>,
}

/// One thing on one node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Assignment {
    /// What is held.
    pub kind: Kind,
    /// `C`, or `DB/C` outside the database `default`.
    pub collection: String,
    /// The channel, or the segment's channel.
    pub channel: u32,
    /// For a segment, its id.
    pub segment: Option<String>,
    /// For a reader or a segment, its replica.
    pub replica: Option<u32>,
    /// The node's id.
    pub node: String,
    /// How far it has come.
    pub state: AssignmentState,
    /// For an owner, from its grant on.
    pub token: Option<Token>,
}

words! {
    /// How far an assignment has come.
    AssignmentState {
        /// The node is taking it up.
        Loading = "loading",
        /// The node serves it.
        Serving = "serving",
        /// It has left the routes, and the node has not let go yet.
        Releasing = "releasing",
    }
}
