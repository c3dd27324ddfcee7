//! A node that holds more than fits in one message.

use super::fixture::*;

/// Holds readers 1 to 5, and owner 0 from before those, and does two of anything in one tick.
fn large_node() -> Node {
    let mut loads = vec![owner(0, 7)];
    loads.extend((1..=5).map(|id| reader(id, 0)));
    let mut node = Node::holding(&loads);
    node.core = node.core.with_reports_per_message(2);
    node
}

#[test]
fn holdings_go_out_one_page_per_tick_with_heartbeats_and_renewals_between() {
    let mut node = large_node();
    node.input(Input::Closed);
    assert_eq!(node.welcome("c", 1), "holdings [0 serving; 1 serving]");
    assert_eq!(node.core.deadline(), Some(Duration::ZERO));
    assert_eq!(node.at(1000), "holdings [2 serving; 3 serving], heartbeat");
    assert_eq!(node.renew(1000), "lease 6000");
    assert_eq!(node.at(1001), "holdings [4 serving; 5 serving]");
    assert!(matches!(
        node.effects[..],
        [Effect::Send(NodeMessage::Holdings { more: false, .. })]
    ));
    assert_eq!(node.core.deadline(), Some(Duration::from_secs(2)));
}

#[test]
fn a_node_that_stops_releases_its_owners_at_once_and_the_rest_in_batches() {
    let mut node = large_node();
    node.stop(60_000);
    let effects = node.receive(LeaderMessage::Drained);
    assert_eq!(effects, "release(5), release(4), release(0)");
    assert_eq!(node.at(0), "release(3), release(2)");
    assert_eq!(node.at(0), "release(1)");
    assert_ne!(node.core.deadline(), Some(Duration::ZERO));
}
