//! Nodes that have seen more of the cluster's history than its leader has.

use super::{Bench, Effect, Heard, Input, hello, renewals, report};
use crate::model::protocol::{Hello, LeaderMessage, NodeMessage, Status, Watermark, Welcome};
use crate::model::{AssignmentId, ClusterVersion, ErrorKind, Name, NodeSpec};

const REFUSED: Heard = Heard::End(Some(ErrorKind::WrongCluster));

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
fn bench() -> Bench {
    let mut bench = Bench::new(1);
    bench.core.nonce = 11;
    bench
}

fn welcome(heard: &Heard) -> &Welcome {
    match heard {
        Heard::Message(LeaderMessage::Welcome(welcome)) => welcome,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_node_that_is_ahead_gets_no_lease_and_no_other_gets_a_token() {
    for ahead in [watermark(2, 22, 0), watermark(1, 22, 0), watermark(0, 0, 1)] {
        let mut bench = bench();
        let id = bench.take_loads(1)[0].id;
        bench.open(2, w2(1, ahead));
        let heard = bench.take_heard(2);
        assert_eq!(welcome(&heard[0]).lease.length_ms, 0);
        assert_eq!(heard[1..], [REFUSED]);
        assert!(bench.core.rollback().unwrap().message().contains("restore"));

        bench.say(1, NodeMessage::Reports(vec![report(id, Status::Prepared)]));
        assert_eq!(bench.take_loads(1), []);
        bench.pass(super::LEASE / 5);
        bench.say(1, NodeMessage::Heartbeat { stamp: 1 });
        assert_eq!(renewals(bench.take_heard(1)), [1]);
    }
}

#[test]
fn a_deposed_leader_does_not_take_a_later_term_for_a_rollback() {
    let mut bench = bench();
    bench.holds = |effect| matches!(effect, Effect::CheckQuorum);
    bench.open(2, w2(1, watermark(2, 22, 0)));
    bench.hand_in(Input::QuorumChecked(false));
    assert_eq!(
        bench.take_heard(2),
        [Heard::End(Some(ErrorKind::Unavailable))]
    );
    assert_eq!(bench.core.rollback(), None);
}

#[test]
fn a_watermark_from_before_a_restore_counts_for_nothing() {
    let mut bench = bench();
    bench.core.epoch = 2;
    bench.open(2, w2(1, watermark(9, 99, 9)));
    let heard = bench.take_heard(2);
    let welcome = welcome(&heard[0]);
    assert_eq!(
        (welcome.lease.length_ms, welcome.version, welcome.watermark),
        (5000, Some(ClusterVersion::LATEST), watermark(1, 11, 0))
    );
    assert_eq!(bench.core.rollback(), None);
}

#[test]
fn a_node_of_release_1_shows_a_rollback_by_its_holdings_and_is_not_welcomed_again() {
    let mut bench = bench();
    let unmade = AssignmentId(bench.state.placement.meta.last_id + 1000);
    bench.attach(2, w2(1, None), vec![report(unmade, Status::Serving)]);
    assert_eq!(bench.take_heard(2)[1..], [REFUSED]);
    assert!(bench.core.rollback().is_some());
    bench.open(3, w2(1, None));
    assert_eq!(bench.take_heard(3), [REFUSED]);
}
