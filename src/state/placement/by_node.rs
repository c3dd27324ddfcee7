//! The encoding of the maps by node in `Meta`. An empty map is omitted, so that `Meta` is encoded as in release 1.

use imbl::OrdMap;
use minicbor::decode::{self, Decode, Decoder};
use minicbor::encode::{self, Encode, Encoder};

use super::NodeId;

pub(super) fn encode<C, V: Clone + Encode<C>, W: encode::Write>(
    map: &OrdMap<NodeId, V>,
    e: &mut Encoder<W>,
    ctx: &mut C,
) -> Result<(), encode::Error<W::Error>> {
    e.map(map.len() as u64)?;
    map.iter()
        .try_for_each(|(node, value)| e.encode_with(node, ctx)?.encode_with(value, ctx)?.ok())
}

pub(super) fn decode<'b, C, V: Clone + Decode<'b, C>>(
    d: &mut Decoder<'b>,
    ctx: &mut C,
) -> Result<OrdMap<NodeId, V>, decode::Error> {
    // An absent field is written as null when a later one is present.
    if d.datatype()? == minicbor::data::Type::Null {
        return d.null().map(|()| OrdMap::new());
    }
    d.map_iter_with::<C, NodeId, V>(ctx)?.collect()
}

pub(super) fn nil<V: Clone>() -> Option<OrdMap<NodeId, V>> {
    Some(OrdMap::new())
}

pub(super) fn is_nil<V: Clone>(map: &OrdMap<NodeId, V>) -> bool {
    map.is_empty()
}
