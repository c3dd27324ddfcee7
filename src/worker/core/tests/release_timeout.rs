//! How long a revoked owner may take.

use super::fixture::*;

fn owning(release_timeout_ms: u64) -> Node {
    let mut node = Node::holding(&[owner(1, 7)]);
    let timeout = Some(Duration::from_millis(release_timeout_ms));
    node.core = node.core.with_release_timeout(timeout);
    node
}

#[test]
fn an_owner_has_the_whole_timeout_while_its_lease_is_renewed_and_is_then_fenced() {
    let mut node = owning(20_500);
    assert_eq!(node.command(&[], &[1]), "release(1)");
    node.live_until(20_000);
    assert_eq!(node.at(20_500), "lost 1 at 20500, report [1 released]");
}

#[test]
fn a_release_never_outlasts_the_lease() {
    let mut node = owning(60_000);
    node.command(&[], &[1]);
    node.live_until(7000);
    assert!(node.at(12_000).starts_with("lost 1 at 12000"));
}

#[test]
fn a_short_timeout_never_ends_an_ownership_before_the_time_that_it_was_told() {
    let mut node = owning(100);
    node.command(&[], &[1]);
    node.live_until(4000);
    assert!(node.at(5000).contains("lost 1 at 5000"));
}

#[test]
fn the_end_of_a_drain_neither_cuts_a_release_short_nor_extends_it() {
    let mut node = owning(20_500);
    node.stop(2000);
    node.command(&[], &[1]);
    node.live_until(20_000);
    let effects = node.at(20_500);
    assert!(effects.contains("lost 1 at 20500") && !effects.contains("goodbye"));
    assert_eq!(node.done(1), "goodbye");
}

#[test]
fn an_owner_that_the_end_of_a_drain_revokes_has_the_whole_timeout() {
    let mut node = owning(20_500);
    assert_eq!(node.stop(0), "stopping, release(1)");
    node.live_until(20_000);
    let effects = node.done(1);
    assert_eq!(effects, "released 1 at 20000, report [1 released], goodbye");
}

#[test]
fn an_overdue_release_loses_its_ownership_at_once_and_only_once() {
    let mut node = owning(100);
    assert_eq!(node.input(Input::Overdue(InstanceKey(1))), "");
    node.command(&[], &[1]);
    node.at(100);
    let effects = node.input(Input::Overdue(InstanceKey(1)));
    assert_eq!(effects, "lost 1 at 100, report [1 released]");
    node.live_until(4000);
    let later = node.at(5000) + &node.done(1);
    assert!(
        !later.contains("lost") && !later.contains("released"),
        "{later}"
    );
}
