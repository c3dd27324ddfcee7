//! Splits and merges.

use std::collections::BTreeMap;

use bytes::Bytes;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{Rng, SeedableRng};

use super::histories::NODES;
use super::*;
use crate::model::change::{Commit, Selection};
use crate::model::kv::{self, Put, Txn};
use crate::model::protocol::Load;
use crate::model::{ErrorKind, HashRange, Properties, Token};
use crate::state::placement::{Cut, Pin};
use crate::state::{Loader, RecordChange};

fn owner(channel: u32) -> Item {
    Item::Owner { channel }
}

fn set_elastic(elastic: bool) -> Change {
    let properties = Properties {
        elastic: Some(elastic),
        ..Properties::default()
    };
    Change::AlterCollection {
        name: books(),
        edit: LoadEdit::default(),
        properties,
    }
}

fn split(channel: u32) -> Change {
    Change::SplitChannel {
        collection: books(),
        channel,
    }
}

fn merge(first: u32, second: u32) -> Change {
    Change::MergeChannels {
        collection: books(),
        first,
        second,
    }
}

fn cancel(channel: u32) -> Change {
    Change::CancelResize {
        collection: books(),
        channel,
    }
}

fn reshard(channels: u32) -> Change {
    Change::Reshard {
        collection: books(),
        channels,
    }
}

impl Log {
    /// With the elastic collection `books`, whose channel 0 is owned by `a` under token 1.
    fn elastic() -> Self {
        let mut log = Self::with_nodes(&[]);
        NODES.iter().for_each(|node| log.register_ranged(node, 1));
        log.own("a");
        log.change(set_elastic(true)).unwrap();
        log
    }

    fn register_ranged(&mut self, node: &str, incarnation: u64) {
        self.observe(Fact::Registered {
            spec: Box::new(NodeSpec {
                ranges: true,
                ..NodeSpec::new(name(node))
            }),
            incarnation: Incarnation(incarnation),
            stopping: false,
            opens_window: false,
        });
    }

    fn prepare(&mut self, channel: u32, node: &str) {
        assert!(self.place(owner(channel), node));
        self.report(node, Phase::Loading, Reported::Prepared);
    }

    fn finish_hand_overs(&mut self) {
        for (phase, reported) in [
            (Phase::Releasing, Reported::Released),
            (Phase::Granted, Reported::Serving),
        ] {
            NODES
                .iter()
                .for_each(|node| self.report(node, phase, reported.clone()));
        }
    }

    /// Splits channel 0 into 2 on `a`, with token 2, and 3 on `b`, with token 3.
    fn split_first(&mut self) {
        self.change(split(0)).unwrap();
        self.prepare(2, "a");
        self.prepare(3, "b");
        self.finish_hand_overs();
    }

    fn commit_text(&mut self, channel: u32, token: u64, text: &str) -> Result<(), ErrorKind> {
        let commit = Commit {
            collection: books(),
            channel,
            token: Token(token),
            checkpoint: Bytes::copy_from_slice(text.as_bytes()),
            add: Vec::new(),
            drop: Vec::new(),
            expected: None,
            uses: None,
        };
        let outcome = self.apply(None, Command::Commit(Box::new(commit)));
        outcome.map(drop).map_err(|error| error.kind())
    }

    /// The command for the channel's newest owner.
    fn owner_load(&self, channel: u32) -> Load {
        let (placement, owner) = (
            &self.state.placement,
            self.books().slots[&owner(channel)].target().unwrap(),
        );
        placement
            .load_command(owner.id, &placement.holdings[&owner.node].held[&owner.id])
            .unwrap()
    }

    fn routed(&self) -> Vec<u32> {
        self.books().routed_channels().collect()
    }

    #[track_caller]
    fn assert_refuses(&mut self, change: Change, words: &str) {
        let before = self.state.placement.clone();
        let error = self.change(change).unwrap_err();
        assert!(error.message().contains(words), "{error}");
        assert!(before == self.state.placement);
    }
}

#[test]
fn children_are_granted_in_the_entry_that_ends_their_parents_grant() {
    let mut log = Log::elastic();
    assert_eq!(log.show(OWNER), ["a Serving 1"]);
    log.change(split(0)).unwrap();
    log.commit_text(0, 1, "early").unwrap();
    log.prepare(2, "a");
    assert!(log.place(owner(3), "b"));
    let prepare = log.owner_load(3);
    assert_eq!(
        (prepare.token, &prepare.checkpoint[..]),
        (None, &b"early"[..])
    );
    assert_eq!(prepare.peer.unwrap().node, "a");
    assert_eq!(log.show(OWNER), ["a Serving 1"]);

    log.report("b", Phase::Loading, Reported::Prepared);
    assert_eq!(
        [log.show(OWNER), log.show(owner(3))],
        [["a Releasing 1"], ["b Prepared"]]
    );
    assert!(!log.place(OWNER, "c"));
    log.commit_text(0, 1, "last").unwrap();
    assert_eq!(log.routed(), [0, 1]);

    log.report("a", Phase::Releasing, Reported::Released);
    assert_eq!(log.routed(), [1, 2, 3]);
    assert_eq!(
        [log.show(owner(2)), log.show(owner(3))],
        [["a Granted 2"], ["b Granted 3"]]
    );
    let grant = log.owner_load(3);
    assert_eq!((&grant.checkpoint[..], grant.version), (&b"last"[..], 2));
    assert_eq!(grant.range, Some(HashRange::whole(0, 2).halve().unwrap().1));
    assert_eq!(grant.lineage.unwrap().succeeds, [0]);

    assert_eq!(log.commit_text(0, 1, "late"), Err(ErrorKind::StaleToken));
    let fenced = Txn::new()
        .then(Put::new("k", "v"))
        .as_owner("books", 0, Token(1));
    let outcome = log.apply(None, Command::Kv(kv::Command::Txn(fenced)));
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::StaleToken);
    assert!(!log.books().ranges.contains_key(&0) && !log.books().channel_versions.contains_key(&0));
}

#[test]
fn children_wait_for_the_lease_of_a_parent_whose_process_was_replaced() {
    let mut log = Log::elastic();
    log.change(split(0)).unwrap();
    log.register_ranged("a", 2);
    log.prepare(2, "b");
    log.prepare(3, "c");
    assert_eq!(
        [log.show(OWNER), log.show(owner(2))],
        [["a Fenced 1"], ["b Prepared"]]
    );
    log.end_lease("c", 1);
    log.end_lease("a", 1);
    assert_eq!(
        (log.routed(), log.show(owner(2))),
        (vec![1, 2, 3], vec!["b Granted 2".to_owned()])
    );
    log.prepare(3, "a");
    assert_eq!(log.show(owner(3)), ["a Granted 3"]);
}

#[test]
fn a_merged_channel_has_both_checkpoints_until_its_first_commit() {
    let mut log = Log::elastic();
    log.split_first();
    log.commit_text(2, 2, "low").unwrap();
    log.change(merge(3, 2)).unwrap();
    log.prepare(4, "a");
    log.report("a", Phase::Releasing, Reported::Released);
    assert_eq!(log.show(owner(4)), ["a Prepared"]);
    log.commit_text(3, 3, "high").unwrap();
    log.finish_hand_overs();

    let grant = log.owner_load(4);
    let lineage = grant.lineage.unwrap();
    let parts = Vec::from_iter(
        lineage
            .inherited
            .iter()
            .map(|part| (part.channel, &part.checkpoint[..])),
    );
    assert_eq!(parts, [(2, &b"low"[..]), (3, &b"high"[..])]);
    assert_eq!(
        (grant.token, grant.range),
        (Some(Token(4)), Some(HashRange::whole(0, 2)))
    );
    log.commit_text(4, 4, "both").unwrap();
    assert_eq!(log.books().latest_version(4).lineage, None);
}

#[test]
fn a_merge_leaves_a_healthy_parent_serving_until_a_lost_ones_lease_has_ended() {
    let mut log = Log::elastic();
    log.split_first();
    log.register_ranged("b", 2);
    log.change(merge(2, 3)).unwrap();
    log.prepare(4, "a");
    assert_eq!(log.show(owner(2)), ["a Serving 2"]);
    log.end_lease("b", 1);
    assert_eq!(log.show(owner(2)), ["a Releasing 2"]);
}

#[test]
fn a_restore_skips_numbers_that_a_collection_may_have_used_since_its_backup() {
    let mut log = Log::with_nodes(&[]);
    log.state.jump(1000);
    log.change(set_elastic(true)).unwrap();
    log.change(split(0)).unwrap();
    assert_eq!(log.books().planned_channels().last(), Some(100_003));
}

#[test]
fn a_set_checkpoint_still_names_the_channels_to_fence() {
    let mut log = Log::elastic();
    log.split_first();
    let (collection, checkpoint) = (books(), Bytes::from("seed"));
    log.change(Change::SetCheckpoint {
        collection,
        channel: 3,
        checkpoint,
        expected: None,
    })
    .unwrap();
    let lineage = log.books().latest_version(3).lineage.unwrap();
    assert_eq!(
        (lineage.checkpoint(), lineage.succeeds),
        ("seed".into(), vec![0])
    );
}

#[test]
fn the_child_on_a_pinned_parents_node_keeps_the_pin() {
    let mut log = Log::elastic();
    let (what, from, to) = (Selection::Owner(0), name("a"), Some(name("b")));
    log.change(Change::Move {
        collection: books(),
        what,
        from,
        to,
    })
    .unwrap();
    log.prepare(0, "b");
    log.finish_hand_overs();
    log.split_first();
    let pins = [2, 3].map(|channel| log.books().slots[&owner(channel)].pin);
    assert_eq!(pins, [None, Some(Pin::To(log.id("b")))]);
}

#[test]
fn a_cancelled_split_leaves_its_parent_serving_and_its_numbers_used() {
    let mut log = Log::elastic();
    log.change(split(0)).unwrap();
    log.prepare(2, "b");
    log.change(cancel(3)).unwrap();
    assert_eq!(
        [log.show(OWNER), log.show(owner(2))],
        [["a Serving 1"], ["b Releasing"]]
    );
    log.change(split(0)).unwrap();
    log.prepare(4, "a");
    log.prepare(5, "c");
    log.assert_refuses(cancel(0), "too late");
}

#[test]
fn what_cannot_be_done_is_refused_with_its_cause() {
    let mut log = Log::with_nodes(&["old"]);
    log.assert_refuses(split(0), "is not elastic");
    log.assert_refuses(reshard(3), "is not elastic");
    log.assert_refuses(
        set_elastic(true),
        "worker old of its service default has not opted in",
    );
    log.register_ranged("old", 2);
    log.edit(&["s"], &[]).unwrap();
    log.assert_refuses(set_elastic(true), "has segments");

    let mut log = Log::elastic();
    log.assert_refuses(edit_segments([name("s")], 1, &[]), "can have no segments");
    log.assert_refuses(merge(0, 1), "not neighbours");
    log.assert_refuses(merge(0, 0), "not neighbours");
    log.assert_refuses(split(7), "has no channel 7");
    log.assert_refuses(cancel(0), "neither splitting nor merging");
    log.assert_refuses(reshard(1), "can't have fewer");
    log.assert_refuses(reshard(20_000), "too many channels");
    log.split_first();
    log.assert_refuses(split(0), "is retired");
    log.assert_refuses(set_elastic(false), "must stay elastic");
    log.assert_refuses(merge(2, 1), "channel 2 can merge with 3");

    let (cut, reason) = (
        Some(Cut {
            at: 2,
            percent_below: 50,
        }),
        Reason::HotChannel,
    );
    assert!(log.step(Step::Split {
        channel: 2,
        cut,
        reason
    }));
    log.assert_refuses(split(2), "channel 2 is splitting into 4 and 5");
    log.assert_refuses(merge(3, 2), "channel 2 is splitting into 4 and 5");
    log.register("old", 1);
    assert!(!log.place(owner(4), "old"));
    log.prepare(4, "a");
    log.prepare(5, "b");
    log.finish_hand_overs();
    log.assert_refuses(split(4), "can't be cut");
    log.change(reshard(9)).unwrap();
    log.assert_refuses(split(5), "is being resharded");

    let refused = Log::at(ClusterVersion::V1).having(&[]).change(split(0));
    assert!(refused.unwrap_err().message().contains("cluster upgrade"));
}

#[test]
fn a_restore_reuses_no_channel_number_and_a_drop_leaves_no_record() {
    let mut log = Log::elastic();
    log.change(split(0)).unwrap();
    log.prepare(2, "a");
    log.prepare(3, "b");
    log.state.jump(1000);
    assert_eq!(log.routed(), [1, 2, 3]);
    assert!(log.state.placement.holdings.is_empty());
    log.change(split(1)).unwrap();
    assert_eq!(log.books().planned_channels().last(), Some(100_005));
    log.change(Change::DropCollection { name: books() })
        .unwrap();
    assert!(log.state.placement.collections.is_empty());
}

/// The planner's steps, the nodes' reports and the users' changes are all arbitrary.
fn act(log: &mut Log, rng: &mut StdRng, committed: &mut Vec<(HashRange, Bytes)>) {
    let node = NODES.choose(rng).unwrap();
    let channel = log.books().ranges.keys().copied().choose(rng).unwrap();
    let pair = log
        .books()
        .neighbours()
        .choose(rng)
        .map_or([0, 0], |&(pair, _)| pair);
    match rng.random_range(0..40) {
        0 | 1 if log.books().ranges.len() < 7 => drop(log.change(split(channel))),
        0..4 => drop(log.change(merge(pair[0], pair[1]))),
        4 if rng.random_bool(0.3) => drop(log.change(cancel(channel))),
        4 | 5 => log.register_ranged(node, rng.random_range(1..3)),
        6 => log.end_lease(node, rng.random_range(1..3)),
        7 => log.observe(Fact::Teardown { limit: 1 }),
        8..20 => drop(log.place(owner(channel), node)),
        20..25 => {
            let token = log
                .books()
                .slots
                .get(&owner(channel))
                .and_then(|slot| slot.grant());
            let (token, text) = (
                token.map_or(0, |grant| grant.token.0),
                log.index.to_string(),
            );
            if log.commit_text(channel, token, &text).is_ok() {
                committed.push((log.books().range_of(channel).unwrap(), text.into()));
            }
        }
        25 => log.report(node, Phase::Loading, Reported::Failed("no".into())),
        26..32 => log.report(node, Phase::Loading, Reported::Prepared),
        32..35 => log.report(node, Phase::Granted, Reported::Serving),
        _ => log.report(node, Phase::Releasing, Reported::Released),
    }
}

/// The routed ranges hold every hash once, only they have grants, and each key has its last commit.
fn check(books: &Collection, committed: &[(HashRange, Bytes)]) {
    let mut ranges = Vec::from_iter(
        books
            .routed_channels()
            .filter_map(|channel| books.range_of(channel)),
    );
    ranges.sort();
    assert!(
        ranges
            .windows(2)
            .all(|pair| pair[0].intersect(pair[1]).is_none())
    );
    assert_eq!(
        ranges.iter().map(|range| range.hashes()).sum::<u128>(),
        1 << 64
    );
    for (item, slot) in &books.slots {
        assert!(
            slot.grant().is_none() || books.is_routed(item.channel()),
            "{item:?}"
        );
    }
    for channel in books.routed_channels() {
        let latest = books.latest_version(channel);
        let parts = match latest.lineage {
            Some(lineage) => Vec::from_iter(
                lineage
                    .inherited
                    .into_iter()
                    .map(|part| (part.range, part.checkpoint)),
            ),
            None => vec![(books.range_of(channel).unwrap(), latest.checkpoint)],
        };
        for (range, checkpoint) in parts {
            let last = committed
                .iter()
                .rfind(|(other, _)| other.intersect(range).is_some());
            assert_eq!(
                checkpoint,
                last.map(|(_, last)| last.clone()).unwrap_or_default()
            );
        }
    }
}

#[test]
fn no_history_gives_a_key_two_owners_or_loses_its_checkpoint() {
    let mut retired = 0;
    for seed in 0..20 {
        let (rng, mut log) = (&mut StdRng::seed_from_u64(seed), Log::elastic());
        log.tears_down = seed % 2 == 0;
        let mut committed = Vec::new();
        for _ in 0..600 {
            let before = log.routed();
            act(&mut log, rng, &mut committed);
            check(log.books(), &committed);
            retired += before
                .iter()
                .filter(|&&channel| !log.books().is_routed(channel))
                .count();
        }
        let mut records = BTreeMap::new();
        log.state.changes_since(
            &State::default(),
            &mut |RecordChange { key, new, .. }| {
                records.extend(new.map(|new| (key, new)));
            },
        );
        let mut loader = Loader::default();
        records
            .iter()
            .for_each(|(key, value)| loader.push(key, value).unwrap());
        assert_eq!(loader.finish().unwrap(), log.state, "seed {seed}");
    }
    assert!(
        retired > 50,
        "the histories retired only {retired} channels"
    );
}
