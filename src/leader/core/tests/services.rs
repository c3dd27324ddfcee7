//! The join window, the queue of facts and the turns of reconcilers are each a service's own.

use super::fixture::*;
use crate::leader::core::dirty_nodes::DirtyNodes;
use crate::leader::core::fact_queue::FactQueue;
use crate::leader::core::limits::Limits;
use crate::model::{AssignmentId, Incarnation, Name, NodeSpec, Setting};
use crate::state::placement::{Fact, NodeId, Reported};

fn search() -> Name {
    Name::parse("service", "search").unwrap()
}

fn in_search(node: &str) -> NodeSpec {
    NodeSpec {
        service: Some(search()),
        ..NodeSpec::new(Name::parse("node", node).unwrap())
    }
}

/// `w1` has the id 0 and runs `default`, and `s2` to `s9` have the ids 1 to 8.
fn with_search(mut leader: Fixture) -> Fixture {
    for stream in 2..10 {
        let mut hello = hello(10, 0, 100);
        hello.spec = in_search(&format!("s{stream}"));
        leader.attach(stream, hello, Vec::new());
    }
    leader
}

#[test]
fn a_starting_fleet_opens_only_its_own_window() {
    let mut leader = Fixture::new(1);
    let settings = vec![Setting::JoinWindowMs(2000)];
    leader.change(Change::Configure { settings });
    let mut leader = with_search(leader);
    assert!(leader.state.placement.open_windows().eq([&search()]));
    leader.create("films", 2);
    assert_eq!(leader.state.placement.totals(NodeId(0)).owners, 3);
    leader.pass(Duration::from_millis(2100));
    assert_eq!(leader.state.placement.open_windows().count(), 0);
}

#[test]
fn the_first_batch_has_a_services_facts_however_many_another_has_queued() {
    let placement = with_search(Fixture::new(1)).state.placement;
    let (mut queue, incarnation) = (FactQueue::new(1), Incarnation(10));
    for number in 0..2000 {
        queue.push(Fact::Registered {
            spec: Box::new(in_search(&format!("new{number}"))),
            incarnation,
            stopping: false,
            opens_window: false,
        });
        for node in (1..9).map(NodeId) {
            queue.report((node, incarnation), AssignmentId(number), Reported::Serving);
        }
    }
    let node = NodeId(0);
    let stopping = Fact::Stopping { node, incarnation };
    queue.push(stopping.clone());
    queue.report((node, incarnation), AssignmentId(1), Reported::Prepared);

    let batch = queue.next_batch(&placement, &Limits::default(), Duration::ZERO);
    let facts = batch.unwrap().facts;
    assert!(facts.contains(&stopping));
    assert!(
        facts
            .iter()
            .any(|fact| matches!(fact, Fact::Reports { node: of, .. } if *of == node))
    );
    assert!(queue.waiting() > 10_000, "the batch is not bounded");
}

#[test]
fn services_take_turns_at_sending_commands_and_so_do_their_nodes() {
    let placement = with_search(Fixture::new(1)).state.placement;
    let mut dirty = DirtyNodes::default();
    dirty.extend((0..9).map(NodeId));
    let turns = Vec::from_iter((0..6).map(|_| dirty.next(&placement).unwrap().0));
    assert_eq!(turns, [0, 1, 0, 2, 0, 3]);
    while let Some(node) = dirty.next(&placement) {
        dirty.remove(node);
    }
    assert!(dirty.is_empty());
}
