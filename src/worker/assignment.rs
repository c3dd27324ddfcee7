//! What user code is told about one assignment.

use bytes::Bytes;
use tokio_util::sync::CancellationToken;

use super::ownership::Ownership;
use super::usage::Reporter;
use crate::model::protocol::{Load, Peer};
use crate::model::{Error, ErrorKind, HashRange, Kind, RangeCheckpoint, Token};

/// One thing on this node: a channel to own, a channel's reads to serve, or a segment to hold.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Assignment {
    /// Which of the three it is.
    pub kind: Kind,
    /// `C`, or `DB/C` outside the database `default`.
    pub collection: String,
    /// The channel, or the channel that the segment belongs to.
    pub channel: u32,
    /// For a reader or a segment.
    pub replica: Option<u32>,
    /// A segment's id.
    pub segment: Option<String>,
    /// A segment's size; otherwise 0.
    pub rows: u64,
    /// An owner's token, once ownership has been granted.
    pub token: Option<Token>,
    /// For an owner with a token, the channel's checkpoint as it stood at the grant. For one without, the latest.
    /// For a reader, that of its replica's route. Empty until one is committed, and after a merge: see
    /// [`checkpoints`](Self::checkpoints).
    pub checkpoint: Bytes,
    /// The version of the channel that the checkpoint belongs to.
    pub version: u64,
    /// Whether it is an owner that was prepared as a standby. That stays true once it is granted.
    pub standby: bool,
    /// In `prepare` and `catch_up`: the channel's present owner, if it has one. State can be copied from there.
    pub present_owner: Option<Peer>,
    /// In an owner's `release`: the node that it hands over to, if there is one. Requests can be forwarded there.
    pub next_owner: Option<Peer>,
    /// The keys of an owner's or a reader's channel, which never change. A member of release 1 does not say.
    pub range: Option<HashRange>,
    /// After a split or a merge, until the channel's first commit: the retired channels that held its keys. Their last
    /// owners may be paused, and write later. So if outside storage keeps a fence for each channel, raise theirs to this
    /// token before reading their data.
    pub succeeds: Vec<u32>,
    /// For the same time: the checkpoints that it takes over from those, in order of range.
    pub inherited: Vec<RangeCheckpoint>,
    pub(super) ownership: Option<Ownership>,
    pub(super) reporter: Option<Reporter>,
    pub(super) cancellation: CancellationToken,
}

impl Assignment {
    pub(super) fn new(load: &Load) -> Self {
        let lineage = load.lineage.as_deref().cloned().unwrap_or_default();
        Self {
            range: load.range,
            succeeds: lineage.succeeds,
            inherited: lineage.inherited,
            kind: load.kind,
            collection: load.collection.to_string(),
            channel: load.channel,
            replica: load.replica.map(|replica| replica.0),
            segment: load.segment.as_ref().map(|id| id.as_str().to_owned()),
            rows: load.rows,
            token: load.token,
            checkpoint: load.checkpoint.clone(),
            version: load.version,
            standby: load.standby,
            present_owner: load.peer.clone().filter(|_| load.token.is_none()),
            next_owner: load.peer.clone().filter(|_| load.token.is_some()),
            ownership: None,
            reporter: None,
            cancellation: CancellationToken::new(),
        }
    }

    /// Where to start from: a checkpoint for each part of [`range`](Self::range), in order. That is the channel's own,
    /// or else those that it has [inherited](Self::inherited). Empty for a segment. A member of release 1 gives no range,
    /// and the channel's checkpoint then stands for all keys.
    pub fn checkpoints(&self) -> Vec<RangeCheckpoint> {
        if !self.inherited.is_empty() || self.kind == Kind::Segment {
            return self.inherited.clone();
        }
        vec![RangeCheckpoint {
            channel: self.channel,
            range: self.range.unwrap_or(HashRange::whole(0, 1)),
            checkpoint: self.checkpoint.clone(),
        }]
    }

    /// The right to act for the channel, in an owner's [`load`](super::Handler::load) and
    /// [`release`](super::Handler::release). Clone it to keep it.
    pub fn ownership(&self) -> Option<&Ownership> {
        self.ownership.as_ref()
    }

    /// Reports what this assignment uses now, such as `&[("cpu", 0.5), ("memory", 2e9)]`. Keep a clone of the assignment
    /// that [`load`](super::Handler::load) was given, and call this every second or so. It never waits.
    ///
    /// The cluster averages the median of the last three reports of each resource, and balances by that. A report is
    /// refused if a number is negative, not finite or above 1e18, if it makes more than 16 resources, or if the node no
    /// longer holds the assignment.
    pub fn report(&self, uses: &[(&str, f64)]) -> Result<(), Error> {
        match (&self.ownership, &self.reporter) {
            (Some(ownership), _) => ownership.report(uses),
            (None, Some(reporter)) => reporter.report(uses),
            (None, None) => Err(Error::new(
                ErrorKind::Invalid,
                "this assignment can't report: use the one that the handler's `load` was given",
            )),
        }
    }

    /// Resolves if the assignment is taken back during this call of `prepare`, `catch_up`, `load` or `update`, or is
    /// granted during `catch_up`. A slow call can then return early, with an error if it holds nothing.
    pub async fn cancelled(&self) {
        self.cancellation.cancelled().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::worker::core::tests::fixture::owner;
    use crate::worker::dispatch::Positions;

    #[test]
    fn a_checkpoint_from_release_1_stands_for_all_keys_and_the_dispatcher_refuses_it() {
        let mut assignment = Assignment::new(&owner(1, 1));
        assignment.checkpoint = "41".into();
        let [part] = &assignment.checkpoints()[..] else {
            panic!("{:?}", assignment.checkpoints());
        };
        assert_eq!(part.checkpoint, "41");
        assert!(part.range.contains_hash(0) && part.range.contains_hash(u64::MAX));
        assert!(Positions::of(&assignment).is_err());
    }
}
