//! Routing tables: the nodes that serve each channel of a collection.

use bytes::Bytes;
use serde::Serialize;

use crate::model::{HashRange, Token, hash_of};

/// A collection's routing table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Routes {
    /// The log index that the table reflects. It never decreases within an epoch.
    pub version: u64,
    /// The cluster's epoch.
    pub epoch: u64,
    /// Every channel, in order of number. Splits and merges leave gaps in the numbers.
    pub channels: Vec<ChannelRoute>,
}

impl Routes {
    /// The route of the channel that `key` belongs to. To look up many keys, use a [`Router`](crate::client::Router).
    pub fn locate(&self, key: impl AsRef<[u8]>) -> Option<&ChannelRoute> {
        let (hash, count) = (hash_of(key.as_ref()), self.channels.len() as u32);
        self.channels.iter().find(|route| {
            let range = route
                .range
                .unwrap_or(HashRange::whole(route.channel, count));
            range.contains_hash(hash)
        })
    }
}

/// The nodes that serve one channel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ChannelRoute {
    /// Its number.
    pub channel: u32,
    /// The channel's owner. `None` while it has none, as during a hand-over.
    pub owner: Option<OwnerRoute>,
    /// One for each replica in which the channel's route is complete, in order of replica.
    pub readers: Vec<ReaderRoute>,
    /// The warm standbys, in the order in which they would take over.
    pub standbys: Vec<StandbyRoute>,
    /// Its keys, if the collection is elastic.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub range: Option<HashRange>,
}

/// The node that may act for a channel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct OwnerRoute {
    /// Its id.
    pub node: String,
    /// Its address.
    pub address: String,
    /// The token that it owns the channel under.
    pub token: Token,
    /// Its value of the label that `spread-by` names. `None` while that is not set, or the node lacks the label.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
}

/// A node that is prepared to own a channel. It may not act for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct StandbyRoute {
    /// Its id.
    pub node: String,
    /// Its address.
    pub address: String,
}

/// A complete route: a serving reader, and every segment of one version of the channel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ReaderRoute {
    /// The replica that it belongs to.
    pub replica: u32,
    /// The reader's node.
    pub node: String,
    /// That node's address.
    pub address: String,
    /// The version of the channel that `segments` and `checkpoint` belong to.
    pub version: u64,
    /// What the owner committed with that version. It is left out of the JSON.
    #[serde(skip)]
    pub checkpoint: Bytes,
    /// Where each segment is served.
    pub segments: Vec<SegmentRoute>,
    /// The reader's zone, as in [`OwnerRoute::zone`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
}

/// Where one segment is served.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SegmentRoute {
    /// The segment's id.
    pub id: String,
    /// The node that serves it.
    pub node: String,
    /// That node's address.
    pub address: String,
    /// That node's zone, as in [`OwnerRoute::zone`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
}
