//! The lease, heartbeats and the deadline of a release.

use super::fixture::*;

#[test]
fn a_frozen_node_loses_its_owners_as_of_the_leases_end_and_acts_on_no_late_message() {
    let mut node = Node::holding(&[owner(1, 7), reader(2, 0), ungranted(3)]);
    node.now_ms = 12_000;
    let woken = node.command(&[owner(3, 8)], &[]);
    assert_eq!(
        woken,
        "discard(3), lost 1 at 5000, release(1), disconnect, connect, hello"
    );
    assert_eq!(node.renew(11_000), "");
    assert_eq!(node.welcome("c", 1), "lease 17000, holdings [2 serving]");
    assert_eq!(node.command(&[owner(1, 7)], &[]), "report [1 released]");

    // The channel comes back while user code is still releasing it.
    assert_eq!(node.command(&[owner(11, 9)], &[]), "");
    assert_eq!(node.done(1), "prepare(11)");
}

#[test]
fn the_lease_counts_from_the_heartbeat_and_not_from_its_response() {
    let mut node = Node::holding(&[]);
    node.at(1000);
    node.now_ms = 1900;
    assert_eq!(node.renew(1000), "lease 6000");
    assert_eq!(node.renew(50_000), "", "the node never sent that stamp");
}

#[test]
fn a_silent_member_is_left_in_time_to_try_three_others() {
    let mut node = Node::holding(&[owner(1, 7)]);
    let mut connects = Vec::new();
    let in_ms = |at: Duration| at.as_micros().div_ceil(1000) as u64;
    while let Some(next) = node.core.deadline().map(in_ms).filter(|at| *at < LEASE_MS) {
        if node.at(next).contains("connect, hello") {
            connects.push(next);
        }
    }
    assert_eq!((connects[0], connects.len()), (2250, 3));
    assert!(node.welcome("c", 1).ends_with("holdings [1 serving]"));
}

#[test]
fn an_owner_that_has_not_released_after_one_lease_is_lost_and_acknowledged() {
    let mut node = Node::holding(&[owner(1, 7)]);
    node.now_ms = 500;
    node.command(&[], &[1]);
    assert!(node.effects.contains(&Effect::EndOwnership {
        key: node.running[0].key,
        at: Duration::from_millis(5500)
    }));
    node.now_ms = 0;
    node.live_until(5000);
    assert_eq!(node.at(5500), "lost 1 at 5500, report [1 released]");
    assert_eq!(node.done(1), "");
}
