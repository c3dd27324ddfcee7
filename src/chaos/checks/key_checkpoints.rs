//! No checkpoint is lost in a split or a merge: an owner starts each of its keys from the last commit for that key, in
//! whichever channel. Once it has started, no commit for those keys is taken under an older token.

use std::collections::BTreeMap;

use super::commits::Commit;
use super::drops::Drops;
use super::verdict::{Check, Checked, violation};
use crate::chaos::history::{Channel, Entry, Event, History};
use crate::model::{HashRange, Token};

pub(super) const CHECK: Check = Check {
    name: "key-checkpoints",
    needs: "owner start from another channel's commit",
    run: check,
};

fn check(history: &History) -> Checked {
    let entries = || history.entries().iter().enumerate();
    let commits = entries().filter_map(Commit::of);
    let commits = BTreeMap::from_iter(commits.map(|c| ((&c.channel.collection, c.checkpoint), c)));
    let mut ranges = BTreeMap::<&Channel, HashRange>::new();
    let mut first_starts = BTreeMap::<&Channel, (usize, &Entry, Token)>::new();
    let mut last = BTreeMap::<&Channel, Commit>::new();
    let (drops, mut last_tokens) = (Drops::of(history), BTreeMap::new());
    let mut inherited = 0;
    for (index, entry) in entries() {
        if let Event::TookKeys { channel, token, .. } = &entry.event
            && let collection = &channel.collection
            && let Some(before) = last_tokens.insert(collection, *token)
            && drops.lie_between(collection, before, *token)
        {
            ranges.retain(|channel, _| channel.collection != *collection);
            first_starts.retain(|channel, _| channel.collection != *collection);
            last.retain(|channel, _| channel.collection != *collection);
        }
        let shares_keys = |one: &Channel, keys: HashRange, other: &Channel| {
            one.collection == other.collection
                && ranges
                    .get(other)
                    .is_some_and(|range| range.intersect(keys).is_some())
        };
        if let Some(commit) = Commit::of((index, entry)).filter(|c| c.acknowledged)
            && let Some(&keys) = ranges.get(commit.channel)
        {
            let (channel, token) = (commit.channel, commit.token);
            for (&other, &(index, start, newer)) in &first_starts {
                if newer > token
                    && shares_keys(channel, keys, other)
                    && commit.is_after(index, start)
                {
                    let message = format!(
                        "{channel} took a commit under token {token}, after {other} had its keys"
                    );
                    return violation(entry.at_ms, message);
                }
            }
            last.insert(channel, commit);
        }
        if let Event::TookKeys {
            process,
            channel,
            token,
            range,
            checkpoints,
            ..
        } = &entry.event
        {
            let fail =
                |why: String| violation(entry.at_ms, format!("{process} took {channel} {why}"));
            let mut parts = checkpoints.iter().map(|part| part.0);
            if parts
                .next()
                .and_then(|first| parts.try_fold(first, HashRange::join))
                != Some(*range)
            {
                return fail("without one checkpoint for each of its keys".into());
            }
            for &(keys, checkpoint) in checkpoints {
                let from =
                    checkpoint.and_then(|number| commits.get(&(&channel.collection, number)));
                let its_keys = from.and_then(|from| ranges.get(from.channel));
                if its_keys.is_some_and(|range| range.intersect(keys) != Some(keys)) {
                    return fail(format!(
                        "at checkpoint {checkpoint:?} for {keys}, which is of other keys"
                    ));
                }
                for &last in last
                    .values()
                    .filter(|c| c.token < *token && shares_keys(channel, keys, c.channel))
                {
                    if from.is_none_or(|from| from.is_overwritten_by(last)) {
                        return fail(format!(
                            "at checkpoint {checkpoint:?} for {keys}, not {}",
                            last.checkpoint
                        ));
                    }
                }
                inherited += usize::from(from.is_some_and(|from| from.channel != channel));
            }
            ranges.insert(channel, *range);
            first_starts
                .entry(channel)
                .or_insert((index, entry, *token));
        }
    }
    Ok(inherited)
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;

    /// Channel 0 commits 10 and 11, and is split into 1 and 2. Channel 1 commits 12.
    fn after_a_split(event: Event) -> Checked {
        let (low, high) = whole().halve().unwrap();
        check(&history_of([
            takes("w1", 0, 1, &[], &[(whole(), None)]),
            commit_to(0, 1, 10),
            commit_to(0, 1, 11),
            takes("w1", 1, 2, &[0], &[(low, Some(11))]),
            takes("w2", 2, 3, &[0], &[(high, Some(11))]),
            commit_to(1, 2, 12),
            event,
        ]))
    }

    #[test]
    fn a_merged_channel_must_start_each_half_from_its_own_last_commit() {
        let (low, high) = whole().halve().unwrap();
        let merged = |from: &[_]| after_a_split(takes("w3", 3, 4, &[1, 2], from));
        assert_eq!(merged(&[(low, Some(12)), (high, Some(11))]), Ok(4));
        for (of_low, of_high) in [(11, Some(11)), (12, Some(10)), (12, Some(12)), (12, None)] {
            assert!(merged(&[(low, Some(of_low)), (high, of_high)]).is_err());
        }
        assert!(merged(&[(whole(), Some(12))]).is_err());
    }

    #[test]
    fn a_grant_that_arrives_after_a_drop_is_of_the_dropped_collection() {
        let low = whole().halve().unwrap().0;
        let with = |late_from| {
            check(&history_of([
                takes("w1", 0, 1, &[], &[(whole(), None)]),
                commit_to(0, 1, 10),
                dropped(2),
                takes("w2", 1, 2, &[0], &[(low, late_from)]),
                takes("w3", 0, 3, &[], &[(whole(), None)]),
            ]))
        };
        assert_eq!(with(Some(10)), Ok(1));
        assert!(with(None).is_err());
    }

    #[test]
    fn a_commit_for_a_retired_channel_fails() {
        assert!(after_a_split(commit_to(0, 1, 13)).is_err());
        assert!(after_a_split(commit_to(1, 2, 13)).is_ok());
    }
}
