//! A standby's calls, events and reports of lag.

use super::fixture::*;
use crate::model::AssignmentId;

fn standby(version: u64) -> Load {
    Load {
        standby: true,
        version,
        ..ungranted(1)
    }
}

fn peer(node: &str) -> Peer {
    let (node, address) = (node.to_owned(), format!("{node}:1"));
    Peer { node, address }
}

#[test]
fn a_standby_catches_up_with_the_last_checkpoint_and_is_granted_without_another_prepare() {
    let mut node = Node::holding(&[]);
    assert_eq!(node.command(&[standby(0)], &[]), "prepare(1)");
    node.command(&[standby(1)], &[]);
    node.command(&[standby(2)], &[]);
    assert_eq!(
        node.done(1),
        "prepared 1 at 0, catchup(1), report [1 prepared]"
    );
    assert_eq!(node.running[0].load.version, 2);
    assert_eq!(node.command(&[owner(1, 7)], &[]), "cancel");
    assert_eq!(node.finish(1, Err("cancelled".into())), "load(1)");
    assert_eq!(node.done(1), "acquired 1 at 0, report [1 serving]");
}

#[test]
fn lag_is_reported_as_it_doubles_and_stays_level_between_checkpoints() {
    let mut node = Node::holding(&[standby(0)]);
    node.command(&[standby(1)], &[]);
    assert_eq!(node.at(249), "");
    assert!(node.at(250).contains("lag_ms: 250"));
    assert!(node.at(500).contains("lag_ms: 500"));
    assert_eq!(node.at(600) + &node.done(1), "");
    assert!(node.command(&[standby(2)], &[]).contains("lag_ms: 500"));
    assert_eq!(node.done(1), "report [1 prepared]");
}

#[test]
fn a_standby_that_cannot_catch_up_is_kept_until_the_leader_releases_it() {
    let mut node = Node::holding(&[standby(0)]);
    node.command(&[standby(1)], &[]);
    assert!(node.finish(1, Err("no log".into())).contains("no log"));
    assert!(!node.command(&[standby(2)], &[]).contains("catchup"));
    assert_eq!(node.command(&[], &[1]), "discard(1)");
    assert_eq!(node.done(1), "discarded 1 at 0, report [1 released]");
}

#[test]
fn a_standby_learns_of_a_new_owner_and_a_release_of_the_next() {
    let mut node = Node::holding(&[standby(0), owner(2, 7)]);
    node.command(
        &[Load {
            peer: Some(peer("w2")),
            ..standby(0)
        }],
        &[],
    );
    node.receive(LeaderMessage::Commands(Commands {
        term: 2,
        sequence: 100,
        loads: Vec::new(),
        releases: vec![AssignmentId(2)],
        successors: vec![(AssignmentId(2), peer("w3"))],
    }));
    let calls = node
        .running
        .iter()
        .map(|call| (call.step, call.load.peer.clone()));
    let expected = [
        (Step::CatchUp, Some(peer("w2"))),
        (Step::Release, Some(peer("w3"))),
    ];
    assert_eq!(Vec::from_iter(calls), expected);
}

#[test]
fn a_standby_that_was_stuck_and_has_caught_up_is_no_longer_far_behind() {
    let mut node = Node::holding(&[standby(0)]);
    node.command(&[standby(1)], &[]);
    let mut reported = String::new();
    for now_ms in (1000..=17_000).step_by(1000) {
        reported += &node.at(now_ms);
        node.renew(now_ms);
    }
    assert!(reported.contains("lag_ms: 16000"), "{reported}");
    assert!(node.done(1).contains("lag_ms: 2000"));
}
