//! Which leases a new process's proof ends.

use super::fixture::*;
use crate::model::{Incarnation, Name, Setting};

fn successor(incarnation: u64, cluster_id: &str, epoch: u64, gone: u64) -> Hello {
    let predecessor = Predecessor {
        cluster_id: cluster_id.into(),
        epoch,
        incarnation: Incarnation(gone),
    };
    Hello {
        predecessors: vec![predecessor],
        ..hello(incarnation, 0, 0)
    }
}

/// Incarnation 10 owns the channel, and its stream has closed.
fn crashed() -> Fixture {
    let mut leader = Fixture::new(1);
    leader.grant();
    leader.handle(Input::Closed(StreamId(1)));
    leader
}

fn is_fenced(leader: &Fixture) -> bool {
    let placement = &leader.state.placement;
    let node = placement.node_record("w1").unwrap();
    (placement.fenced_incarnations(node.id)).contains(&Incarnation(10))
}

#[test]
fn a_proof_ends_the_lease_at_once_and_opens_no_join_window() {
    let mut leader = crashed();
    let settings = vec![Setting::JoinWindowMs(60_000)];
    leader.change(Change::Configure { settings });
    leader.attach(2, successor(11, "ours", 1, 10), Vec::new());
    let id = leader.take_loads(2)[0].id;
    leader.report(2, id, Status::Prepared);
    assert!(leader.take_loads(2)[0].token.is_some());
    let metrics = leader.core.metrics();
    assert_eq!((metrics.proofs_total, metrics.expiries_total), (1, 0));
}

#[test]
fn a_proof_about_another_process_cluster_epoch_node_or_service_ends_nothing() {
    let [mut other_node, mut other_service] = [(); 2].map(|()| successor(11, "ours", 1, 10));
    other_node.spec.name = Name::parse("node", "w2").unwrap();
    other_service.spec.service = Name::parse("service", "search").ok();
    for hello in [
        successor(11, "ours", 1, 9),
        successor(11, "theirs", 1, 10),
        successor(11, "ours", 2, 10),
        successor(10, "ours", 1, 10),
        other_node,
        other_service,
    ] {
        let mut leader = crashed();
        leader.open(2, hello.clone());
        let placement = &leader.state.placement;
        let node = placement.node_record("w1").unwrap();
        let holds_grant = node.is_up() && node.incarnation == Incarnation(10);
        assert!(holds_grant || is_fenced(&leader), "{hello:?}");
    }
}

#[test]
fn a_proof_waits_while_the_process_that_it_names_has_a_stream() {
    let mut leader = Fixture::new(1);
    leader.grant();
    leader.attach(2, successor(11, "ours", 1, 10), Vec::new());
    leader.pass(LEASE / 2);
    assert!(is_fenced(&leader));
    leader.handle(Input::Closed(StreamId(1)));
    assert!(!is_fenced(&leader));
}

#[test]
fn a_proof_that_comes_on_a_later_stream_or_to_a_later_leader_counts() {
    let mut leader = crashed();
    leader.attach(2, hello(11, 0, 0), Vec::new());
    leader.elect();
    assert!(is_fenced(&leader));
    let again = Hello {
        predecessors: successor(11, "ours", 1, 10).predecessors,
        ..hello(11, 1, 1)
    };
    leader.attach(3, again, Vec::new());
    assert!(!is_fenced(&leader) && leader.is_up());
}

#[test]
fn after_the_lease_only_a_proof_about_a_crash_cuts_the_join_window_short() {
    for (stops, gone, is_cut) in [(false, 10, true), (false, 9, false), (true, 10, false)] {
        let mut leader = Fixture::new(1);
        leader.grant();
        if stops {
            leader.receive(1, NodeMessage::Stopping);
            leader.receive(1, NodeMessage::Goodbye);
        }
        leader.handle(Input::Closed(StreamId(1)));
        let settings = vec![Setting::JoinWindowMs(60_000)];
        leader.change(Change::Configure { settings });
        leader.pass(2 * LEASE);
        assert!(!leader.is_up());
        leader.attach(2, successor(11, "ours", 1, gone), Vec::new());
        assert!(leader.take_loads(2).is_empty());
        leader.pass(Duration::from_millis(500));
        assert_eq!(leader.take_loads(2).len(), usize::from(is_cut));
    }
}
