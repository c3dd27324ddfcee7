//! Stops and dismissals.

use super::fixture::*;

#[test]
fn a_stop_during_an_election_reaches_the_next_leader_and_ends_with_a_goodbye() {
    let mut node = Node::holding(&[owner(1, 7), reader(2, 0)]);
    assert_eq!(node.input(Input::Closed), "connect, hello");
    assert_eq!(node.stop(30_000), "");
    let effects = node.welcome("c", 1);
    assert_eq!(effects, "holdings [1 serving; 2 serving], stopping");
    let effects = node.input(Input::Closed) + &node.at(100);
    assert_eq!(effects, "connect, hello stopping");
    node.welcome("c", 1);
    let effects = node.receive(LeaderMessage::Drained);
    assert_eq!(effects, "release(2), release(1)");
    assert_eq!(node.command(&[reader(3, 0)], &[]), "");
    node.done(2);
    let effects = node.done(1);
    assert_eq!(effects, "released 1 at 100, report [1 released], goodbye");
    assert_eq!(node.input(Input::Closed), "exit(stopped)");
    assert_eq!(node.core.deadline(), None);
}

#[test]
fn a_stop_ends_in_bounded_time_whatever_the_leader_and_user_code_do() {
    let mut node = Node::holding(&[]);
    node.command(&[reader(1, 0)], &[]);
    node.stop(1500);
    node.live_until(1000);
    assert_eq!(node.at(1500), "cancel");
    node.now_ms = 1000;
    node.live_until(6000);
    assert_eq!(node.at(6500), "goodbye");
    assert_eq!(node.at(7750), "disconnect, exit(stopped)");
    assert_eq!(node.done(1), "acquired 1 at 7750, release(1)");
}

#[test]
fn a_node_that_never_reached_a_cluster_stops_at_once() {
    let mut node = Node::new();
    node.at(0);
    let effects = node.stop(30_000);
    assert_eq!(effects, "disconnect, exit(stopped)");
}

#[test]
fn a_replaced_node_releases_everything_says_goodbye_and_stays_out() {
    let mut node = Node::holding(&[owner(1, 7)]);
    let effects = node.receive(LeaderMessage::Dismissed(Dismissal::Replaced));
    assert_eq!(effects, "release(1)");
    assert_eq!(node.done(1), "released 1 at 0, goodbye");
    assert_eq!(node.input(Input::Closed), "exit(replaced)");
}
