//! A channel's checkpoint never goes back: a read finds the last commit that was acknowledged before
//! it, or one that may have followed that. A commit that was refused is never found.

use std::collections::BTreeMap;

use super::commits::Commit;
use super::verdict::{Check, Checked, violation};
use crate::chaos::history::{Channel, Event, History};

pub(crate) const CHECK: Check = Check {
    name: "checkpoint-reads",
    needs: "read of a checkpoint after a commit",
    run: check,
};

fn check(history: &History) -> Checked {
    let mut commits = BTreeMap::<&Channel, Vec<Commit>>::new();
    for commit in history.entries().iter().enumerate().filter_map(Commit::of) {
        commits.entry(commit.channel).or_default().push(commit);
    }
    let mut reads = 0;
    for read in history.entries() {
        let Event::CheckpointRead {
            channel,
            checkpoint,
        } = &read.event
        else {
            continue;
        };
        let commits = commits.get(channel).map_or(&[][..], Vec::as_slice);
        let before = &commits[..commits.partition_point(|c| c.entry.at_ms < read.earliest_ms())];
        let last = before.iter().rfind(|commit| commit.acknowledged);
        let is_found = |commit: &Commit| {
            let overwritten = last.is_some_and(|last| {
                commit.acknowledged && commit.entry.at_ms < last.entry.earliest_ms()
            });
            Some(commit.checkpoint) == *checkpoint
                && commit.entry.earliest_ms() <= read.at_ms
                && !overwritten
        };
        if (checkpoint.is_some() || last.is_some()) && !commits.iter().any(is_found) {
            let last = last.map(|last| last.checkpoint);
            let message = format!("{channel} was read at checkpoint {checkpoint:?}, not {last:?}");
            return violation(read.at_ms, message);
        }
        reads += usize::from(last.is_some());
    }
    Ok(reads)
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;

    #[test]
    fn a_checkpoint_that_goes_back_or_was_never_accepted_fails() {
        let commits = |checkpoint, acknowledged| commit(1, checkpoint, acknowledged);
        let reading = |checkpoint| {
            let channel = channel();
            let read = Event::CheckpointRead {
                channel,
                checkpoint,
            };
            let [lost, old, last] = [commits(6, false), commits(7, true), commits(8, true)];
            check(&history_of([lost, old, last, read, commits(9, true)]))
        };
        assert_eq!(reading(Some(8)), Ok(1));
        assert_eq!(reading(Some(6)), Ok(1));
        for wrong in [None, Some(5), Some(7), Some(9)] {
            assert!(reading(wrong).is_err(), "{wrong:?}");
        }
    }
}
