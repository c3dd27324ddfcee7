//! What a channel that a split or a merge has made takes over from the channels that it succeeds.

use bytes::Bytes;
use minicbor::{Decode, Encode};

use super::{HashRange, cbor, limits};

/// A checkpoint, and the keys that it counts for.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[non_exhaustive]
pub struct RangeCheckpoint {
    /// The channel that committed it, which may have held more keys.
    #[n(0)]
    pub channel: u32,
    /// The keys.
    #[n(1)]
    pub range: HashRange,
    /// Empty if nothing was ever committed for them.
    #[cbor(n(2), with = "cbor::bytes")]
    pub checkpoint: Bytes,
}

/// A channel has one from the split or merge that makes it until its first commit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Lineage {
    /// The retired channels whose owners may not have been fenced yet, in order.
    #[n(0)]
    pub succeeds: Vec<u32>,
    /// In order of hash. Each of the channel's keys is in exactly one.
    #[n(1)]
    pub inherited: Vec<RangeCheckpoint>,
}

/// A channel that is being split or merged.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Parent<'a> {
    pub channel: u32,
    pub range: HashRange,
    pub checkpoint: &'a Bytes,
    pub lineage: Option<&'a Lineage>,
}

impl Lineage {
    /// The lineage of a new channel that holds `range`. A parent that has never committed passes on its own.
    pub fn of<'a>(range: HashRange, parents: impl IntoIterator<Item = Parent<'a>>) -> Self {
        let (mut succeeds, mut parts) = (Vec::new(), Vec::new());
        for parent in parents {
            succeeds.push(parent.channel);
            match parent.lineage {
                Some(lineage) => {
                    succeeds.extend(&lineage.succeeds);
                    parts.extend(lineage.inherited.iter().cloned());
                }
                None => parts.push(RangeCheckpoint {
                    channel: parent.channel,
                    range: parent.range,
                    checkpoint: parent.checkpoint.clone(),
                }),
            }
        }
        succeeds.sort_unstable();
        succeeds.dedup();
        parts.sort_by_key(|part| part.range);

        let mut inherited: Vec<RangeCheckpoint> = Vec::new();
        for part in parts {
            let Some(range) = part.range.intersect(range) else {
                continue;
            };
            match inherited.last_mut() {
                Some(last) if last.is_same_as(&part) => last.range = last.range.up_to(range),
                _ => inherited.push(RangeCheckpoint { range, ..part }),
            }
        }
        // Past the limit the oldest are left out, but never one whose data the new owner will read.
        let newest = succeeds
            .iter()
            .rev()
            .take(limits::SUCCEEDED_CHANNELS)
            .min()
            .copied();
        succeeds.retain(|&channel| {
            Some(channel) >= newest || inherited.iter().any(|part| part.channel == channel)
        });
        Self {
            succeeds,
            inherited,
        }
    }

    /// The new channel's plain checkpoint: the one that it inherits, or an empty one if it inherits several.
    pub fn checkpoint(&self) -> Bytes {
        match &self.inherited[..] {
            [only] => only.checkpoint.clone(),
            _ => Bytes::new(),
        }
    }
}

impl RangeCheckpoint {
    /// Equal bytes from two channels may mean two things, such as offsets in two logs.
    fn is_same_as(&self, other: &Self) -> bool {
        self.checkpoint == other.checkpoint
            && (self.channel == other.channel || self.checkpoint.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(lineage: &Lineage) -> Vec<(u32, HashRange, &[u8])> {
        let parts = lineage.inherited.iter();
        parts
            .map(|part| (part.channel, part.range, &part.checkpoint[..]))
            .collect()
    }

    #[test]
    fn a_channel_whose_checkpoint_is_inherited_is_fenced_however_many_merges_follow() {
        let checkpoint = Bytes::from("at");
        let range = |n: u32| HashRange::new(0, 1, n.into(), n.into()).unwrap();
        let parent = |channel, range| Parent {
            channel,
            range,
            checkpoint: &checkpoint,
            lineage: None,
        };
        let mut keys = range(0);
        let mut lineage = Lineage::of(keys, [parent(0, keys)]);
        for n in 1..64 {
            let merged = Parent {
                channel: 100 + n,
                range: keys,
                checkpoint: &checkpoint,
                lineage: Some(&lineage),
            };
            keys = keys.join(range(n)).unwrap();
            lineage = Lineage::of(keys, [merged, parent(n, range(n))]);
        }
        assert_eq!(lineage.inherited.len(), 64);
        assert!((0..64).all(|channel| lineage.succeeds.contains(&channel)));
    }

    #[test]
    fn checkpoints_and_fences_pass_through_channels_that_never_commit() {
        let (a, b, none) = (Bytes::from("a"), Bytes::from("b"), Bytes::new());
        let parent = |channel, range, checkpoint, lineage| Parent {
            channel,
            range,
            checkpoint,
            lineage,
        };
        let whole = HashRange::whole(0, 1);
        let (low, high) = whole.halve().unwrap();
        let first = Lineage::of(low, [parent(0, whole, &a, None)]);
        assert_eq!(
            (&first.succeeds[..], first.checkpoint()),
            (&[0][..], a.clone())
        );

        let merged = Lineage::of(
            whole,
            [parent(2, high, &b, None), parent(1, low, &a, Some(&first))],
        );
        assert_eq!(merged.succeeds, [0, 1, 2]);
        assert_eq!(parts(&merged), [(0, low, &a[..]), (2, high, &b[..])]);
        assert_eq!(merged.checkpoint(), none);

        let quarter = high.halve().unwrap().1;
        let again = Lineage::of(quarter, [parent(3, whole, &none, Some(&merged))]);
        assert_eq!(parts(&again), [(2, quarter, &b[..])]);

        let unused = Lineage::of(
            whole,
            [parent(1, low, &none, None), parent(2, high, &none, None)],
        );
        assert_eq!(parts(&unused), [(1, whole, &none[..])]);
    }
}
