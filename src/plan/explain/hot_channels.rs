//! Explains why an elastic channel that is too large for any node has not been split.

use super::bounds::{largest_shares, shares_above};
use super::text::MAX_LISTED;
use crate::model::Kind;
use crate::plan::auto_split::{Obstacle, choose_cut};
use crate::plan::rules;
use crate::plan::view::ClusterView;
use crate::state::placement::{Collection, Item, Stage};

/// `which` selects the channels to name.
pub(super) fn describe_hot_channels(
    view: &ClusterView,
    collection: &Collection,
    which: impl Fn(u32) -> bool,
) -> Vec<String> {
    if !collection.is_elastic() {
        return Vec::new();
    }
    let largest = largest_shares(
        view,
        &rules::candidates(view, collection, Kind::Owner, None).preferred,
    );
    let is_hot = |&channel: &u32| {
        let uses = view
            .uses(collection, Item::Owner { channel })
            .unwrap_or_default();
        let mut uses = uses.iter();
        uses.any(|(name, used)| {
            largest
                .get(name)
                .is_some_and(|&share| shares_above(used, share).is_some())
        })
    };
    let channels = collection
        .routed_channels()
        .filter(|&channel| which(channel));
    let channels = channels.filter(|&channel| *collection.stage(channel) == Stage::Current);
    let mut sentences = Vec::from_iter(
        channels
            .filter(is_hot)
            .take(MAX_LISTED)
            .map(|channel| describe(view, collection, channel)),
    );
    let most = collection.max_channels();
    if collection.info.properties.auto_split() && collection.channel_count() >= most as usize {
        sentences.push(format!(
            "auto-split has stopped at its limit of {most} channels: `collection alter --max-channels` raises it"
        ));
    }
    sentences
}

fn describe(view: &ClusterView, collection: &Collection, channel: u32) -> String {
    let slot = collection.slots.get(&Item::Owner { channel });
    let why = match choose_cut(view, collection, channel) {
        Err(Obstacle::HotKey { hash, key, share }) => {
            let key = key.map_or_else(
                || format!("the key with the hash {hash:016x}"),
                |key| format!("the key {:?}", String::from_utf8_lossy(&key)),
            );
            format!(
                "no split can help, since {key} has {:.0}% of its requests",
                share * 100.0
            )
        }
        Err(Obstacle::NoKeys) => {
            "it is split no further, since halving has not helped and its owner reports no keys"
                .to_owned()
        }
        Err(Obstacle::Idle) => {
            "it stays whole while it is idle, with a 32nd or less of the load at which it was split"
                .to_owned()
        }
        Ok(_) if !collection.info.properties.auto_split() => {
            "`channel split` cuts it, and `collection alter --auto-split` has the cluster do so"
                .to_owned()
        }
        Ok(_) if slot.is_some_and(|slot| slot.pin.is_some()) => {
            "auto-split leaves it alone while it is pinned".to_owned()
        }
        Ok(_) => {
            "auto-split cuts it once that has lasted, while balancing is on and its limit allows"
                .to_owned()
        }
    };
    format!("channel {channel} is hotter than a node's share: {why}")
}
