//! The calls that split and merge the channels of an elastic collection.

use super::changes::change;
use super::handle::Client;
use super::rpc::rpc;
use crate::model::view::Changed;
use crate::model::{ClusterVersion, Error};
use crate::wire::v1 as pb;

/// Each returns once it is recorded, and the channels serve on meanwhile. [`Client::wait`] waits for its end.
impl Client {
    /// Cuts a channel's range in half. Two channels with new numbers take over its keys.
    pub async fn split_channel(&self, collection: &str, channel: u32) -> Result<Changed, Error> {
        self.require_version(ClusterVersion::V2).await?;
        change! {
            self.split_channel(SplitChannelRequest { collection: collection.into(), channel })
            as SplitChannel
        }
    }

    /// Joins two channels whose ranges touch, in either order. One channel with a new number takes over their keys.
    pub async fn merge_channels(
        &self,
        collection: &str,
        first: u32,
        second: u32,
    ) -> Result<Changed, Error> {
        self.require_version(ClusterVersion::V2).await?;
        change! {
            self.merge_channels(MergeChannelsRequest { collection: collection.into(), first, second })
            as MergeChannels
        }
    }

    /// Calls off the split or merge that `channel` is part of, unless its hand-over has begun.
    pub async fn cancel_resize(&self, collection: &str, channel: u32) -> Result<Changed, Error> {
        self.require_version(ClusterVersion::V2).await?;
        change! {
            self.cancel_resize(CancelResizeRequest { collection: collection.into(), channel })
            as CancelResize
        }
    }

    /// Has the cluster split or merge until the collection has this many channels. It replaces any reshard that is under
    /// way. [`CollectionInfo`](crate::client::CollectionInfo) shows the progress.
    pub async fn reshard_collection(&self, name: &str, channels: u32) -> Result<Changed, Error> {
        self.require_version(ClusterVersion::V2).await?;
        change! {
            self.reshard_collection(ReshardCollectionRequest { name: name.into(), channels })
            as ReshardCollection
        }
    }
}
