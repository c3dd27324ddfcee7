//! A leader that has yet to apply what is committed.

use super::*;

#[test]
fn heartbeats_are_renewed_while_apply_is_behind_and_hellos_wait_for_it() {
    let mut bench = Bench::new(1);
    bench.take_loads(1);
    bench.holds = |effect| matches!(effect, Effect::CheckQuorum);
    for (stream, index) in [(2, 7), (3, 8)] {
        bench.open(stream, hello(10, 1, 100 * stream));
        bench.hand_in(Input::QuorumConfirmed(index));
    }
    for stamp in 0..10 {
        bench.pass(LEASE / 5);
        bench.say(1, NodeMessage::Heartbeat { stamp });
        bench.hand_in(Input::QuorumConfirmed(8));
        assert_eq!(renewals(bench.take_heard(1)), [stamp]);
    }
    assert_eq!(bench.heard, []);
    bench.hand_in(Input::CaughtUp(7, false));
    assert_eq!(
        bench.take_heard(2),
        [Heard::End(Some(ErrorKind::Unavailable))]
    );
    assert_eq!(bench.take_heard(3), []);
    bench.hand_in(Input::CaughtUp(8, true));
    assert!(matches!(
        bench.take_heard(3)[..],
        [Heard::Message(LeaderMessage::Welcome(_))]
    ));
}
