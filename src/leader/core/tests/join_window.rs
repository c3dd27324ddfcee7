//! When the join window opens, and when a failover closes it.

use super::fixture::*;
use crate::model::Setting;

const WINDOW: Duration = Duration::from_secs(2);

/// `w1` owns the channel, `w2` is idle, and the window is closed.
fn two_nodes() -> Fixture {
    let mut leader = Fixture::new(1);
    leader.grant();
    leader.join(2);
    let settings = vec![Setting::JoinWindowMs(WINDOW.as_millis() as u64)];
    leader.change(Change::Configure { settings });
    leader
}

#[test]
fn nodes_that_have_left_do_not_open_the_window() {
    let mut leader = two_nodes();
    for stream in 3..20 {
        leader.join(stream);
        leader.receive(stream, NodeMessage::Goodbye);
        assert!(
            !leader.state.placement.meta.window_open,
            "after {stream} nodes"
        );
    }
}

#[test]
fn a_failover_closes_the_window_and_keeps_it_closed() {
    let mut leader = two_nodes();
    leader.handle(Input::Closed(StreamId(1)));
    let mut stream = 2;
    while leader.is_up() {
        // Each is gone at once, so that most nodes are away and the window stays open.
        stream += 1;
        leader.join(stream);
        leader.handle(Input::Closed(StreamId(stream)));
        assert!(leader.state.placement.meta.window_open);
        leader.heartbeat(2, stream);
        leader.pass(WINDOW / 2);
    }
    let placement = &leader.state.placement;
    assert!(!placement.meta.window_open && !placement.holdings.is_empty());
    leader.join(stream + 1);
    assert!(!leader.state.placement.meta.window_open);
}

#[test]
fn a_fleet_that_has_wholly_stopped_starts_with_the_window_open() {
    let mut leader = two_nodes();
    leader.receive(1, NodeMessage::Goodbye);
    leader.receive(2, NodeMessage::Goodbye);
    leader.join(3);
    assert!(leader.state.placement.meta.window_open);
}
