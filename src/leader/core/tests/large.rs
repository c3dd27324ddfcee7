//! Nodes and collections that are large beside the core's limits.

use std::collections::BTreeSet;

use super::*;
use crate::leader::core::Limits;
use crate::model::ClusterVersion;
use crate::state::placement::Phase;

const CHANNELS: u32 = 120;

fn small() -> Limits {
    Limits {
        teardown_step: 10,
        work_budget: 10,
        fact_bytes: 1 << 10,
        ..Limits::default()
    }
}

impl Bench {
    /// `w1` has been told to prepare every channel, and a new leader with small limits has yet to hear from it.
    fn large() -> (Self, Vec<Report>) {
        let mut bench = Self::new(CHANNELS);
        let loads = bench.take_loads(1).into_iter();
        let holdings: Vec<_> = loads.map(|load| report(load.id, Status::Loading)).collect();
        assert_eq!(holdings.len(), CHANNELS as usize);
        bench.elect();
        bench.core = bench.core.with_limits(small());
        (bench, holdings)
    }

    /// Takes turns until no more are due at once, and returns how many.
    fn finish_turns(&mut self) -> usize {
        let mut turns = 0;
        while self.core.deadline() <= self.now {
            self.hand_in(Input::Tick);
            turns += 1;
        }
        turns
    }

    /// The sizes of the batches that come on a stream, with their loads and releases.
    fn drain(&mut self, stream: u64) -> (Vec<usize>, Vec<Load>, BTreeSet<AssignmentId>) {
        let (mut sizes, mut loads, mut releases) = (Vec::new(), Vec::new(), BTreeSet::new());
        loop {
            self.hand_in(Input::Writable(StreamId(stream)));
            self.finish_turns();
            let known = sizes.len();
            for heard in self.take_heard(stream) {
                if let Heard::Message(LeaderMessage::Commands(commands)) = heard {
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
fn heartbeats_are_renewed_between_the_turns_that_large_holdings_take() {
    let (mut bench, mut holdings) = Bench::large();
    let strays: BTreeSet<_> = (10_000..10_100).map(AssignmentId).collect();
    holdings.extend(strays.iter().map(|&id| report(id, Status::Serving)));
    bench.attach(2, hello(10, 1, 200), holdings);
    bench.pass(LEASE / 100);
    bench.say(2, NodeMessage::Heartbeat { stamp: 1 });
    assert_eq!(renewals(bench.take_heard(2)), [1]);
    assert!(bench.finish_turns() > 20);
    let (_, loads, releases) = bench.drain(2);
    assert_eq!((loads, releases), (Vec::new(), strays));
}

#[test]
fn a_dropped_collection_is_released_in_steps_and_a_slow_node_is_told_all_of_it_in_bounded_turns() {
    let (mut bench, holdings) = Bench::large();
    bench.attach(2, hello(10, 1, 200), holdings.clone());
    bench.finish_turns();
    bench.holds = |effect| matches!(effect, Effect::Record(_));
    let name = "books".parse().unwrap();
    bench.change(Change::DropCollection { name });
    for step in 0..CHANNELS / small().teardown_step {
        let held = bench
            .state
            .placement
            .holdings
            .values()
            .flat_map(|h| h.held.values());
        let released = held.filter(|held| held.phase == Phase::Releasing).count();
        assert_eq!(released as u32, step * small().teardown_step);
        bench.record_one_batch();
    }
    bench.let_through();
    let (sizes, _, releases) = bench.drain(2);
    assert!(
        sizes.iter().all(|&size| size <= small().work_budget),
        "{sizes:?}"
    );
    assert_eq!(releases, holdings.iter().map(|report| report.id).collect());
    assert_eq!(sizes.iter().sum::<usize>(), holdings.len());
}

#[test]
fn a_restarted_node_has_a_lease_during_its_teardown_and_then_gets_its_work_back() {
    let (mut bench, _) = Bench::large();
    bench.holds = |effect| matches!(effect, Effect::Record(_));
    bench.open(2, hello(11, 0, 200));
    bench.record_one_batch();
    let (reports, more) = (Vec::new(), false);
    bench.say(2, NodeMessage::Holdings { reports, more });
    bench.pass(LEASE / 100);
    bench.say(2, NodeMessage::Heartbeat { stamp: 1 });
    assert_eq!(renewals(bench.take_heard(2)), [1]);
    assert_eq!(
        (bench.drain(2).0, bench.core.metrics().teardowns),
        (Vec::new(), 1)
    );
    bench.let_through();
    let (_, loads, releases) = bench.drain(2);
    assert_eq!((loads.len(), releases.len()), (CHANNELS as usize, 0));
}

#[test]
fn a_new_leader_finishes_the_teardown_that_the_last_one_began() {
    let (mut bench, _) = Bench::large();
    bench.holds = |effect| matches!(effect, Effect::Record(_));
    bench.pass(LEASE + LEASE / 10);
    bench.record_one_batch();
    assert!(!bench.is_up() && !bench.state.placement.holdings.is_empty());
    bench.held.clear();
    bench.let_through();
    bench.elect();
    bench.hand_in(Input::Tick);
    assert!(bench.state.placement.holdings.is_empty() && !bench.state.placement.has_teardown());
}

#[test]
fn under_version_1_no_step_is_proposed() {
    let mut bench = Bench::new(1);
    bench.state = State::new(ClusterVersion::V1);
    bench.elect();
    // The bench fails on any proposal that is refused.
    bench.attach(2, hello(10, 0, 200), Vec::new());
    bench.say(2, NodeMessage::Goodbye);
    assert!(!bench.is_up());
}
