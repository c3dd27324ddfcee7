//! The history's events, and what each move is followed back to.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;
use crate::model::change::Selection;
use crate::model::history::{ActorSource, HistoryKind, Stage};
use crate::model::view::HistoryEvent;

impl Log {
    fn change_as(&mut self, actor: &str, change: Change) {
        self.actor = Some(Actor::new(ActorSource::Token, actor));
        self.change(change).unwrap();
        self.actor = None;
    }

    fn begin_move(&mut self, item: Item, node: &str, reason: Reason) {
        let node = self.id(node);
        assert!(self.step(Step::Place { item, node, reason }));
    }

    fn hand_over(&mut self, from: &str, to: &str) {
        self.report(to, Phase::Loading, Reported::Prepared);
        self.report(from, Phase::Releasing, Reported::Released);
        self.report(to, Phase::Granted, Reported::Serving);
    }

    /// The last move, as `from to: cause`.
    fn last_move(&self) -> String {
        let moved = self
            .events
            .iter()
            .rfind(|event| event.kind == HistoryKind::Moved);
        let HistoryEvent {
            from, to, cause, ..
        } = moved.unwrap().into();
        format!(
            "{} {}: {}",
            from.unwrap_or("-".into()),
            to.unwrap(),
            cause.message
        )
    }
}

/// `a` owns channel 0. Teardowns are left to the test, since only entries have events.
fn owned() -> Log {
    let mut log = Log::with_nodes(&["a", "b", "c"]);
    log.tears_down = false;
    log.own("a");
    log
}

#[test]
fn a_drain_and_a_pin_name_their_own_actors_whatever_happens_in_between() {
    let mut log = owned();
    log.change_as("alice", on_node("a", NodeAction::Drain));
    log.change_as("bob", on_node("a", NodeAction::Cordon));
    log.begin_move(OWNER, "b", Reason::Drain);
    log.change_as("bob", on_node("a", NodeAction::Undrain));
    log.hand_over("a", "b");
    assert_eq!(log.last_move(), "a b: `node drain a` by alice");

    let (collection, what, from, to) = (books(), Selection::Owner(0), name("b"), Some(name("c")));
    log.change_as(
        "carol",
        Change::Move {
            collection,
            what,
            from,
            to,
        },
    );
    log.change_as("bob", load_books(LoadEdit::default()));
    log.begin_move(OWNER, "c", Reason::Pinned);
    log.hand_over("b", "c");
    assert_eq!(
        log.last_move(),
        "b c: `move books --channel 0 --from b --to c` by carol"
    );
}

#[test]
fn a_failover_names_the_first_death_however_many_nodes_are_tried() {
    let mut log = owned();
    log.end_lease("a", 1);
    log.register("a", 2);
    log.observe(Fact::Teardown { limit: 100 });
    log.begin_move(OWNER, "b", Reason::Recovery);
    log.report("b", Phase::Loading, Reported::Failed("no room".into()));
    log.begin_move(OWNER, "c", Reason::Retry);
    log.hand_over("a", "c");
    assert_eq!(log.last_move(), "a c: node a died: its lease ran out");
}

#[test]
fn a_death_in_the_middle_of_a_move_for_balance_is_its_cause() {
    let mut log = owned();
    log.begin_move(OWNER, "b", Reason::Balance);
    log.hand_over("a", "b");
    assert_eq!(
        log.last_move(),
        "a b: the load was uneven, after node c joined: it is new"
    );
    log.begin_move(OWNER, "c", Reason::Balance);
    log.end_lease("b", 1);
    log.observe(Fact::Teardown { limit: 100 });
    log.hand_over("b", "c");
    assert_eq!(log.last_move(), "b c: node b died: its lease ran out");
}

#[test]
fn a_segment_is_followed_back_to_the_load_or_to_its_own_addition() {
    let mut log = owned();
    log.change_as("alice", edit_segments([name("s1")], 1, &[]));
    log.change_as("bob", load_books(LoadEdit::default()));
    assert!(log.set_replica(1, &["a"]));
    log.change_as("carol", edit_segments([name("s2")], 1, &[]));
    log.change_as("dave", edit_segments([name("s3")], 1, &[]));
    log.serve("s1", "a");
    assert_eq!(log.last_move(), "- a: `collection load books` by bob");
    log.serve("s2", "a");
    assert_eq!(log.last_move(), "- a: `segment add books s2` by carol");
}

#[test]
fn a_checkpoint_is_the_cause_of_its_restart_and_is_never_recorded() {
    let mut log = owned();
    let (collection, checkpoint) = (books(), "hunter2".into());
    log.change_as(
        "alice",
        Change::SetCheckpoint {
            collection,
            channel: 0,
            checkpoint,
            expected: None,
        },
    );
    log.report("a", Phase::Releasing, Reported::Released);
    log.own("a");
    assert_eq!(
        log.last_move(),
        "a a: `channel set-checkpoint books 0` by alice"
    );
    assert!(!format!("{:?}", log.events).contains("hunter2"));
}

#[test]
fn a_split_is_the_cause_of_its_parents_release_and_of_its_childrens_owners() {
    let mut log = Log::default();
    log.observe(Fact::Registered {
        spec: Box::new(NodeSpec {
            ranges: true,
            ..NodeSpec::new(name("a"))
        }),
        incarnation: Incarnation(1),
        stopping: false,
        opens_window: false,
    });
    let properties = crate::model::Properties {
        elastic: Some(true),
        ..Default::default()
    };
    log.change(Change::CreateCollection {
        name: books(),
        channels: 1,
        properties,
    })
    .unwrap();
    log.own("a");
    log.events.clear();
    log.change_as(
        "alice",
        Change::SplitChannel {
            collection: books(),
            channel: 0,
        },
    );
    [1, 2]
        .into_iter()
        .for_each(|channel| log.begin_move(Item::Owner { channel }, "a", Reason::Resize));
    log.hand_over("a", "a");
    let listed = log
        .events
        .iter()
        .filter(|event| event.kind != HistoryKind::Step);
    let (messages, causes): (Vec<_>, Vec<_>) = listed
        .map(HistoryEvent::from)
        .map(|event| (event.message, event.cause.message))
        .unzip();
    let expected = [
        "channel split books 0",
        "books/0: the owner on a is released",
        "books/0 was split into channels 1 and 2",
        "books/1: the owner was placed on a, with token 2",
        "books/2: the owner was placed on a, with token 3",
    ];
    assert_eq!(messages, expected);
    assert_eq!(causes, ["`channel split books 0` by alice"; 5]);
}

#[test]
fn a_pin_that_a_child_takes_over_keeps_its_cause() {
    let mut log = Log::default();
    for node in ["a", "b"] {
        log.observe(Fact::Registered {
            spec: Box::new(NodeSpec {
                ranges: true,
                ..NodeSpec::new(name(node))
            }),
            incarnation: Incarnation(1),
            stopping: false,
            opens_window: false,
        });
    }
    let properties = crate::model::Properties {
        elastic: Some(true),
        ..Default::default()
    };
    log.change(Change::CreateCollection {
        name: books(),
        channels: 1,
        properties,
    })
    .unwrap();
    log.own("a");
    log.change_as(
        "carol",
        Change::Move {
            collection: books(),
            what: Selection::Owner(0),
            from: name("a"),
            to: Some(name("b")),
        },
    );
    log.begin_move(OWNER, "b", Reason::Pinned);
    log.hand_over("a", "b");
    log.change_as(
        "alice",
        Change::SplitChannel {
            collection: books(),
            channel: 0,
        },
    );
    for channel in [1, 2] {
        log.begin_move(Item::Owner { channel }, "b", Reason::Resize);
    }
    log.hand_over("b", "b");
    log.begin_move(Item::Owner { channel: 1 }, "a", Reason::Pinned);
    log.hand_over("b", "a");
    assert_eq!(
        log.last_move(),
        "b a: `move books --channel 0 --from a --to b` by carol"
    );
}

#[test]
fn version_1_has_events_and_causes_and_stores_none() {
    let mut log = Log::at(ClusterVersion::V1).having(&["a", "b"]);
    log.own("a");
    log.end_lease("a", 1);
    log.begin_move(OWNER, "b", Reason::Recovery);
    log.hand_over("a", "b");
    assert_eq!(log.last_move(), "a b: node a died: its lease ran out");
    let tables = [
        crate::state::placement::CAUSES,
        crate::state::placement::MOVES,
    ];
    log.state.changes_since(&State::default(), &mut |record| {
        assert!(!tables.iter().any(|table| table.holds(&record.key)));
    });
}

#[test]
fn a_grant_that_waited_for_an_earlier_process_of_its_own_node_keeps_its_cause() {
    for version in [ClusterVersion::V1, ClusterVersion::LATEST] {
        let mut log = Log::at(version).having(&["a"]);
        log.tears_down = false;
        let tear_down = |log: &mut Log| {
            while log.state.placement.has_teardown() {
                log.observe(Fact::Teardown { limit: 100 });
            }
        };
        log.own("a");
        log.register("a", 2);
        tear_down(&mut log);
        log.end_lease("a", 2);
        log.register("a", 3);
        tear_down(&mut log);
        log.begin_move(OWNER, "a", Reason::Recovery);
        log.report("a", Phase::Loading, Reported::Prepared);
        log.end_lease("a", 1);
        tear_down(&mut log);
        let expected = "a a: node a was restarted: a new process took its place";
        assert_eq!(log.last_move(), expected);
    }
}

#[test]
fn a_dropped_collection_leaves_no_causes_behind() {
    let mut log = owned();
    log.change(load_books(LoadEdit::default())).unwrap();
    log.end_lease("a", 1);
    log.observe(Fact::Teardown { limit: 100 });
    assert!(format!("{:?}", log.state.placement.causes).contains("CollectionId"));
    log.change(Change::DropCollection { name: books() })
        .unwrap();
    (0..3).for_each(|_| log.observe(Fact::Teardown { limit: 100 }));
    assert!(!format!("{:?}", log.state.placement.causes).contains("CollectionId"));
}

/// So nothing can move without an event, and undoing events gives any earlier moment.
#[test]
fn the_events_of_any_history_add_up_to_its_assignments() {
    for seed in 0..12 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let version = if seed % 3 == 0 {
            ClusterVersion::V1
        } else {
            ClusterVersion::LATEST
        };
        let mut log = Log::at(version).having(&histories::NODES);
        log.tears_down = false;
        let mut replayed = BTreeMap::<u64, Stage>::new();
        for _ in 0..600 {
            histories::act(&mut log, rng);
            if version > ClusterVersion::V1 && rng.random_bool(0.5) {
                log.observe(Fact::Teardown {
                    limit: rng.random_range(0..4),
                });
            }
            for step in log.events.drain(..).filter_map(|event| event.assignment) {
                let before = match step.after {
                    Some(after) => replayed.insert(step.id, after),
                    None => replayed.remove(&step.id),
                };
                assert_eq!(before, step.before, "seed {seed}");
            }
            let slots = log
                .state
                .placement
                .collections
                .values()
                .flat_map(|c| c.slots.values());
            let held = slots
                .flat_map(|slot| &slot.assignments)
                .map(|a| (a.id.0, a.phase.stage()));
            assert_eq!(replayed, BTreeMap::from_iter(held), "seed {seed}");
        }
    }
}
