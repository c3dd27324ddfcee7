//! A collection's channels.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::quantity::Quantity;
use crate::model::{HashRange, RangeCheckpoint, Token};

/// One channel: its owner, its checkpoint and its pin.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ChannelInfo {
    /// Its number.
    pub channel: u32,
    /// The node that serves as its owner. `None` while there is none, as during a hand-over.
    pub owner: Option<String>,
    /// That owner's token.
    pub token: Option<Token>,
    /// Its latest version: 0 until something is committed.
    pub version: u64,
    /// That version's checkpoint. The JSON has it as `checkpoint_hex`, and as the text `checkpoint`, which is null
    /// unless it is UTF-8.
    #[serde(flatten, serialize_with = "text_and_hex")]
    pub checkpoint: Bytes,
    /// The node that its owner is pinned to.
    pub pin: Option<String>,
    /// The node that its owner must leave, until the planner has chosen the one to pin it to.
    pub pinned_away_from: Option<String>,
    /// What its owner uses: the average of its reports, or else the collection's expected use.
    pub load: BTreeMap<String, Quantity>,
    /// Its keys. `None` unless the collection is elastic.
    pub range: Option<HashRange>,
    /// The channels that will take over its keys, while it is splitting or merging.
    pub becoming: Vec<u32>,
    /// The checkpoints that a split or a merge has left it, until its first commit.
    pub inherited: Vec<RangeCheckpoint>,
}

/// Its checkpoint takes the same two forms as [`ChannelInfo::checkpoint`].
impl Serialize for RangeCheckpoint {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Fields {
            channel: u32,
            range: HashRange,
            #[serde(flatten, serialize_with = "text_and_hex")]
            checkpoint: Bytes,
        }
        let (channel, range, checkpoint) = (self.channel, self.range, self.checkpoint.clone());
        Fields {
            channel,
            range,
            checkpoint,
        }
        .serialize(serializer)
    }
}

fn text_and_hex<S: Serializer>(checkpoint: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
    let mut map = serializer.serialize_map(Some(2))?;
    map.serialize_entry("checkpoint", &str::from_utf8(checkpoint).ok())?;
    map.serialize_entry("checkpoint_hex", &format!("{checkpoint:x}"))?;
    map.end()
}
