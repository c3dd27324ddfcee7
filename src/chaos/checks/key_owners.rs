//! A key has one owner, also through splits and merges. Each owner of it has a higher token than the last, understands
//! ranges, and is told to fence every retired channel that no successor has fenced yet.

use std::collections::{BTreeMap, BTreeSet};

use super::commits::Commit;
use super::drops::Drops;
use super::verdict::{Check, Checked, violation};
use crate::chaos::history::{Channel, Event, History, Process};
use crate::model::{HashRange, Kind, Token};

pub(super) const CHECK: Check = Check {
    name: "one-owner-per-key",
    needs: "key pass from one channel to another",
    run: check,
};

/// A channel's latest owner.
struct Owner<'a> {
    range: HashRange,
    token: Token,
    /// `None` once it has let go.
    process: Option<&'a Process>,
}

fn check(history: &History) -> Checked {
    let commits = Vec::from_iter(history.entries().iter().enumerate().filter_map(Commit::of));
    let (mut owners, mut unaware) = (BTreeMap::<&Channel, Owner>::new(), BTreeSet::new());
    let (drops, mut successions) = (Drops::of(history), 0);
    for entry in history.entries() {
        match &entry.event {
            Event::TookKeys {
                process,
                channel,
                token,
                range,
                succeeds,
                ..
            } => {
                let fail =
                    |why: String| violation(entry.at_ms, format!("{process} took {channel} {why}"));
                if unaware.remove(process) {
                    return fail("though it does not understand ranges".into());
                }
                let is_of_another = |other| drops.lie_between(&channel.collection, other, *token);
                owners.retain(|other, owner| {
                    other.collection != channel.collection
                        || owner.token > *token
                        || !is_of_another(owner.token)
                });
                // An owner raises the fences that it is told of before it commits.
                let was_fenced = |old: &Channel, keys: HashRange| {
                    commits.iter().any(|commit| {
                        let by = commit.channel;
                        (by.collection == old.collection
                            && by.number > old.number
                            && commit.token < *token)
                            && !is_of_another(commit.token)
                            && owners
                                .get(by)
                                .is_none_or(|by| by.range.intersect(keys).is_some())
                    })
                };
                let earlier = owners.iter().filter(|(other, owner)| {
                    (other.collection == channel.collection && other.number != channel.number)
                        && owner.range.intersect(*range).is_some()
                });
                for (&other, owner) in earlier {
                    let (number, old_token) = (other.number, owner.token);
                    if let Some(acting) = owner.process {
                        return fail(format!(
                            "while {acting} owned some of its keys in channel {number}"
                        ));
                    } else if old_token >= *token {
                        return fail(format!(
                            "under token {token}, after token {old_token} in channel {number}"
                        ));
                    } else if !succeeds.contains(&number) && !was_fenced(other, owner.range) {
                        return fail(format!("and was not told to fence channel {number}"));
                    }
                }
                let owner = Owner {
                    range: *range,
                    token: *token,
                    process: Some(process),
                };
                successions +=
                    usize::from(owners.insert(channel, owner).is_none() && !succeeds.is_empty());
            }
            Event::Released { process, item } | Event::Lost { process, item }
                if item.kind == Kind::Owner =>
            {
                if let Some(owner) = owners.get_mut(&item.channel) {
                    owner.process.take_if(|acting| *acting == process);
                }
            }
            Event::OutputLost { process } | Event::Ended { process } => {
                for owner in owners.values_mut() {
                    owner.process.take_if(|acting| *acting == process);
                }
            }
            Event::LacksRanges { process } => _ = unaware.insert(process),
            _ => {}
        }
    }
    Ok(successions)
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;

    /// `w1` owns all of channel 0 under token 5. Then come `events`.
    fn after<const N: usize>(events: [Event; N]) -> Checked {
        check(&history_of(
            [takes("w1", 0, 5, &[], &[(whole(), None)])]
                .into_iter()
                .chain(events),
        ))
    }

    #[test]
    fn a_child_that_starts_before_its_parent_has_ended_fails() {
        let (low, high) = whole().halve().unwrap();
        let children = || {
            [
                takes("w2", 1, 7, &[0], &[(low, None)]),
                takes("w3", 2, 6, &[0], &[(high, None)]),
            ]
        };
        assert!(after(children()).unwrap_err().message.contains("while w1"));
        for end in [releases("w1", Kind::Owner), ends("w1")] {
            let [first, second] = children();
            assert_eq!(after([end, first, second]), Ok(2));
        }
    }

    #[test]
    fn a_grant_that_arrives_after_a_drop_is_of_the_dropped_collection() {
        let low = whole().halve().unwrap().0;
        let late = || takes("w2", 1, 6, &[0], &[(low, None)]);
        let recreated = takes("w3", 0, 7, &[], &[(whole(), None)]);
        assert_eq!(
            after([ends("w1"), dropped(6), late(), ends("w2"), recreated]),
            Ok(1)
        );
        assert!(
            after([dropped(6), late()])
                .unwrap_err()
                .message
                .contains("while w1")
        );
    }

    #[test]
    fn a_commit_of_a_dropped_collection_fences_nothing_in_the_next() {
        let low = whole().halve().unwrap().0;
        let parent = takes("w2", 0, 7, &[], &[(whole(), None)]);
        let child = takes("w3", 1, 8, &[], &[(low, None)]);
        let events = [
            commit_to(1, 6, 9),
            ends("w1"),
            dropped(6),
            parent,
            ends("w2"),
            child,
        ];
        assert!(after(events).unwrap_err().message.contains("not told"));
    }

    #[test]
    fn a_lower_token_a_fence_that_is_left_out_and_an_unaware_worker_each_fail() {
        let low = whole().halve().unwrap().0;
        let child = |token, succeeds: &[u32]| takes("w2", 1, token, succeeds, &[(low, None)]);
        assert!(after([ends("w1"), child(4, &[0])]).is_err());
        assert!(after([ends("w1"), child(6, &[])]).is_err());
        assert!(after([ends("w1"), child(6, &[0]), ends("w2"), child(7, &[])]).is_err());
        assert!(
            after([
                ends("w1"),
                child(6, &[0]),
                commit_to(1, 6, 9),
                ends("w2"),
                child(7, &[])
            ])
            .is_ok()
        );
        let unaware = Event::LacksRanges {
            process: process("w2"),
        };
        assert!(after([unaware, ends("w1"), child(6, &[0])]).is_err());
    }
}
