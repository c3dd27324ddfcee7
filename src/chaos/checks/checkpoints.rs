//! An owner starts from the last checkpoint that was committed, and once it has started no commit
//! under an older token is taken.

use std::collections::BTreeMap;

use super::{Check, Checked, violation};
use crate::chaos::history::{Channel, Entry, Event, History};
use crate::model::Token;

pub(super) const CHECK: Check = Check {
    name: "checkpoints",
    needs: "owner start after a commit",
    run: check,
};

/// An entry, and its place in the history.
#[derive(Clone, Copy)]
struct Moment<'a>(usize, &'a Entry);

impl Moment<'_> {
    fn surely_before(self, other: Self) -> bool {
        match other.1.since_ms {
            None => self.0 < other.0,
            Some(since_ms) => self.1.at_ms < since_ms,
        }
    }
}

#[derive(Clone, Copy)]
struct Commit<'a> {
    moment: Moment<'a>,
    token: Token,
    checkpoint: u64,
    acknowledged: bool,
}

impl<'a> Commit<'a> {
    fn of(moment: Moment<'a>) -> Option<(&'a Channel, Self)> {
        let &Event::Committed {
            ref channel,
            token,
            checkpoint,
            acknowledged,
        } = &moment.1.event
        else {
            return None;
        };
        let commit = Self {
            moment,
            token,
            checkpoint,
            acknowledged,
        };
        Some((channel, commit))
    }

    fn is_overwritten_by(self, other: Self) -> bool {
        self.token < other.token || (self.acknowledged && self.moment.surely_before(other.moment))
    }
}

fn check(history: &History) -> Checked {
    let moments = || (0..).zip(history.entries()).map(|(n, e)| Moment(n, e));
    let commits: BTreeMap<_, _> = moments()
        .filter_map(Commit::of)
        .map(|(channel, commit)| ((channel, commit.checkpoint), commit))
        .collect();
    let mut starts = BTreeMap::<&Channel, Vec<(Moment, Token)>>::new();
    let mut last = BTreeMap::<&Channel, Commit>::new();
    let mut resumed = 0;
    for moment @ Moment(_, entry) in moments() {
        if let Some((channel, commit)) = Commit::of(moment).filter(|(_, c)| c.acknowledged) {
            let mut starts = starts.get(channel).into_iter().flatten().rev();
            if let Some((_, newer)) = starts.find(|(start, _)| start.surely_before(moment))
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
                starts.entry(channel).or_default().push((moment, *token));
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
            // A collection that is made anew under the same name starts from nothing.
            Event::Dropped { collection } => {
                last.retain(|channel, _| channel.collection != *collection);
            }
            _ => {}
        }
    }
    Ok(resumed)
}

#[cfg(test)]
mod tests {
    use super::super::story::*;
    use super::*;

    fn commits(token: u64, checkpoint: u64) -> Event {
        Event::Committed {
            channel: channel(),
            token: Token(token),
            checkpoint,
            acknowledged: true,
        }
    }

    #[test]
    fn a_commit_counts_as_stale_only_if_it_was_sent_after_the_next_owner_started() {
        let sent_at = |since_ms| {
            let mut history = story([owns("w1", 1), owns_from("w2", 2, Some(7))]);
            history.record_between(since_ms, 20, commits(1, 7));
            check(&history)
        };
        assert!(sent_at(5).is_ok());
        assert!(sent_at(15).is_err());
    }

    #[test]
    fn an_owner_may_start_from_a_commit_that_had_no_answer() {
        let unanswered = Event::Committed {
            channel: channel(),
            token: Token(1),
            checkpoint: 7,
            acknowledged: false,
        };
        let from = |checkpoint| {
            let next = owns_from("w2", 2, Some(checkpoint));
            check(&story([unanswered.clone(), commits(1, 8), next]))
        };
        assert_eq!([7, 8].map(from), [Ok(1), Ok(1)]);
        assert!(from(9).is_err());
    }

    #[test]
    fn a_lost_checkpoint_fails() {
        let next = |from| {
            story([
                owns("w1", 1),
                commits(1, 7),
                commits(1, 8),
                owns_from("w2", 2, from),
            ])
        };
        assert!(check(&next(Some(8))).is_ok());
        assert!(check(&next(Some(7))).is_err());
        assert!(check(&next(None)).is_err());
    }

    #[test]
    fn a_commit_under_a_stale_token_fails() {
        assert!(check(&story([owns("w1", 1), owns("w2", 2), commits(1, 7)])).is_err());
    }
}
