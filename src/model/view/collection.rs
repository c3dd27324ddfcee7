//! Databases, collections, their segments and their replicas.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::Serialize;

use super::quantity::Quantity;
use super::string_enum::string_enum;

/// A database, and the load configuration that its collections inherit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct DatabaseInfo {
    /// Its name.
    pub name: String,
    /// How many collections it contains.
    pub collections: u32,
    /// The replica count, if the database sets it.
    pub replicas: Option<u32>,
    /// The groups, if the database sets them.
    pub groups: Option<Vec<String>>,
}

/// A collection, and the load configuration that applies to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CollectionInfo {
    /// The collection's name: `NAME` in the database `default`, and otherwise `DATABASE/NAME`.
    pub name: String,
    /// The database that contains it.
    pub database: String,
    /// How many channels it was created with. They are numbered from 0. See also `current_channels`.
    pub channels: u32,
    /// How many segments it has.
    pub segments: u64,
    /// The sum of their rows.
    pub rows: u64,
    /// Whether the collection is loaded. Only a loaded collection has replicas.
    pub loaded: bool,
    /// How many replicas it has when loaded.
    pub replicas: u32,
    /// The level that sets `replicas`.
    pub replicas_from: Level,
    /// One group for all replicas, or one for each.
    pub groups: Vec<String>,
    /// The level that sets `groups`.
    pub groups_from: Level,
    /// The service whose nodes hold it.
    pub service: String,
    /// Whether its channels have owners. If not, it only serves reads.
    pub owners: bool,
    /// What the owner and each reader of one channel are expected to use, until they report.
    pub uses: BTreeMap<String, Quantity>,
    /// What the owners of a restarting node do.
    pub on_restart: OnRestart,
    /// How many standbys each channel should have.
    pub standbys: u32,
    /// Whether its channels can split and merge.
    pub elastic: bool,
    /// Whether they do so by their load.
    pub auto_split: bool,
    /// The number of channels at which automatic splits stop. `None` unless it is elastic.
    pub max_channels: Option<u32>,
    /// How many channels it has now, after splits and merges.
    pub current_channels: u32,
    /// The reshard that is under way.
    pub reshard: Option<ReshardInfo>,
}

/// A reshard that is under way. [`CollectionInfo::current_channels`] says how far it has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ReshardInfo {
    /// The number of channels when it was asked for.
    pub from: u32,
    /// The number that it ends with.
    pub to: u32,
}

string_enum! {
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
    /// The checkpoint that the channel's owner last committed. Empty before the first commit.
    pub data: Bytes,
    /// Rises with each commit, and with each change of the channel's segments.
    pub version: u64,
}

/// A sealed piece of one channel's data.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SegmentInfo {
    /// Its id, which is unique within its collection.
    pub id: String,
    /// The channel that it belongs to.
    pub channel: u32,
    /// Its size, in rows.
    pub rows: u64,
    /// What each copy is expected to use, until it reports.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub uses: BTreeMap<String, Quantity>,
}

/// One full readable copy of a collection.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ReplicaInfo {
    /// Its id, which is unique within its collection.
    pub id: u32,
    /// The group that its nodes come from.
    pub group: String,
    /// Its state.
    pub state: ReplicaState,
    /// Why it is waiting, as a message for people. `None` in any other state, or if a member of release 1 responded.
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

string_enum! {
    /// A replica's state.
    ReplicaState {
        /// It has no node, or needs a reader or segment that none of its nodes can take.
        Waiting = "waiting",
        /// Some channel has no complete route in it.
        Loading = "loading",
        /// Every channel has a complete route in it.
        Serving = "serving",
        /// It is no longer wanted, and is being emptied.
        Retiring = "retiring",
    }
}

string_enum! {
    /// What the owners of a node do while it restarts within its grace period.
    OnRestart {
        /// They move to other nodes, and come back.
        Move = "move",
        /// Their channels have no owner until the node is back.
        Wait = "wait",
    }
}
