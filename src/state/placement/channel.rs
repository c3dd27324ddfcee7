//! A channel's committed versions, its segments, and which version a replica serves.

use bytes::Bytes;
use minicbor::{Decode, Encode};

use crate::model::{Amounts, Lineage, Name, cbor};

/// One committed version of a channel.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub(crate) struct ChannelVersion {
    #[n(0)]
    pub version: u64,
    #[n(1)]
    #[cbor(with = "cbor::bytes")]
    pub checkpoint: Bytes,
    /// What a channel has inherited from a split or a merge, until its first commit.
    #[n(2)]
    pub lineage: Option<Box<Lineage>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Segment {
    #[n(0)]
    pub name: Name,
    #[n(1)]
    pub rows: u64,
    /// The first version of its channel that has it.
    #[n(2)]
    pub added: u64,
    /// The first version that no longer has it.
    #[n(3)]
    pub dropped: Option<std::num::NonZeroU64>,
    /// What each copy is expected to use, until it reports.
    #[n(4)]
    pub uses: Amounts,
}

impl Segment {
    pub(crate) fn is_in(&self, version: u64) -> bool {
        self.added <= version && self.dropped.is_none_or(|dropped| version < dropped.get())
    }
}

/// Which version of a channel one replica serves, and which it is loading.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub(crate) struct RouteProgress {
    /// The version that is served: the last one whose segments were all loaded.
    #[n(0)]
    pub current: Option<ChannelVersion>,
    /// A later version that is being loaded. It stays fixed while newer ones are committed, so that the route advances
    /// even if the owner commits faster than nodes load.
    #[n(1)]
    pub next: Option<ChannelVersion>,
}

impl RouteProgress {
    /// The version that the replica's reader is sent. The route never goes back to an earlier one.
    pub(crate) fn reader_version(&self) -> Option<&ChannelVersion> {
        self.current.as_ref().or(self.next.as_ref())
    }

    pub(crate) fn needs(&self, segment: &Segment) -> bool {
        [&self.current, &self.next]
            .into_iter()
            .flatten()
            .any(|channel_version| segment.is_in(channel_version.version))
    }
}
