//! Databases, collections, their segments and their replicas.

use bytes::Bytes;
use serde::Serialize;

/// A database, and its level of the load configuration.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct DatabaseInfo {
    /// Its name.
    pub name: String,
    /// How many collections lie in it.
    pub collections: u32,
    /// The replica count, if this level sets it.
    pub replicas: Option<u32>,
    /// The groups, if this level sets them.
    pub groups: Option<Vec<String>>,
}

/// A collection, and the load configuration that holds for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CollectionInfo {
    /// `C`, or `DB/C` outside the database `default`.
    pub name: String,
    /// The database that it lies in.
    pub database: String,
    /// How many channels it has. They are numbered from 0.
    pub channels: u32,
    /// How many segments it has.
    pub segments: u64,
    /// The sum of their rows.
    pub rows: u64,
    /// Whether replicas are wanted.
    pub loaded: bool,
    /// How many replicas it has when loaded.
    pub replicas: u32,
    /// The level that sets `replicas`.
    pub replicas_from: Level,
    /// One group for all replicas, or one for each.
    pub groups: Vec<String>,
    /// The level that sets `groups`.
    pub groups_from: Level,
}

words! {
    /// A level of the load configuration. The narrowest that sets a field wins.
    Level {
        /// The cluster's settings.
        Cluster = "cluster",
        /// The collection's database.
        Database = "database",
        /// The collection itself.
        Collection = "collection",
    }
}

/// A channel's latest committed version.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Checkpoint {
    /// What its owner committed. Empty until one has.
    pub data: Bytes,
    /// Rises with each commit, and with each change of the channel's segments.
    pub version: u64,
}

/// A sealed piece of one channel's data.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SegmentInfo {
    /// Unique within its collection.
    pub id: String,
    /// The channel that it belongs to.
    pub channel: u32,
    /// Its size.
    pub rows: u64,
}

/// One full readable copy of a collection.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ReplicaInfo {
    /// Unique within its collection.
    pub id: u32,
    /// The group that its nodes come from.
    pub group: String,
    /// How far it has come.
    pub state: ReplicaState,
    /// Why it is waiting, in words for people. `None` in any other state, and from a member of
    /// release 1.
    pub reason: Option<String>,
    /// Nodes that can be given work.
    pub rw: Vec<String>,
    /// Nodes that still serve what they hold, and are being emptied.
    pub ro: Vec<String>,
    /// As `rw`, for streaming nodes.
    pub rw_streaming: Vec<String>,
    /// As `ro`, for streaming nodes.
    pub ro_streaming: Vec<String>,
    /// How many of its readers and segments are served.
    pub served: u64,
    /// How many readers and segments a full copy has.
    pub wanted: u64,
}

words! {
    /// How far a replica has come.
    ReplicaState {
        /// It lacks something that none of its nodes can take, or has no node.
        Waiting = "waiting",
        /// Some channel has no complete route in it.
        Loading = "loading",
        /// Every channel has a complete route in it.
        Serving = "serving",
        /// It is no longer wanted, and is being emptied.
        Retiring = "retiring",
    }
}
