//! What recording adds to placing an assignment, on one member. docs/history.md has the command.

use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::History;
use crate::model::change::{Change, LoadEdit, NewSegment};
use crate::model::{ClusterVersion, CollectionName, Incarnation, Name, NodeSpec, ReplicaId};
use crate::state::placement::{
    CollectionPlan, Decision, Fact, Facts, Item, NodeId, Phase, Reason, Replica, Reported, Step,
};
use crate::state::{Command, Position, Proposal, State};

const NODES: u32 = 100;
const SEGMENTS: u32 = 100;
const COLLECTIONS: u32 = 1000;

struct Member {
    state: State,
    index: u64,
    /// `None` applies commands as the planner's copies do, which keep neither events nor causes.
    history: Option<History>,
    busy: Duration,
}

impl Member {
    fn apply(&mut self, command: Command) {
        let (index, began) = (self.index, Instant::now());
        self.index += 1;
        // As readers do, so that each entry copies what it changes.
        let published = self.state.clone();
        let placement = &mut self.state.placement;
        match (&self.history, command) {
            (None, Command::Change(change)) => drop(placement.change(index, *change).unwrap()),
            (None, Command::Decide(decision)) => assert_eq!(placement.decide(index, decision), 0),
            (None, Command::Observe(facts)) => placement.observe(index, facts.facts),
            (history, command) => {
                let proposal = Proposal {
                    command,
                    ..Proposal::upgrade(index, ClusterVersion::LATEST)
                };
                let (history, mut events) = (history.as_ref().unwrap(), Vec::new());
                self.state
                    .apply_recording(Position { index, term: 0 }, proposal, &mut events)
                    .unwrap();
                history.record(index..index + 1, events);
                history.maintain(0);
            }
        }
        drop(published);
        self.busy += began.elapsed();
    }

    fn observe(&mut self, facts: Vec<Fact>) {
        self.apply(Command::Observe(Facts { term: 0, facts }));
    }

    fn place(&mut self, number: u32) {
        let name: CollectionName = format!("c{number}").parse().unwrap();
        let segment = |n| NewSegment {
            name: Name::stored(&format!("s{n}")),
            channel: 0,
            rows: 1,
            uses: Default::default(),
        };
        for change in [
            Change::CreateCollection {
                name: name.clone(),
                channels: 1,
                properties: Default::default(),
            },
            Change::EditSegments {
                collection: name.clone(),
                add: (0..SEGMENTS).map(segment).collect(),
                drop: Vec::new(),
            },
            Change::LoadCollection {
                name: name.clone(),
                edit: LoadEdit::default(),
            },
        ] {
            self.apply(Command::Change(Box::new(change)));
        }
        let placement = &self.state.placement;
        let (collection, replica) = (placement.collection_named(&name).unwrap(), ReplicaId(1));
        let nodes = Replica {
            rw: (0..NODES).map(NodeId).collect(),
            ..Replica::new(replica, Name::default_name())
        };
        let mut steps = vec![Step::SetReplica {
            replica: Box::new(nodes),
            reason: Reason::LoadConfig,
        }];
        steps.extend(
            collection
                .segments
                .keys()
                .zip(0..)
                .map(|(&(channel, segment), n)| Step::Place {
                    item: Item::Segment {
                        replica,
                        channel,
                        segment,
                    },
                    node: NodeId(n % NODES),
                    reason: Reason::Unplaced,
                }),
        );
        let plan = CollectionPlan {
            collection: collection.id(),
            version: collection.info.version,
            steps,
        };
        let (topology, collections) = (placement.meta.topology, vec![plan]);
        self.apply(Command::Decide(Decision {
            topology,
            collections,
            ..Decision::default()
        }));

        let slots = self
            .state
            .placement
            .collection_named(&name)
            .unwrap()
            .slots
            .values();
        let loading = slots
            .flat_map(|slot| &slot.assignments)
            .filter(|a| a.phase == Phase::Loading);
        let facts = Vec::from_iter(loading.map(|a| Fact::Reports {
            node: a.node,
            incarnation: Incarnation(1),
            reports: vec![(a.id, Reported::Serving)],
        }));
        assert_eq!(facts.len(), SEGMENTS as usize);
        self.observe(facts);
    }
}

#[test]
#[ignore = "a benchmark"]
fn benchmark_recording() {
    let dir = TempDir::new().unwrap();
    let mut members = [
        None,
        Some(History::open(dir.path().join("history"), 1).unwrap()),
    ]
    .map(|history| Member {
        state: State::new(ClusterVersion::LATEST),
        index: 0,
        history,
        busy: Duration::ZERO,
    });
    let register = |n| Fact::Registered {
        spec: Box::new(NodeSpec::new(Name::stored(&format!("w{n}")))),
        incarnation: Incarnation(1),
        stopping: false,
        opens_window: false,
    };
    members
        .iter_mut()
        .for_each(|member| member.observe((0..NODES).map(register).collect()));
    // In turns, so that a drift of the machine's speed affects both alike.
    for number in 0..COLLECTIONS {
        members.iter_mut().for_each(|member| member.place(number));
    }
    let [without, with] = members.map(|member| member.busy / (COLLECTIONS * SEGMENTS));
    println!("to place one assignment: {without:?} without recording, and {with:?} with it");
}
