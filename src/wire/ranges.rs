//! Ranges of keys, their checkpoints and their histograms, to and from protobuf.

use super::FromWire;
use super::v1 as pb;
use crate::model::{Error, HashRange, KeyHistogram, RangeCheckpoint};

impl From<HashRange> for pb::HashRange {
    fn from(range: HashRange) -> Self {
        Self {
            root: range.root(),
            roots: range.roots(),
            first: range.first(),
            last: range.last(),
        }
    }
}

impl FromWire for HashRange {
    type Wire = pb::HashRange;

    fn from_wire(
        pb::HashRange {
            root,
            roots,
            first,
            last,
        }: pb::HashRange,
    ) -> Result<Self, Error> {
        Self::new(root, roots, first, last).ok_or_else(|| {
            Error::invalid(format!(
                "the range {root}/{roots}:{first:016x}-{last:016x} holds no hash"
            ))
        })
    }
}

impl From<RangeCheckpoint> for pb::RangeCheckpoint {
    fn from(
        RangeCheckpoint {
            channel,
            range,
            checkpoint,
        }: RangeCheckpoint,
    ) -> Self {
        Self {
            channel,
            range: Some(range.into()),
            checkpoint,
        }
    }
}

impl FromWire for RangeCheckpoint {
    type Wire = pb::RangeCheckpoint;

    fn from_wire(wire: pb::RangeCheckpoint) -> Result<Self, Error> {
        Ok(Self {
            channel: wire.channel,
            range: HashRange::from_wire(wire.range.unwrap_or_default())?,
            // A slice would keep the whole message's buffer.
            checkpoint: wire.checkpoint.to_vec().into(),
        })
    }
}

impl From<KeyHistogram> for pb::KeyHistogram {
    fn from(KeyHistogram { points, hot_key }: KeyHistogram) -> Self {
        let (hashes, counts) = points.into_iter().unzip();
        Self {
            id: 0,
            hashes,
            counts,
            hot_key: hot_key.unwrap_or_default(),
        }
    }
}

impl FromWire for KeyHistogram {
    type Wire = pb::KeyHistogram;

    fn from_wire(wire: pb::KeyHistogram) -> Result<Self, Error> {
        Self::parse(&wire.hashes, &wire.counts, &wire.hot_key)
    }
}
