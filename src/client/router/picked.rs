//! The route of one replica, as the router hands it out.

use std::ops::Deref;
use std::sync::Arc;

use crate::model::view::{ChannelRoute, ReaderRoute};

/// One replica's complete route for a channel. It derefs to [`ReaderRoute`].
#[derive(Clone, Debug)]
pub struct Picked {
    pub(super) route: Arc<ChannelRoute>,
    pub(super) index: usize,
    pub(super) stale: bool,
}

impl Picked {
    /// The channel that it serves.
    pub fn channel(&self) -> u32 {
        self.route.channel
    }

    /// Whether this is only the last route that was known: the router is cut off from the
    /// cluster, or the channel has no complete route now. Its nodes may still answer.
    pub fn is_stale(&self) -> bool {
        self.stale
    }

    /// The id and the zone of the reader's node, and then of each segment's.
    pub(super) fn nodes(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        let segments = self.segments.iter();
        std::iter::once((&*self.node, self.zone.as_deref()))
            .chain(segments.map(|segment| (&*segment.node, segment.zone.as_deref())))
    }
}

impl Deref for Picked {
    type Target = ReaderRoute;

    fn deref(&self) -> &ReaderRoute {
        &self.route.readers[self.index]
    }
}
