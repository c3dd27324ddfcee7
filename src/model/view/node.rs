//! Nodes, their groups, and what they hold.

use std::collections::BTreeMap;

use serde::Serialize;

use super::quantity::ResourceUse;
use super::string_enum::string_enum;
use crate::model::{Kind, Token};

/// A worker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct NodeInfo {
    /// Its stable id.
    pub id: String,
    /// The service that it runs.
    pub service: String,
    /// Whether the node is up, draining or down.
    pub state: NodeState,
    /// Its group. `None` for a streaming node, a node without the role `query`, or one whose labels match no group.
    pub group: Option<String>,
    /// Its own labels, with the operator's edits.
    pub labels: BTreeMap<String, String>,
    /// Whether it is cordoned: it keeps its assignments, and gets no new ones.
    pub cordoned: bool,
    /// Whether it has reported that it holds nothing, and will get no new assignments.
    pub safe_to_stop: bool,
    /// Whether it is draining, and nothing is left on it.
    pub drained: bool,
    /// The address at which routers reach it.
    pub address: String,
    /// Its roles: `data`, `query` or both.
    pub roles: Vec<String>,
    /// Whether it is a streaming node.
    pub streaming: bool,
    /// Its size relative to other nodes.
    pub capacity: u32,
    /// The most rows that it may hold.
    pub max_rows: Option<u64>,
    /// How many channels it owns. Here and below, a move in flight counts as done.
    pub owners: u64,
    /// How many standbys it has, warm or not.
    pub standbys: u64,
    /// How many reader assignments it has.
    pub readers: u64,
    /// How many segment assignments it has.
    pub segments: u64,
    /// The sum of those segments' rows.
    pub rows: u64,
    /// Each resource that it has declared or uses.
    pub resources: BTreeMap<String, ResourceUse>,
    /// Its permit to stop, if it has one.
    pub permit: Option<PermitState>,
    /// Whether it has stopped with a grace period, and is not ready again yet.
    pub restarting: bool,
    /// Whether it still holds a lease, but the leader cannot reach it. False if a member of release 1 responded.
    pub out_of_touch: bool,
}

string_enum! {
    /// Whether a node is up, draining or down.
    NodeState {
        /// It holds a lease.
        Up = "up",
        /// It holds a lease, and its work is being moved away, or has been: see [`NodeInfo::drained`].
        Draining = "draining",
        /// Its lease has expired, or it has stopped.
        Down = "down",
    }
}

string_enum! {
    /// Whether a node has stopped under its permit.
    PermitState {
        /// The node may be stopped. The permit expires if it is not.
        Unused = "unused",
        /// The node has stopped or died. The permit lasts until the node is ready again, or is removed.
        Used = "used",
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
    /// The groups that it prefers to take nodes from.
    pub transfer_from: Vec<String>,
    /// The groups that it prefers to give nodes to.
    pub transfer_to: Vec<String>,
}

/// An owner, a reader or a segment that is assigned to a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Assignment {
    /// The kind of assignment.
    pub kind: Kind,
    /// The collection's name: `NAME` in the database `default`, and otherwise `DATABASE/NAME`.
    pub collection: String,
    /// The channel, or the segment's channel.
    pub channel: u32,
    /// For a segment, its id.
    pub segment: Option<String>,
    /// For a reader or a segment, its replica.
    pub replica: Option<u32>,
    /// The node's id.
    pub node: String,
    /// Its state.
    pub state: AssignmentState,
    /// An owner's fencing token, once it has been granted.
    pub token: Option<Token>,
}

string_enum! {
    /// An assignment's state.
    AssignmentState {
        /// The node is loading it.
        Loading = "loading",
        /// The node serves it.
        Serving = "serving",
        /// It is no longer in any route, and the node has not released it yet.
        Releasing = "releasing",
    }
    added {
        /// A standby that is being prepared.
        Warming = "warming",
        /// A warm standby.
        Standby = "standby",
        /// A standby that is too far behind to take over.
        Lagging = "lagging",
    }
}
