//! Checkpoints that an operator sets, and commits that expect a version.

use super::*;
use crate::model::change::Commit;
use crate::model::{Amounts, ClusterVersion, ErrorKind, Token};
use crate::state::NeedsVersion;

fn commit(log: &mut Log, token: u64, expected: Option<u64>) -> Result<Reply, ErrorKind> {
    let commit = Commit {
        collection: books(),
        channel: 0,
        token: Token(token),
        checkpoint: "the owner's".into(),
        add: Vec::new(),
        drop: Vec::new(),
        expected,
        uses: None,
    };
    let outcome = log.apply(None, Command::Commit(Box::new(commit)));
    outcome.map_err(|error| error.kind())
}

fn set(expected: Option<u64>) -> Change {
    Change::SetCheckpoint {
        collection: books(),
        channel: 0,
        checkpoint: "the operator's".into(),
        expected,
    }
}

/// The checkpoint in the load command for the node's only assignment.
fn sent_to(log: &Log, node: &str) -> bytes::Bytes {
    let placement = &log.state.placement;
    let (id, held) = placement.held_by(log.id(node)).next().unwrap();
    placement.load_command(id, held).unwrap().checkpoint
}

#[test]
fn a_write_that_expects_another_version_changes_nothing() {
    let mut log = Log::with_nodes(&["a"]);
    log.own("a");
    assert_eq!(
        commit(&mut log, 1, Some(0)),
        Ok(Reply::Committed { version: 1 })
    );
    let before = log.state.clone();
    assert_eq!(commit(&mut log, 1, Some(0)), Err(ErrorKind::Conflict));
    assert_eq!(commit(&mut log, 1, Some(2)), Err(ErrorKind::Conflict));
    let error = log.change(set(Some(0))).unwrap_err();
    assert!(error.message().contains("version 1, not 0"), "{error}");
    assert_eq!(log.state, before);
}

#[test]
fn version_1_refuses_both_and_does_not_ignore_the_expected_version() {
    let mut log = Log::at(ClusterVersion::V1).having(&["a"]);
    log.own("a");
    assert_eq!(commit(&mut log, 1, Some(0)), Err(ErrorKind::Conflict));
    let error = log.change(set(None)).unwrap_err();
    assert!(error.message().contains("cluster upgrade"), "{error}");
    assert_eq!(log.books().latest_version(0).version, 0);
}

#[test]
fn a_live_owner_cannot_overwrite_a_set_checkpoint_and_the_next_starts_from_it() {
    let mut log = Log::with_nodes(&["a", "b"]);
    log.own("a");
    log.change(set(None)).unwrap();
    assert_eq!(commit(&mut log, 1, None), Err(ErrorKind::StaleToken));
    log.place(OWNER, "b");
    log.report("b", Phase::Loading, Reported::Prepared);
    assert_eq!(log.show(OWNER), ["a Releasing 1", "b Prepared"]);
    log.report("a", Phase::Releasing, Reported::Released);
    assert_eq!(sent_to(&log, "b"), "the operator's");
    assert!(commit(&mut log, 2, Some(1)).is_ok());
}

#[test]
fn a_successor_that_was_prepared_from_the_old_checkpoint_is_not_granted() {
    let mut log = Log::with_nodes(&["a", "b"]);
    log.own("a");
    log.place(OWNER, "b");
    log.report("b", Phase::Loading, Reported::Prepared);
    log.change(set(None)).unwrap();
    log.report("a", Phase::Releasing, Reported::Released);
    assert_eq!(log.show(OWNER), ["b Releasing"]);
}

#[test]
fn a_standby_that_was_warm_at_the_old_checkpoint_does_not_take_over() {
    let mut log = Log::with_standby(&["a", "b"]);
    log.report("b", Phase::Warming, Reported::Prepared);
    assert_eq!(log.show(OWNER), ["a Serving 1", "b Standby"]);
    log.change(set(None)).unwrap();
    // This report was on its way.
    log.report("b", Phase::Releasing, Reported::Prepared);
    log.report("a", Phase::Releasing, Reported::Released);
    assert_eq!(log.show(OWNER), ["b Releasing"]);
}

#[test]
fn a_replaced_process_cannot_overwrite_a_set_checkpoint() {
    let mut log = Log::with_nodes(&["a"]);
    log.own("a");
    log.register("a", 2);
    log.change(set(None)).unwrap();
    assert_eq!(log.show(OWNER), ["a Fenced 1"]);
    assert_eq!(commit(&mut log, 1, None), Err(ErrorKind::StaleToken));
}

#[test]
fn readers_reload_from_a_set_checkpoint_and_an_old_one_is_not_adopted() {
    for dies in [false, true] {
        let mut log = Log::with_nodes(&["a", "b"]);
        log.change(load_books(LoadEdit::default())).unwrap();
        assert!(log.set_replica(1, &["a", "b"]) && log.place(READER, "a"));
        log.report("a", Phase::Loading, Reported::Serving);
        assert!(log.advance_route());
        if dies {
            log.register("a", 2);
        }
        log.change(set(None)).unwrap();
        assert_eq!(log.books().complete_route(REPLICA, 0), None);
        assert!(!log.adopt(READER, "a"));
        assert!(log.place(READER, "b"));
        assert_eq!(sent_to(&log, "b"), "the operator's");
    }
}

#[test]
fn a_commit_declares_the_uses_of_its_segments_from_version_2_on() {
    let uses = Amounts::parse([("memory", 2.0)]).unwrap();
    let command = Command::Commit(Box::new(Commit {
        collection: books(),
        channel: 0,
        token: Token(1),
        checkpoint: "k".into(),
        add: vec![(name("plain"), 1), (name("weighed"), 1)],
        drop: Vec::new(),
        expected: None,
        uses: Some([(name("weighed"), uses.clone())].into()),
    }));
    assert_eq!(command.needs(), ClusterVersion::V2);
    let mut log = Log::with_nodes(&["a"]);
    log.own("a");
    log.apply(None, command).unwrap();
    let collection = log.state.placement.collection_named(&books()).unwrap();
    let declared = |id| {
        let place = collection.segment_named(&name(id)).unwrap();
        collection.segments[&place].uses.clone()
    };
    assert_eq!(
        [declared("plain"), declared("weighed")],
        [Amounts::NONE, uses]
    );
}
