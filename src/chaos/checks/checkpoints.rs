//! An owner starts from the last checkpoint that was committed, and once it has started no commit
//! under an older token is taken.

use std::collections::BTreeMap;

use super::{Violation, violation};
use crate::chaos::history::{Channel, Event, History};

pub(super) fn check(history: &History) -> Result<(), Violation> {
    let mut tokens = BTreeMap::new();
    let mut committed = BTreeMap::<&Channel, u64>::new();
    for entry in history.entries() {
        match &entry.event {
            Event::Committed {
                channel,
                token,
                checkpoint,
            } => {
                if let Some(newer) = tokens.get(channel).filter(|&newer| newer > token) {
                    let message =
                        format!("{channel} took a commit under token {token}, after {newer}");
                    return violation(entry.at_ms, message);
                }
                committed.insert(channel, *checkpoint);
            }
            Event::Acquired {
                process,
                item,
                token: Some(token),
                checkpoint,
            } => {
                let channel = &item.channel;
                tokens.insert(channel, *token);
                if let Some(last) = committed
                    .get(channel)
                    .filter(|&&last| Some(last) != *checkpoint)
                {
                    let message = format!(
                        "{process} took {channel} at checkpoint {checkpoint:?}, not {last}"
                    );
                    return violation(entry.at_ms, message);
                }
            }
            // A collection that is made anew under the same name starts from nothing.
            Event::Dropped { collection } => {
                committed.retain(|channel, _| channel.collection != *collection);
            }
            _ => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::story::*;
    use super::*;
    use crate::model::Token;

    fn commits(token: u64, checkpoint: u64) -> Event {
        Event::Committed {
            channel: channel(),
            token: Token(token),
            checkpoint,
        }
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
