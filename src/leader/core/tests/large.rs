//! Nodes and collections that are large compared with the core's limits.

use std::collections::BTreeSet;

use super::fixture::*;
use crate::leader::core::Limits;
use crate::model::AssignmentId;
use crate::state::placement::Phase;
use crate::state::{Command, State};

const CHANNELS: u32 = 120;

fn small() -> Limits {
    Limits {
        teardown_step: 10,
        work_budget: 10,
        fact_bytes: 1 << 10,
        ..Limits::default()
    }
}

impl Fixture {
    /// `w1` has been told to prepare every channel, and a new leader with small limits has yet to hear from it.
    fn large() -> (Self, Vec<Report>) {
        let mut leader = Self::new(CHANNELS);
        let loads = leader.take_loads(1).into_iter();
        let holdings: Vec<_> = loads.map(|load| report(load.id, Status::Loading)).collect();
        assert_eq!(holdings.len(), CHANNELS as usize);
        leader.elect();
        leader.core = leader.core.with_limits(small());
        (leader, holdings)
    }

    /// Ticks until no more are due at once, and returns how many.
    fn finish_ticks(&mut self) -> usize {
        let mut ticks = 0;
        while self.core.deadline() <= self.now {
            self.handle(Input::Tick);
            ticks += 1;
        }
        ticks
    }

    /// The sizes of the batches that come on a stream, with their loads and releases.
    fn drain(&mut self, stream: u64) -> (Vec<usize>, Vec<Load>, BTreeSet<AssignmentId>) {
        let (mut sizes, mut loads, mut releases) = (Vec::new(), Vec::new(), BTreeSet::new());
        loop {
            self.handle(Input::Writable(StreamId(stream)));
            self.finish_ticks();
            let known = sizes.len();
            for sent in self.take_sent(stream) {
                if let Sent::Message(LeaderMessage::Commands(commands)) = sent {
                    sizes.push(commands.loads.len() + commands.releases.len());
                    loads.extend(commands.loads);
                    releases.extend(commands.releases);
                }
            }
            if sizes.len() == known {
                return (sizes, loads, releases);
            }
        }
    }

    fn record_one_batch(&mut self) {
        let Some(Effect::Record(facts)) = self.held.pop() else {
            panic!("no facts are in flight")
        };
        self.commit(Command::Observe(facts), Input::Recorded);
    }
}

#[test]
fn heartbeats_are_renewed_between_the_ticks_that_large_holdings_take() {
    let (mut leader, mut holdings) = Fixture::large();
    let orphans: BTreeSet<_> = (10_000..10_100).map(AssignmentId).collect();
    holdings.extend(orphans.iter().map(|&id| report(id, Status::Serving)));
    leader.attach(2, hello(10, 1, 200), holdings);
    leader.pass(LEASE / 100);
    leader.heartbeat(2, 1);
    assert_eq!(leader.renewals(2), [1]);
    assert!(leader.finish_ticks() > 20);
    let (_, loads, releases) = leader.drain(2);
    assert_eq!((loads, releases), (Vec::new(), orphans));
}

#[test]
fn a_dropped_collection_is_released_in_steps_and_a_slow_node_gets_them_in_bounded_batches() {
    let (mut leader, holdings) = Fixture::large();
    leader.attach(2, hello(10, 1, 200), holdings.clone());
    leader.finish_ticks();
    leader.holds = |effect| matches!(effect, Effect::Record(_));
    let name = "books".parse().unwrap();
    leader.change(Change::DropCollection { name });
    for step in 0..CHANNELS / small().teardown_step {
        let nodes = leader.state.placement.holdings.values();
        let held = nodes.flat_map(|holdings| holdings.held.values());
        let released = held.filter(|held| held.phase == Phase::Releasing).count();
        assert_eq!(released as u32, step * small().teardown_step);
        leader.record_one_batch();
    }
    leader.execute_held();
    let (sizes, _, releases) = leader.drain(2);
    assert!(
        sizes.iter().all(|&size| size <= small().work_budget),
        "{sizes:?}"
    );
    assert_eq!(releases, holdings.iter().map(|report| report.id).collect());
    assert_eq!(sizes.iter().sum::<usize>(), holdings.len());
}

#[test]
fn a_restarted_node_has_a_lease_during_its_teardown_and_then_gets_its_work_back() {
    let (mut leader, _) = Fixture::large();
    leader.holds = |effect| matches!(effect, Effect::Record(_));
    leader.open(2, hello(11, 0, 200));
    leader.record_one_batch();
    leader.receive(2, holdings(Vec::new(), false));
    leader.pass(LEASE / 100);
    leader.heartbeat(2, 1);
    assert_eq!(leader.renewals(2), [1]);
    assert_eq!(leader.drain(2).0, [0; 0]);
    assert_eq!(leader.core.metrics().teardowns, 1);
    leader.execute_held();
    let (_, loads, releases) = leader.drain(2);
    assert_eq!((loads.len(), releases.len()), (CHANNELS as usize, 0));
}

#[test]
fn a_new_leader_finishes_the_teardown_that_the_last_one_began() {
    let (mut leader, _) = Fixture::large();
    leader.holds = |effect| matches!(effect, Effect::Record(_));
    leader.pass(LEASE + LEASE / 10);
    leader.record_one_batch();
    assert!(!leader.is_up() && !leader.state.placement.holdings.is_empty());
    leader.held.clear();
    leader.execute_held();
    leader.elect();
    leader.handle(Input::Tick);
    assert!(leader.state.placement.holdings.is_empty() && !leader.state.placement.has_teardown());
}

#[test]
fn under_version_1_no_step_is_proposed() {
    let mut leader = Fixture::new(1);
    leader.state = State::new(ClusterVersion::V1);
    leader.elect();
    // The fixture panics on any proposal that is refused.
    leader.attach(2, hello(10, 0, 200), Vec::new());
    leader.receive(2, NodeMessage::Goodbye);
    assert!(!leader.is_up());
}
