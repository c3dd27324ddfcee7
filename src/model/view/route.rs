//! Where a collection's channels can be reached now.

use bytes::Bytes;
use serde::Serialize;

use crate::model::Token;

/// What can serve a collection now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Routes {
    /// The log index that the table stands at. Within an epoch it never falls.
    pub version: u64,
    /// The cluster's epoch.
    pub epoch: u64,
    /// Every channel, in order.
    pub channels: Vec<ChannelRoute>,
}

/// What can serve one channel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ChannelRoute {
    /// Its number.
    pub channel: u32,
    /// `None` while ownership is passing.
    pub owner: Option<OwnerRoute>,
    /// One for each replica in which the channel's route is complete, in order of replica.
    pub readers: Vec<ReaderRoute>,
}

/// The node that may act for a channel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct OwnerRoute {
    /// Its id.
    pub node: String,
    /// Where it is reached.
    pub address: String,
    /// The token that it owns the channel under.
    pub token: Token,
}

/// A complete route: a serving reader, and every segment of one version of the channel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ReaderRoute {
    /// The replica that it lies in.
    pub replica: u32,
    /// The reader's node.
    pub node: String,
    /// Where that node is reached.
    pub address: String,
    /// The version of the channel that `segments` and `checkpoint` belong to.
    pub version: u64,
    /// What the owner committed with that version. It is left out of the JSON.
    #[serde(skip)]
    pub checkpoint: Bytes,
    /// Where each segment is served.
    pub segments: Vec<SegmentRoute>,
}

/// Where one segment is served.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SegmentRoute {
    /// The segment's id.
    pub id: String,
    /// The node that serves it.
    pub node: String,
    /// Where that node is reached.
    pub address: String,
}
