//! Finds the neighbours that are cold enough to merge.

use std::collections::BTreeMap;

use crate::model::{Amount, Amounts, Name};
use crate::plan::view::{ClusterView, Share};
use crate::state::placement::{Collection, Item, Stage};

/// Two channels are cold if together they are at most one part in this many of a node's share,
const SMALL_PART: Amount = 20;
/// or of the load at which they were split, while they fit in a share.
const COOLED_PART: Amount = 4;
/// A channel with this part of the load at which it was split is idle.
const IDLE_PART: Amount = 32;

/// Idle neighbours merge, and an idle channel is not split, however little the others use. A merged channel ceases to
/// be idle once its load has doubled, so that an old peak does not keep it whole for good.
pub(super) fn is_idle(view: &ClusterView, collection: &Collection, channel: u32) -> bool {
    let Some(record) = collection.ranges.get(&channel) else {
        return false;
    };
    let uses = view
        .uses(collection, Item::Owner { channel })
        .unwrap_or_default();
    let mut uses = uses.iter();
    uses.all(|(name, used)| {
        used * IDLE_PART <= record.weight_at_split.get(name).unwrap_or(0)
            && (!record.merged || used <= 2 * record.weight_at_merge.get(name).unwrap_or(0))
    })
}

/// The pairs that are cold in every resource, in the order of their ranges.
pub(super) fn pairs(
    view: &ClusterView,
    collection: &Collection,
    shares: &[Share],
) -> Vec<[u32; 2]> {
    let mut smallest = BTreeMap::<&Name, Amount>::new();
    for share in shares {
        let fair = smallest.entry(&share.resource).or_insert(share.fair);
        *fair = share.fair.min(*fair);
    }
    let is_cold = |channels: [u32; 2]| {
        let mut total = Amounts::NONE;
        for channel in channels {
            total.add(reported(view, collection, channel)?);
        }
        let is_cold = total.iter().all(|(name, used)| {
            let fair = smallest.get(name).copied().unwrap_or(0);
            let at_split = |channel| collection.ranges.get(&channel)?.weight_at_split.get(name);
            let at_split = channels
                .map(at_split)
                .into_iter()
                .min()
                .flatten()
                .unwrap_or(0);
            used * SMALL_PART <= fair
                || (used * COOLED_PART <= at_split && used * 100 <= fair * 105)
        });
        Some(
            is_cold
                || channels
                    .iter()
                    .all(|&channel| is_idle(view, collection, channel)),
        )
    };
    let pairs = collection.neighbours().into_iter();
    let cold = pairs.filter(|&(channels, range)| {
        is_cold(channels) == Some(true) && collection.check_inherited(channels, range).is_ok()
    });
    cold.map(|(channels, _)| channels).collect()
}

/// What the channel's owner has reported to this leader. It holds through a move, which must not start the wait again.
fn reported<'a>(
    view: &'a ClusterView,
    collection: &Collection,
    channel: u32,
) -> Option<&'a Amounts> {
    let (item, measurements) = (Item::Owner { channel }, view.usage().measurements());
    let slot = collection.slots.get(&item)?;
    let may_merge = *collection.stage(channel) == Stage::Current
        && slot.pin.is_none()
        && !slot
            .assignments
            .iter()
            .any(|a| a.grant.is_some() && view.health().unreachable().contains(a.node))
        && !measurements.reporting.is_empty();
    measurements
        .averages
        .get(&(collection.id(), item))
        .filter(|_| may_merge)
}
