//! Finds the channels that block balance, and where to cut them.

use std::collections::BTreeMap;

use super::cold::is_idle;
use crate::model::{Amount, Amounts};
use crate::plan::load_monitor::ACT_PERCENT;
use crate::plan::view::{ClusterView, Pool, Share};
use crate::state::placement::{Collection, Cut, Item, NodeId, Stage};

/// A channel is not split if one key has this much of its requests.
const HOT_KEY_SHARE: f64 = 0.9;
/// With no keys reported, a range is halved down to this part of its root. The load may all be one key's.
const MAX_BLIND_PARTS: u64 = 1024;

/// Why a channel is not split.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Obstacle {
    /// One key has `share` of its requests. `key` is known unless it is long.
    HotKey {
        hash: u64,
        key: Option<bytes::Bytes>,
        share: f64,
    },
    /// Its owner reports no keys, and halving has not helped.
    NoKeys,
    /// It has a small part of the load at which it was split.
    Idle,
}

/// Where the channel's requests divide most evenly. `None` halves it.
pub(crate) fn choose_cut(
    view: &ClusterView,
    collection: &Collection,
    channel: u32,
) -> Result<Option<Cut>, Obstacle> {
    let range = collection.range_of(channel).ok_or(Obstacle::NoKeys)?;
    if is_idle(view, collection, channel) {
        return Err(Obstacle::Idle);
    }
    let keys = view
        .usage()
        .measurements()
        .keys
        .get(&(collection.id(), channel));
    if let Some(keys) = keys {
        if let Some((hash, share)) = keys.hottest().filter(|&(_, share)| share >= HOT_KEY_SHARE) {
            let key = keys.hot_key.clone();
            return Err(Obstacle::HotKey { hash, key, share });
        }
        if let Some(at) = keys.median_cut(range)
            && let Some((low, _)) = range.cut(at)
        {
            let percent_below = (100.0 * keys.share_in(low) / keys.share_in(range)).round() as u8;
            return Ok(Some(Cut { at, percent_below }));
        }
    }
    match range.last() - range.first() > u64::MAX / MAX_BLIND_PARTS {
        true => Ok(None),
        false => Err(Obstacle::NoKeys),
    }
}

/// For each node that has stayed well above its share, the heaviest channel that can be cut. One that is larger than a
/// share is split at once. Any other only if the balancer has found no move for its node.
pub(super) fn splits(
    view: &ClusterView,
    collection: &Collection,
    shares: &[Share],
    balancer_is_done: bool,
) -> Vec<(u32, Option<Cut>)> {
    let is_busy =
        |share: &&Share| share.is_above(ACT_PERCENT) && view.is_due(&Pool::Owners, share.node);
    let mut busy = Vec::from_iter(shares.iter().filter(is_busy));
    if busy.is_empty() {
        return Vec::new();
    }
    // The busiest go first, in case the limit leaves no room for all.
    busy.sort_by_key(|share| std::cmp::Reverse(share.used * 100 / share.fair.max(1)));
    let mut by_node = BTreeMap::<NodeId, Vec<u32>>::new();
    for channel in collection.routed_channels() {
        let owner = collection
            .slots
            .get(&Item::Owner { channel })
            .and_then(|slot| slot.target());
        if let Some(owner) = owner {
            by_node.entry(owner.node).or_default().push(channel);
        }
    }
    // A node counts both a parent and its child until the split ends, so its figures say nothing.
    for resize in collection.resizes() {
        for &channel in resize.parents.iter().chain(&resize.children) {
            let slot = collection.slots.get(&Item::Owner { channel });
            for assignment in slot.into_iter().flat_map(|slot| &slot.assignments) {
                by_node.remove(&assignment.node);
            }
        }
    }
    let room =
        (collection.max_channels() as usize).saturating_sub(collection.planned_channels().count());
    let chosen = busy.into_iter().filter_map(|share| {
        let is_stuck = balancer_is_done && view.moves().flow(share.node).leaving.is_empty();
        let split = heaviest(view, collection, share, by_node.get(&share.node)?, is_stuck)?;
        by_node.remove(&share.node);
        Some(split)
    });
    chosen.take(room).collect()
}

fn heaviest(
    view: &ClusterView,
    collection: &Collection,
    share: &Share,
    channels: &[u32],
    is_stuck: bool,
) -> Option<(u32, Option<Cut>)> {
    let candidates = channels.iter().filter_map(|&channel| {
        let used: Amount = steady_owner(view, collection, channel)?.get(&share.resource)?;
        let is_too_large = used * 100 > share.fair * (100 + ACT_PERCENT);
        let may_move = !view.is_resting(collection.id(), Item::Owner { channel });
        let blocks =
            is_too_large || (is_stuck && may_move && used * 100 > share.fair * ACT_PERCENT);
        if !blocks {
            return None;
        }
        Some((used, channel, choose_cut(view, collection, channel).ok()?))
    });
    let (_, channel, cut) = candidates.max_by_key(|&(used, ..)| used)?;
    Some((channel, cut))
}

/// What the channel's owner has lately reported to this leader. `None` if it has not, or is pinned or on its way.
fn steady_owner<'a>(
    view: &'a ClusterView,
    collection: &Collection,
    channel: u32,
) -> Option<&'a Amounts> {
    let (item, measurements) = (Item::Owner { channel }, view.usage().measurements());
    let slot = collection.slots.get(&item)?;
    let node = slot.serving()?.node;
    let is_steady = *collection.stage(channel) == Stage::Current
        && slot.is_stable()
        && slot.pin.is_none()
        && measurements.reporting.contains(node)
        && !measurements.provisional.contains(node);
    measurements
        .averages
        .get(&(collection.id(), item))
        .filter(|_| is_steady)
}
