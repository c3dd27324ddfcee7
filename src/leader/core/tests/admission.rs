//! Responses to hellos, and to messages that break the protocol.

use super::fixture::*;

#[test]
fn a_newer_stream_replaces_the_older_and_a_late_hello_replaces_nothing() {
    let mut leader = Fixture::new(1);
    let id = leader.take_loads(1)[0].id;
    leader.attach(2, hello(10, 1, 300), vec![report(id, Status::Loading)]);
    assert_eq!(leader.take_sent(1), [UNAVAILABLE]);
    leader.take_sent(2);
    leader.report(1, id, Status::Prepared);
    leader.open(3, hello(10, 1, 200));
    assert_eq!(leader.take_sent(3), [UNAVAILABLE]);
    assert_eq!(leader.take_sent(2), []);
}

#[test]
fn each_kind_of_hello_gets_its_response() {
    let replaced = || Sent::Message(LeaderMessage::Dismissed(Dismissal::Replaced));
    let (mut foreign, mut no_capacity) = (hello(10, 1, 0), hello(11, 0, 0));
    foreign.cluster_id = "theirs".into();
    no_capacity.spec.capacity = 0;
    for (hello, response) in [
        (foreign, WRONG_CLUSTER),
        (hello(10, 2, 0), WRONG_CLUSTER),
        (no_capacity, INVALID),
        (hello(9, 0, 0), UNAVAILABLE),
        (hello(9, 1, 0), replaced()),
        (hello(11, 1, 0), replaced()),
    ] {
        let mut leader = Fixture::new(1);
        let before = leader.state.clone();
        leader.open(2, hello);
        assert_eq!(leader.take_sent(2), [response]);
        assert_eq!(leader.state, before);
    }
}

#[test]
fn a_leader_without_a_quorum_dismisses_nobody() {
    let mut leader = Fixture::new(1);
    leader.holds = |effect| matches!(effect, Effect::CheckQuorum);
    leader.open(2, hello(11, 1, 0));
    leader.handle(Input::QuorumChecked(false));
    assert_eq!(leader.take_sent(2), [UNAVAILABLE]);
}

#[test]
fn a_node_that_breaks_the_protocol_loses_its_stream_and_nothing_else() {
    let second_hello = NodeMessage::Hello(Box::new(hello(10, 1, 0)));
    for message in [second_hello, holdings(Vec::new(), false)] {
        let mut leader = Fixture::new(1);
        leader.grant();
        let before = leader.state.clone();
        leader.receive(1, message);
        assert_eq!(leader.take_sent(1), [INVALID]);
        assert_eq!(leader.state, before);
    }
}
