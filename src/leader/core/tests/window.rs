//! When the join window opens, and when it gives way.

use super::*;

const WINDOW: Duration = Duration::from_secs(2);

/// `w1` owns the channel, `w2` is idle, and the window is closed.
fn two_nodes() -> Bench {
    let mut bench = Bench::new(1);
    bench.grant();
    bench.join(2);
    let settings = vec![Setting::JoinWindowMs(WINDOW.as_millis() as u64)];
    bench.change(Change::Configure { settings });
    bench
}

#[test]
fn nodes_that_have_left_do_not_open_the_window() {
    let mut bench = two_nodes();
    for stream in 3..20 {
        bench.join(stream);
        bench.say(stream, NodeMessage::Goodbye);
        assert!(
            !bench.state.placement.meta.window_open,
            "after {stream} nodes"
        );
    }
}

#[test]
fn a_failover_closes_the_window_and_keeps_it_closed() {
    let mut bench = two_nodes();
    bench.hand_in(Input::Closed(StreamId(1)));
    let mut stream = 2;
    while bench.is_up() {
        // Each is gone at once, so that most nodes are away and the window stays open.
        stream += 1;
        bench.join(stream);
        bench.hand_in(Input::Closed(StreamId(stream)));
        assert!(bench.state.placement.meta.window_open);
        bench.say(2, NodeMessage::Heartbeat { stamp: stream });
        bench.pass(WINDOW / 2);
    }
    let placement = &bench.state.placement;
    assert!(!placement.meta.window_open && !placement.holdings.is_empty());
    bench.join(stream + 1);
    assert!(!bench.state.placement.meta.window_open);
}

#[test]
fn a_fleet_that_has_wholly_stopped_starts_with_the_window_open() {
    let mut bench = two_nodes();
    [1, 2]
        .into_iter()
        .for_each(|stream| bench.say(stream, NodeMessage::Goodbye));
    bench.join(3);
    assert!(bench.state.placement.meta.window_open);
}
