//! A collection's channels, each with its owner, checkpoint, load and pin.

use super::node_name;
use crate::api::streams::Items;
use crate::leader::core::LeaderView;
use crate::model::{CollectionName, Error};
use crate::state::placement::{Item, Pin};
use crate::wire::v1 as pb;

pub(in crate::api) fn channels<'a>(
    view: &'a LeaderView,
    name: &CollectionName,
) -> Result<Items<'a, pb::ChannelInfo>, Error> {
    let placement = view.placement();
    let collection = placement.collection_named(name)?;
    Ok(Box::new(collection.routed_channels().map(move |channel| {
        let owner = placement.live_owner(collection, channel);
        let latest = collection.latest_version(channel);
        let slot = collection.slots.get(&Item::Owner { channel });
        let (pin, pinned_away_from) = match slot.and_then(|slot| slot.pin) {
            Some(Pin::To(node)) => (Some(node_name(placement, node)), None),
            Some(Pin::AwayFrom(node)) => (None, Some(node_name(placement, node))),
            None => (None, None),
        };
        let resize = collection.stage(channel).resize();
        let inherited = latest
            .lineage
            .into_iter()
            .flat_map(|lineage| lineage.inherited);
        pb::ChannelInfo {
            channel,
            owner: owner.map(|(node, _)| node_name(placement, node)),
            token: owner.map(|(_, token)| token.0),
            version: latest.version,
            checkpoint: latest.checkpoint,
            pin,
            pinned_away_from,
            range: collection.range_of(channel).map(Into::into),
            becoming: resize.map_or(Vec::new(), |resize| resize.children.clone()),
            inherited: inherited.map(Into::into).collect(),
            load: view.uses(collection, Item::Owner { channel }).to_numbers(),
        }
    })))
}
