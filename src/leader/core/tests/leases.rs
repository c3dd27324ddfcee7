//! Renewing and ending leases.

use super::fixture::*;

#[test]
fn a_heartbeat_is_renewed_only_by_a_check_that_began_after_it_came() {
    let mut leader = Fixture::new(1);
    leader.holds = |effect| matches!(effect, Effect::CheckQuorum);
    leader.pass(LEASE / 5);
    leader.heartbeat(1, 1);
    leader.heartbeat(1, 2);
    assert_eq!(leader.renewals(1), [0; 0]);
    leader.handle(Input::QuorumChecked(true));
    assert_eq!(leader.renewals(1), [1]);
    leader.pass(LEASE / 50);
    leader.handle(Input::QuorumChecked(false));
    leader.pass(LEASE / 50);
    assert_eq!(leader.renewals(1), [0; 0]);
    leader.handle(Input::QuorumChecked(true));
    assert_eq!(leader.renewals(1), [2]);
}

#[test]
fn heartbeats_are_renewed_while_the_planner_is_busy_or_has_panicked() {
    let mut leader = Fixture::new(1);
    leader.holds = |effect| matches!(effect, Effect::Plan(_));
    leader.create("films", 1);
    leader.pass(LEASE / 5);
    leader.heartbeat(1, 1);
    assert_eq!(leader.renewals(1), [1]);
    leader.held.clear();
    leader.execute_held();
    leader.handle(Input::Planned(None));
    leader.pass(LEASE / 4);
    assert_eq!(leader.take_loads(1), []);
    assert_eq!(leader.take_loads(1).len(), 1);
}

#[test]
fn a_node_whose_death_is_proposed_gets_no_lease_until_that_is_recorded() {
    let mut leader = Fixture::new(1);
    leader.grant();
    leader.holds = |effect| matches!(effect, Effect::Record(_));
    leader.pass(LEASE);
    assert!(leader.held.is_empty());
    leader.pass(LEASE / 10);
    assert_eq!(leader.take_sent(1), [UNAVAILABLE]);
    leader.open(2, hello(10, 1, 200));
    assert_eq!(leader.take_sent(2), []);
    leader.execute_held();
    assert!(leader.is_welcomed(2));
    assert!(leader.is_up() && leader.state.placement.holdings.is_empty());
}

#[test]
fn no_death_is_proposed_without_a_quorum_or_right_after_one_returns() {
    let mut leader = Fixture::new(1);
    leader.holds = |effect| matches!(effect, Effect::CheckQuorum);
    leader.pass(4 * LEASE);
    leader.execute_held();
    leader.pass(LEASE);
    assert!(leader.is_up());
    leader.pass(LEASE / 10);
    assert!(!leader.is_up());
}

#[test]
fn a_goodbye_is_answered_only_once_it_is_recorded() {
    let mut leader = Fixture::new(1);
    leader.grant();
    leader.holds = |effect| matches!(effect, Effect::Record(_));
    leader.receive(1, NodeMessage::Goodbye);
    assert_eq!(leader.take_sent(1), []);
    leader.execute_held();
    assert_eq!(leader.take_sent(1), [Sent::End(None)]);
    assert!(!leader.is_up());
}

#[test]
fn heartbeats_are_renewed_while_apply_is_behind_and_hellos_wait_for_it() {
    let mut leader = Fixture::new(1);
    leader.take_loads(1);
    leader.holds = |effect| matches!(effect, Effect::CheckQuorum);
    for (stream, index) in [(2, 7), (3, 8)] {
        leader.open(stream, hello(10, 1, 100 * stream));
        leader.handle(Input::QuorumConfirmed(index));
    }
    for stamp in 0..10 {
        leader.pass(LEASE / 5);
        leader.heartbeat(1, stamp);
        leader.handle(Input::QuorumConfirmed(8));
        assert_eq!(leader.renewals(1), [stamp]);
    }
    assert_eq!(leader.sent, []);
    leader.handle(Input::CaughtUp(7, false));
    assert_eq!(leader.take_sent(2), [UNAVAILABLE]);
    assert_eq!(leader.take_sent(3), []);
    leader.handle(Input::CaughtUp(8, true));
    assert!(leader.is_welcomed(3));
}
