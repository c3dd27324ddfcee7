//! The compact ids that stand for collections and segments in map keys.

use minicbor::{Decode, Encode};

/// Unlike a collection's name, its id is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(transparent)]
pub(crate) struct CollectionId(#[n(0)] pub u64);

/// Identifies a segment in map keys, where its name would take too much room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(transparent)]
pub(crate) struct SegmentKey(#[n(0)] pub u64);
