//! An owner starts from the last checkpoint that was committed, and once it has started no commit
//! under an older token is taken. Nor is one taken from an earlier owner after an operator has set the checkpoint.

use std::collections::BTreeMap;

use super::commits::Commit;
use super::verdict::{Check, Checked, violation};
use crate::chaos::history::{Channel, Entry, Event, History};
use crate::model::Token;

pub(super) const CHECK: Check = Check {
    name: "checkpoints",
    needs: "owner start after a commit",
    run: check,
};

fn check(history: &History) -> Checked {
    let entries = || history.entries().iter().enumerate();
    let commits = entries().filter_map(Commit::of);
    let commits = BTreeMap::from_iter(commits.map(|c| ((c.channel, c.checkpoint), c)));
    let mut starts = BTreeMap::<&Channel, Vec<(usize, &Entry, Token)>>::new();
    let mut last = BTreeMap::<&Channel, Commit>::new();
    let mut superseded = BTreeMap::<&Channel, Token>::new();
    let mut resumed = 0;
    for (index, entry) in entries() {
        if let Some(commit) = Commit::of((index, entry)).filter(|c| c.acknowledged) {
            let channel = commit.channel;
            let mut starts = starts.get(channel).into_iter().flatten().rev();
            if let Some((.., newer)) = starts.find(|start| commit.is_after(start.0, start.1))
                && *newer > commit.token
            {
                let token = commit.token;
                let message = format!("{channel} took a commit under token {token}, after {newer}");
                return violation(entry.at_ms, message);
            }
            last.insert(channel, commit);
        }
        match &entry.event {
            Event::Acquired {
                process,
                item,
                token: Some(token),
                checkpoint,
            } => {
                let channel = &item.channel;
                starts
                    .entry(channel)
                    .or_default()
                    .push((index, entry, *token));
                // Whoever knows the token can commit under it while the owner is still loading.
                let Some(&last) = last.get(channel).filter(|last| last.token < *token) else {
                    continue;
                };
                let from = checkpoint.and_then(|checkpoint| commits.get(&(channel, checkpoint)));
                if from.is_none_or(|from| from.is_overwritten_by(last)) {
                    let last = last.checkpoint;
                    let message = format!(
                        "{process} took {channel} at checkpoint {checkpoint:?}, not {last}"
                    );
                    return violation(entry.at_ms, message);
                }
                resumed += 1;
            }
            Event::CheckpointSet {
                channel,
                last_token,
                ..
            } => _ = superseded.insert(channel, *last_token),
            Event::Committed {
                channel,
                token,
                acknowledged: true,
                ..
            } if superseded.get(channel).is_some_and(|last| token <= last) => {
                let message =
                    format!("token {token} overwrote the checkpoint that was set for {channel}");
                return violation(entry.at_ms, message);
            }
            // A collection that is recreated under the same name starts with no checkpoint.
            Event::Dropped { collection, .. } => {
                last.retain(|channel, _| channel.collection != *collection);
            }
            _ => {}
        }
    }
    Ok(resumed)
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;

    #[test]
    fn a_commit_counts_as_stale_only_if_it_was_sent_after_the_next_owner_started() {
        let sent_at = |since_ms| {
            let mut history = history_of([owns("w1", 1), owns_from("w2", 2, Some(7))]);
            history.record_between(since_ms, 20, commit(1, 7, true));
            check(&history)
        };
        assert!(sent_at(5).is_ok());
        assert!(sent_at(15).is_err());
    }

    #[test]
    fn an_owner_may_start_from_a_commit_that_had_no_response() {
        let from = |checkpoint| {
            let next = owns_from("w2", 2, Some(checkpoint));
            check(&history_of([commit(1, 7, false), commit(1, 8, true), next]))
        };
        assert_eq!([7, 8].map(from), [Ok(1), Ok(1)]);
        assert!(from(9).is_err());
    }

    #[test]
    fn a_checkpoint_that_was_set_is_not_overwritten_and_the_next_owner_starts_from_it() {
        let after_set = |event| {
            check(&history_of([
                commit(1, 7, true),
                checkpoint_set(8, 1),
                event,
            ]))
        };
        assert_eq!(after_set(owns_from("w2", 2, Some(8))), Ok(1));
        assert!(after_set(owns_from("w2", 2, Some(7))).is_err());
        assert!(after_set(commit(1, 9, true)).is_err());
        assert!(after_set(commit(2, 9, true)).is_ok());
    }

    #[test]
    fn a_lost_checkpoint_fails() {
        let next = |from| {
            let [first, last] = [7, 8].map(|checkpoint| commit(1, checkpoint, true));
            history_of([owns("w1", 1), first, last, owns_from("w2", 2, from)])
        };
        assert!(check(&next(Some(8))).is_ok());
        assert!(check(&next(Some(7))).is_err());
        assert!(check(&next(None)).is_err());
    }

    #[test]
    fn a_commit_under_a_stale_token_fails() {
        assert!(
            check(&history_of([
                owns("w1", 1),
                owns("w2", 2),
                commit(1, 7, true)
            ]))
            .is_err()
        );
    }
}
