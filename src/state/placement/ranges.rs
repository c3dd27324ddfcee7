//! The channels of an elastic collection: their ranges, and how far each split or merge has come.

use minicbor::{Decode, Encode};

use super::{ChannelVersion, Collection, Item, Node};
use crate::model::{Amounts, Error, HashRange, Lineage, Parent, limits};

/// One channel of an elastic collection.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) struct RangedChannel {
    #[n(0)]
    pub range: HashRange,
    #[n(1)]
    pub stage: Stage,
    /// The weight of the channel that it was split from, at that time. For a merged channel, the sum of its parents'
    /// values. An automatic merge compares the present load with it.
    #[n(2)]
    pub weight_at_split: Amounts,
    /// For a merged channel, the sum of its parents' weights at that time.
    #[n(3)]
    pub weight_at_merge: Amounts,
    /// Whether a merge made it.
    #[n(4)]
    pub merged: bool,
}

/// A parent goes `Current`, `Outgoing`, `Revoked`, `Retired`. A child goes `Incoming`, `Current`.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) enum Stage {
    #[n(0)]
    Current,
    /// It serves as usual, while its children are prepared.
    #[n(1)]
    Outgoing(#[n(0)] Resize),
    /// Its children are ready. Its owner is letting go, and it gets no other.
    #[n(2)]
    Revoked(#[n(0)] Resize),
    /// It is being prepared, has no token, and is in no route.
    #[n(3)]
    Incoming(#[n(0)] Resize),
    /// Its keys belong to other channels. The record is deleted once no node holds any of it.
    #[n(4)]
    Retired,
}

/// A split or a merge that is under way. Both lists are in the order of their ranges.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Resize {
    #[n(0)]
    pub parents: Vec<u32>,
    #[n(1)]
    pub children: Vec<u32>,
}

/// What `collection reshard` asked for, until it is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Reshard {
    /// The number of channels when it was asked for.
    #[n(0)]
    pub from: u32,
    #[n(1)]
    pub to: u32,
}

impl Stage {
    pub(crate) fn resize(&self) -> Option<&Resize> {
        match self {
            Self::Outgoing(resize) | Self::Revoked(resize) | Self::Incoming(resize) => Some(resize),
            Self::Current | Self::Retired => None,
        }
    }

    fn is_routed(&self) -> bool {
        matches!(self, Self::Current | Self::Outgoing(_) | Self::Revoked(_))
    }
}

impl Resize {
    /// Such as "channel 3 is splitting into 8 and 9".
    pub(crate) fn describe(&self) -> String {
        let [parents, children] = [&self.parents, &self.children]
            .map(|list| Vec::from_iter(list.iter().map(u32::to_string)).join(" and "));
        match self.parents.len() {
            1 => format!("channel {parents} is splitting into {children}"),
            _ => format!("channels {parents} are merging into {children}"),
        }
    }
}

impl Collection {
    pub(crate) fn is_elastic(&self) -> bool {
        self.info.properties.is_elastic()
    }

    /// An elastic collection needs nodes that have opted in to ranges.
    pub(crate) fn suits_code_of(&self, node: &Node) -> bool {
        node.spec.ranges || !self.is_elastic()
    }

    /// The number of channels at which automatic splits stop.
    pub(crate) fn max_channels(&self) -> u32 {
        self.info.properties.max_channels(self.info.channels)
    }

    /// A number that names no channel counts as retired.
    pub(crate) fn stage(&self, channel: u32) -> &Stage {
        static CURRENT: Stage = Stage::Current;
        static RETIRED: Stage = Stage::Retired;
        match self.ranges.get(&channel) {
            Some(record) => &record.stage,
            None if !self.is_elastic() && channel < self.info.channels => &CURRENT,
            None => &RETIRED,
        }
    }

    /// `None` unless the collection is elastic.
    pub(crate) fn range_of(&self, channel: u32) -> Option<HashRange> {
        Some(self.ranges.get(&channel)?.range)
    }

    pub(crate) fn is_routed(&self, channel: u32) -> bool {
        self.stage(channel).is_routed()
    }

    /// Whether `item`'s channel should have such an item now.
    pub(crate) fn places(&self, item: Item) -> bool {
        match self.stage(item.channel()) {
            Stage::Current | Stage::Outgoing(_) | Stage::Incoming(_) => true,
            Stage::Revoked(_) => !item.is_owner(),
            Stage::Retired => false,
        }
    }

    /// The channels of the routing table, in order. Every key is in exactly one.
    pub(crate) fn routed_channels(&self) -> impl Iterator<Item = u32> {
        self.channels_in(Stage::is_routed)
    }

    /// Those, and the children that are being prepared.
    pub(crate) fn placed_channels(&self) -> impl Iterator<Item = u32> {
        self.channels_in(|stage| *stage != Stage::Retired)
    }

    /// The channels that there will be once every split and merge that is under way has ended.
    pub(crate) fn planned_channels(&self) -> impl Iterator<Item = u32> {
        self.channels_in(|stage| matches!(stage, Stage::Current | Stage::Incoming(_)))
    }

    /// How many channels the routing table has.
    pub(crate) fn channel_count(&self) -> usize {
        match self.is_elastic() {
            true => self.routed_channels().count(),
            false => self.info.channels as usize,
        }
    }

    fn channels_in(&self, which: fn(&Stage) -> bool) -> impl Iterator<Item = u32> {
        let fixed = self.info.channels * u32::from(!self.is_elastic());
        let ranged = self.ranges.iter();
        let ranged = ranged.filter(move |(_, record)| which(&record.stage));
        (0..fixed).chain(ranged.map(|(&channel, _)| channel))
    }

    /// The splits and merges that are under way.
    pub(crate) fn resizes(&self) -> impl Iterator<Item = &Resize> {
        self.ranges.iter().filter_map(|(channel, record)| {
            let resize = record.stage.resize()?;
            (resize.children.first() == Some(channel)).then_some(resize)
        })
    }

    /// The pairs of planned channels whose ranges touch, each with the lower first, and their joined range.
    pub(crate) fn neighbours(&self) -> Vec<([u32; 2], HashRange)> {
        let ranged = |channel| Some((self.range_of(channel)?, channel));
        let mut channels = Vec::from_iter(self.planned_channels().filter_map(ranged));
        channels.sort_unstable();
        let pairs = channels.iter().zip(channels.iter().skip(1));
        let pairs = pairs.filter_map(|(low, high)| Some(([low.1, high.1], low.0.join(high.0)?)));
        pairs.collect()
    }

    /// The version that a channel with `range` would start from, if it took over from `parents` now. Its number is the
    /// sum of theirs, so that it rises with a commit of either.
    pub(super) fn inherited_version(&self, range: HashRange, parents: &[u32]) -> ChannelVersion {
        let latest = |&channel: &u32| {
            Some((
                channel,
                self.range_of(channel)?,
                self.latest_version(channel),
            ))
        };
        let parents = Vec::from_iter(parents.iter().filter_map(latest));
        let lineage = Lineage::of(
            range,
            parents.iter().map(|(channel, range, latest)| Parent {
                channel: *channel,
                range: *range,
                checkpoint: &latest.checkpoint,
                lineage: latest.lineage.as_deref(),
            }),
        );
        let versions = parents.iter().map(|(_, _, latest)| latest.version);
        ChannelVersion {
            version: versions.fold(0, u64::saturating_add),
            checkpoint: lineage.checkpoint(),
            lineage: Some(Box::new(lineage)),
        }
    }

    /// Refuses a merge whose channel would start from too many checkpoints.
    pub(crate) fn check_inherited(&self, parents: [u32; 2], range: HashRange) -> Result<(), Error> {
        let lineage = self.inherited_version(range, &parents).lineage;
        let parts = lineage.map(|lineage| lineage.inherited).unwrap_or_default();
        let (count, bytes) = (
            parts.len(),
            parts
                .iter()
                .map(|part| part.checkpoint.len())
                .sum::<usize>(),
        );
        if bytes > limits::INHERITED_BYTES {
            let ([low, high], limit) = (parents, limits::INHERITED_BYTES);
            return Err(Error::limit(format!(
                "a merge of channels {low} and {high} would inherit {bytes} bytes of checkpoints, and the limit is \
                 {limit}: their owners must commit first"
            )));
        }
        if count > limits::INHERITED_CHECKPOINTS {
            let ([low, high], limit) = (parents, limits::INHERITED_CHECKPOINTS);
            return Err(Error::limit(format!(
                "a merge of channels {low} and {high} would inherit {count} checkpoints, and the limit is {limit}: \
                 their owners must commit first"
            )));
        }
        Ok(())
    }

    /// The number that the next new channel gets.
    pub(super) fn next_channel(&self) -> u32 {
        self.info.next_channel.unwrap_or(self.info.channels)
    }

    /// Why an elastic collection has no channel of this number.
    pub(super) fn no_such_channel(&self, channel: u32) -> Error {
        let (name, list) = (self.name(), format!("`channel list {}`", self.name()));
        Error::not_found(match channel < self.next_channel() {
            true => format!(
                "channel {channel} of {name} is retired, and other channels have its keys: {list} lists them"
            ),
            false => format!("collection {name} has no channel {channel}: {list} lists them"),
        })
    }

    /// Refuses a channel that does not exist, or is part of a split or a merge.
    pub(super) fn check_current(&self, channel: u32) -> Result<(), Error> {
        self.check_channel(channel)?;
        match self.stage(channel).resize() {
            Some(resize) => Err(Error::conflict(format!(
                "channel {channel} of {0} is busy, because {1} already: `wait {0}` waits for that, and \
                 `channel cancel {0} {channel}` calls it off",
                self.name(),
                resize.describe()
            ))),
            None => Ok(()),
        }
    }
}
