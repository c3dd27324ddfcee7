//! Carries out `collection reshard`: halves the widest ranges, or merges the narrowest neighbours.

use std::collections::BTreeSet;

use crate::model::HashRange;
use crate::state::placement::{Collection, Reason, Stage, Step};

/// How many splits or merges of one collection a reshard has under way at once.
const AT_ONCE: usize = 32;

/// The splits or merges to begin now. It takes only the widest or the narrowest, and waits while those are busy, so
/// the result does not depend on which hand-overs end first.
pub(crate) fn steps(collection: &Collection) -> Vec<Step> {
    let Some(reshard) = collection.info.reshard else {
        return Vec::new();
    };
    let (planned, wanted) = (collection.planned_channels().count(), reshard.to as usize);
    let room = AT_ONCE.saturating_sub(collection.resizes().count());
    let count = planned.abs_diff(wanted).min(room);
    match planned < wanted {
        true => splits(collection, count),
        false => merges(collection, count),
    }
}

fn width(range: HashRange) -> u64 {
    range.last() - range.first()
}

fn splits(collection: &Collection, count: usize) -> Vec<Step> {
    let ranged = |channel| Some((collection.range_of(channel)?, channel));
    let mut channels = Vec::from_iter(collection.planned_channels().filter_map(ranged));
    let widest = channels.iter().map(|&(range, _)| width(range)).max();
    channels.retain(|&(range, channel)| {
        Some(width(range)) == widest && *collection.stage(channel) == Stage::Current
    });
    // The roots take turns.
    channels.sort_unstable_by_key(|&(range, _)| (range.first(), range.root()));
    let split = |(_, channel)| Step::Split {
        channel,
        cut: None,
        reason: Reason::Reshard,
    };
    channels.into_iter().take(count).map(split).collect()
}

fn merges(collection: &Collection, count: usize) -> Vec<Step> {
    let pairs = collection.neighbours();
    let narrowest = pairs.iter().map(|&(_, range)| width(range)).min();
    let (mut steps, mut taken) = (Vec::new(), BTreeSet::new());
    for (channels, range) in pairs {
        if steps.len() == count {
            break;
        }
        if Some(width(range)) != narrowest || channels.iter().any(|channel| taken.contains(channel))
        {
            continue;
        }
        // A pair that has to wait keeps its channels, or its neighbours would pair off differently.
        taken.extend(channels);
        let is_current = |&channel: &u32| *collection.stage(channel) == Stage::Current;
        if channels.iter().all(is_current) && collection.check_inherited(channels, range).is_ok() {
            let reason = Reason::Reshard;
            steps.push(Step::Merge { channels, reason });
        }
    }
    steps
}
