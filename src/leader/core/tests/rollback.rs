//! Nodes that have seen more of the cluster's history than its leader has.

use super::fixture::*;
use crate::model::{AssignmentId, Name, NodeSpec};

fn w2(epoch: u64, watermark: Option<Watermark>) -> Hello {
    Hello {
        spec: NodeSpec::new(Name::parse("node", "w2").unwrap()),
        supported: watermark.map(|_| ClusterVersion::LATEST),
        watermark,
        ..hello(20, epoch, 100)
    }
}

fn watermark(term: u64, nonce: u64, token: u64) -> Option<Watermark> {
    Some(Watermark { term, nonce, token })
}

/// In term 1 under nonce 11, with no token issued.
fn with_nonce() -> Fixture {
    let mut leader = Fixture::new(1);
    leader.core = leader.core.with_nonce(11);
    leader
}

fn welcome(sent: &Sent) -> &Welcome {
    match sent {
        Sent::Message(LeaderMessage::Welcome(welcome)) => welcome,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_node_that_is_ahead_gets_no_lease_and_no_other_gets_a_token() {
    for ahead in [watermark(2, 22, 0), watermark(1, 22, 0), watermark(0, 0, 1)] {
        let mut leader = with_nonce();
        let id = leader.take_loads(1)[0].id;
        leader.open(2, w2(1, ahead));
        let sent = leader.take_sent(2);
        assert_eq!(welcome(&sent[0]).lease.length_ms, 0);
        assert_eq!(sent[1..], [WRONG_CLUSTER]);
        let error = leader.core.rollback().unwrap();
        assert!(error.message().contains("restore"));

        leader.report(1, id, Status::Prepared);
        assert_eq!(leader.take_loads(1), []);
        leader.pass(LEASE / 5);
        leader.heartbeat(1, 1);
        assert_eq!(leader.renewals(1), [1]);
    }
}

#[test]
fn a_deposed_leader_does_not_take_a_later_term_for_a_rollback() {
    let mut leader = with_nonce();
    leader.holds = |effect| matches!(effect, Effect::CheckQuorum);
    leader.open(2, w2(1, watermark(2, 22, 0)));
    leader.handle(Input::QuorumChecked(false));
    assert_eq!(leader.take_sent(2), [UNAVAILABLE]);
    assert_eq!(leader.core.rollback(), None);
}

#[test]
fn a_watermark_from_before_a_restore_counts_for_nothing() {
    let mut leader = with_nonce();
    let placement = leader.state.placement.clone();
    leader.core = Core::new(1, "ours".into(), 2, placement, leader.now).with_nonce(11);
    leader.open(2, w2(1, watermark(9, 99, 9)));
    let sent = leader.take_sent(2);
    let welcome = welcome(&sent[0]);
    assert_eq!(
        (welcome.lease.length_ms, welcome.version, welcome.watermark),
        (5000, Some(ClusterVersion::LATEST), watermark(1, 11, 0))
    );
    assert_eq!(leader.core.rollback(), None);
}

#[test]
fn a_node_of_release_1_shows_a_rollback_by_its_holdings_and_is_not_welcomed_again() {
    let mut leader = with_nonce();
    let unissued = AssignmentId(leader.state.placement.meta.last_id + 1000);
    leader.attach(2, w2(1, None), vec![report(unissued, Status::Serving)]);
    assert_eq!(leader.take_sent(2)[1..], [WRONG_CLUSTER]);
    assert!(leader.core.rollback().is_some());
    leader.open(3, w2(1, None));
    assert_eq!(leader.take_sent(3), [WRONG_CLUSTER]);
}

/// From a node of the service `search`, whose credential is limited to that.
fn limited(mut hello: Hello) -> Hello {
    hello.spec.service = Name::parse("service", "search").ok();
    hello.limited = true;
    hello
}

#[test]
fn a_node_with_a_limited_credential_stops_the_commands_of_its_own_service_alone() {
    for by_holdings in [false, true] {
        let mut leader = with_nonce();
        let id = leader.take_loads(1)[0].id;
        let mut sibling = limited(hello(30, 0, 100));
        sibling.spec.name = Name::parse("node", "w3").unwrap();
        leader.attach(3, sibling, Vec::new());
        if by_holdings {
            let unissued = report(AssignmentId(u64::MAX), Status::Serving);
            leader.attach(2, limited(w2(1, None)), vec![unissued]);
        } else {
            leader.open(2, limited(w2(1, watermark(9, 99, 9))));
        }
        assert_eq!(leader.take_sent(2).last(), Some(&WRONG_CLUSTER));
        assert_eq!(leader.core.rollback(), None);
        assert_eq!(leader.core.service_rollbacks().len(), 1);

        leader.report(1, id, Status::Prepared);
        assert!(leader.take_loads(1)[0].token.is_some());
        let properties = crate::model::Properties {
            service: Name::parse("service", "search").ok(),
            ..Default::default()
        };
        let (name, channels) = ("index".parse().unwrap(), 2);
        leader.change(Change::CreateCollection {
            name,
            channels,
            properties,
        });
        let placement = &leader.state.placement;
        assert!(placement.held_by(placement.node_ids["w3"]).next().is_some());
        assert_eq!(leader.take_loads(3), []);
    }
}

#[test]
fn a_limited_credential_cannot_pose_as_or_replace_a_node_of_another_service() {
    let denied = || [Sent::End(Some(ErrorKind::Denied))];
    let mut leader = with_nonce();
    for (stream, incarnation) in [(2, 10), (3, 11)] {
        leader.open(stream, limited(hello(incarnation, 1, 200)));
        assert_eq!(leader.take_sent(stream), denied());
    }
    leader.pass(LEASE * 2);
    assert!(!leader.state.placement.node_record("w1").unwrap().is_up());
    leader.open(4, limited(hello(12, 0, 300)));
    assert_eq!(leader.take_sent(4), denied());
}
