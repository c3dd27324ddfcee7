//! The tracker on a real placement, with the test playing planner and nodes.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::tracker::{Ended, Tracker};
use crate::model::change::Change;
use crate::model::{ClusterVersion, Incarnation, Name, NodeSpec};
use crate::state::Placement;
use crate::state::placement::{
    CollectionId, CollectionPlan, Decision, Fact, Item, NodeId, NodeSet, Phase, Reason, Reported,
    Step,
};

const BOOKS: CollectionId = CollectionId(1);
const NODES: u32 = 3;

struct Fixture {
    placement: Placement,
    unreachable: NodeSet,
    tracker: Tracker,
}

impl Fixture {
    fn new(channels: u32) -> Self {
        let mut placement = Placement::new(ClusterVersion::V2);
        let create = Change::CreateCollection {
            name: "books".parse().unwrap(),
            channels,
            properties: Default::default(),
        };
        placement.change(0, create).unwrap();
        let mut fixture = Self {
            placement,
            unreachable: NodeSet::default(),
            tracker: Tracker::default(),
        };
        (0..NODES).for_each(|node| fixture.register(node, 1));
        fixture
    }

    fn register(&mut self, node: u32, incarnation: u64) {
        let name = Name::parse("node", &format!("w{node}")).unwrap();
        let registered = Fact::Registered {
            spec: Box::new(NodeSpec::new(name)),
            incarnation: Incarnation(incarnation),
            stopping: false,
            opens_window: false,
        };
        self.placement.observe(0, vec![registered]);
    }

    fn incarnation(&self, node: u32) -> Incarnation {
        self.placement.node(NodeId(node)).unwrap().incarnation
    }

    fn place(&mut self, channel: u32, node: u32) {
        let steps = vec![Step::Place {
            item: Item::Owner { channel },
            node: NodeId(node),
            reason: Reason::Balance,
        }];
        let plan = CollectionPlan {
            collection: BOOKS,
            version: self.placement.collection(BOOKS).unwrap().info.version,
            steps,
        };
        let decision = Decision {
            topology: self.placement.meta.topology,
            collections: vec![plan],
            ..Decision::default()
        };
        self.placement.decide(0, decision);
    }

    /// The node takes each of its assignments one step further.
    fn report(&mut self, node: u32) {
        let held = self.placement.held_by(NodeId(node));
        let reports = held.filter_map(|(id, held)| match held.phase {
            Phase::Loading => Some((id, Reported::Prepared)),
            Phase::Granted => Some((id, Reported::Serving)),
            Phase::Releasing => Some((id, Reported::Released)),
            _ => None,
        });
        let reports = Fact::Reports {
            node: NodeId(node),
            incarnation: self.incarnation(node),
            reports: reports.collect(),
        };
        self.placement.observe(0, vec![reports]);
    }

    fn end_lease(&mut self, node: u32) {
        let death = Fact::LeaseEnded {
            node: NodeId(node),
            incarnation: self.incarnation(node),
            goodbye: false,
        };
        self.placement.observe(0, vec![death]);
    }

    fn tear_down(&mut self) {
        let teardown = Fact::Teardown { limit: 100 };
        self.placement.observe(0, vec![teardown]);
    }

    fn serve(&mut self, channel: u32, node: u32) {
        self.place(channel, node);
        self.report(node);
        self.report(node);
    }

    /// Returns how many channels have no owner, and what has ended.
    fn at(&mut self, second: u64) -> (u64, Vec<Ended>) {
        let (placement, now) = (self.placement.clone(), Duration::from_secs(second));
        let ended = self.tracker.update(placement, &self.unreachable, now);
        assert!(self.tracker.is_current(&self.placement, &self.unreachable));
        let counts = self.tracker.counts().values();
        (
            counts.map(|counts| counts.without_owner).sum(),
            ended.into_iter().map(|(_, ended)| ended).collect(),
        )
    }
}

fn seconds(n: u64) -> Duration {
    Duration::from_secs(n)
}

#[test]
fn a_handover_is_timed_from_its_decision_and_its_gap_from_the_revocation() {
    let mut fixture = Fixture::new(1);
    assert_eq!(fixture.at(0), (1, vec![]));
    fixture.serve(0, 0);
    assert_eq!(fixture.at(1), (0, vec![]), "a first owner ends no gap");
    fixture.place(0, 1);
    assert_eq!(fixture.at(10), (0, vec![]));
    fixture.report(1);
    assert_eq!(fixture.at(15), (1, vec![]));
    fixture.report(0);
    assert_eq!(fixture.at(16), (1, vec![]));
    fixture.report(1);
    let ended = vec![Ended::Handover(seconds(7)), Ended::OwnerGap(seconds(2))];
    assert_eq!(fixture.at(17), (0, ended));
}

#[test]
fn a_handover_between_two_updates_is_counted() {
    let mut fixture = Fixture::new(1);
    fixture.serve(0, 0);
    fixture.at(0);
    fixture.place(0, 1);
    [1, 0, 1].into_iter().for_each(|node| fixture.report(node));
    let ended = vec![Ended::Handover(seconds(0)), Ended::OwnerGap(seconds(0))];
    assert_eq!(fixture.at(1), (0, ended));
}

#[test]
fn a_failover_is_a_gap_from_when_the_node_fell_silent_and_no_handover() {
    let mut fixture = Fixture::new(1);
    fixture.serve(0, 0);
    fixture.at(0);
    fixture.unreachable.insert(NodeId(0));
    assert_eq!(fixture.at(2), (1, vec![]));
    fixture.end_lease(0);
    fixture.unreachable.remove(NodeId(0));
    assert_eq!(fixture.at(5), (1, vec![]));
    fixture.tear_down();
    fixture.serve(0, 1);
    assert_eq!(fixture.at(6), (0, vec![Ended::OwnerGap(seconds(4))]));
}

#[test]
fn the_wait_for_a_first_owner_is_told_apart_from_an_outage() {
    let mut fixture = Fixture::new(2);
    let empty = Placement::new(ClusterVersion::V2);
    fixture
        .tracker
        .update(empty, &NodeSet::default(), seconds(0));
    let waiting = |fixture: &mut Fixture| {
        let (without_owner, _) = fixture.at(1);
        let counts = fixture.tracker.counts().values();
        (
            without_owner,
            counts.map(|counts| counts.first_owner).sum::<u64>(),
        )
    };
    assert_eq!(waiting(&mut fixture), (2, 2));
    fixture.serve(0, 0);
    assert_eq!(waiting(&mut fixture), (1, 1));
    fixture.end_lease(0);
    assert_eq!(waiting(&mut fixture), (2, 1));
}

#[test]
fn a_dropped_collection_no_longer_counts() {
    let mut fixture = Fixture::new(3);
    assert_eq!(fixture.at(0).0, 3);
    let name = "books".parse().unwrap();
    let drop = Change::DropCollection { name };
    fixture.placement.change(0, drop).unwrap();
    assert_eq!(fixture.at(1), (0, vec![]));
}

#[test]
fn following_the_changes_gives_the_same_counts_as_a_scan() {
    let mut seen = std::collections::BTreeSet::new();
    for seed in 0..20 {
        let (mut rng, mut fixture) = (StdRng::seed_from_u64(seed), Fixture::new(4));
        for step in 0..200 {
            let node = rng.random_range(0..NODES);
            match rng.random_range(0..20) {
                0 => fixture.end_lease(node),
                1 | 2 => fixture.register(node, step + 2),
                3 => fixture.unreachable.insert(NodeId(node)),
                4 | 5 => fixture.unreachable.remove(NodeId(node)),
                6..9 => fixture.tear_down(),
                9..13 => fixture.place(rng.random_range(0..4), node),
                _ => fixture.report(node),
            }
            if rng.random_bool(0.5) {
                seen.insert(fixture.at(step).0);
                let mut scan = Tracker::default();
                scan.update(fixture.placement.clone(), &fixture.unreachable, seconds(0));
                assert_eq!(fixture.tracker.counts(), scan.counts(), "seed {seed}");
            }
        }
    }
    assert!(seen.len() > 2, "the counts hardly varied: {seen:?}");
}
