//! Tests of `apply`, with the test playing both planner and nodes.

mod fuzz;
mod histories;
mod limits;
mod ownership;
mod policy;
mod requests;
mod routes;
mod teardown;

use super::placement::{
    Collection, CollectionPlan, Decision, Fact, Facts, Item, NodeId, Phase, Reason, Reported, Step,
};
use super::{Command, Outcome, Position, Proposal, Reply, State};
use crate::model::change::Change;
use crate::model::{ClusterVersion, CollectionName, Incarnation, Name, NodeSpec, RequestId};

const TERM: u64 = 1;
const OWNER: Item = Item::Owner { channel: 0 };

fn name(text: &str) -> Name {
    Name::parse("test", text).unwrap()
}

fn books() -> CollectionName {
    "books".parse().unwrap()
}

struct Log {
    state: State,
    index: u64,
    /// Whether each teardown is run to its end at once, as a leader soon would.
    tears_down: bool,
}

impl Default for Log {
    fn default() -> Self {
        Self::at(ClusterVersion::LATEST)
    }
}

impl Log {
    fn at(version: ClusterVersion) -> Self {
        Self {
            state: State::new(version),
            index: 0,
            tears_down: true,
        }
    }

    /// With the collection `books` of two channels, and these nodes.
    fn with_nodes(nodes: &[&str]) -> Self {
        Self::default().having(nodes)
    }

    fn having(self, nodes: &[&str]) -> Self {
        let mut log = self;
        log.change(Change::CreateCollection {
            name: books(),
            channels: 2,
        })
        .unwrap();
        nodes.iter().for_each(|node| log.register(node, 1));
        log
    }

    fn apply(&mut self, request: Option<RequestId>, command: Command) -> Outcome {
        self.index += 1;
        let position = Position {
            index: self.index,
            term: TERM,
        };
        let outcome = self.state.apply(
            position,
            Proposal {
                at_ms: self.index,
                request,
                command,
            },
        );
        if self.tears_down && outcome.is_ok() {
            self.state.placement.finish_teardown();
        }
        outcome
    }

    fn change(&mut self, change: Change) -> Outcome {
        self.apply(None, Command::Change(Box::new(change)))
    }

    fn observe(&mut self, fact: Fact) {
        self.apply(
            None,
            Command::Observe(Facts {
                term: TERM,
                facts: vec![fact],
            }),
        )
        .unwrap();
    }

    fn register(&mut self, node: &str, incarnation: u64) {
        self.observe(Fact::Registered {
            spec: Box::new(NodeSpec::new(name(node))),
            incarnation: Incarnation(incarnation),
            stopping: false,
            opens_window: false,
        });
    }

    fn end_lease(&mut self, node: &str, incarnation: u64) {
        let (node, incarnation) = (self.id(node), Incarnation(incarnation));
        self.observe(Fact::LeaseEnded {
            node,
            incarnation,
            goodbye: false,
        });
    }

    fn id(&self, node: &str) -> NodeId {
        self.state.placement.node_ids[node]
    }

    fn books(&self) -> &Collection {
        self.state.placement.collection_named(&books()).unwrap()
    }

    fn decision(&self, step: Step) -> Decision {
        let info = &self.books().info;
        let plan = CollectionPlan {
            collection: info.id,
            version: info.version,
            steps: vec![step],
        };
        let topology = self.state.placement.meta.topology;
        Decision {
            term: TERM,
            topology,
            cluster: Vec::new(),
            collections: vec![plan],
        }
    }

    /// Returns whether the step was taken.
    fn step(&mut self, step: Step) -> bool {
        self.apply(None, Command::Decide(self.decision(step))) == Ok(Reply::Decided { skipped: 0 })
    }

    fn place(&mut self, item: Item, node: &str) -> bool {
        self.step(Step::Place {
            item,
            node: self.id(node),
            reason: Reason::Unplaced,
        })
    }

    /// `node` says this of everything that it has in `phase`.
    fn report(&mut self, node: &str, phase: Phase, reported: Reported) {
        let (node, placement) = (self.id(node), &self.state.placement);
        let held = placement
            .held_by(node)
            .filter(|(_, held)| held.phase == phase);
        let reports = held.map(|(id, _)| (id, reported.clone())).collect();
        let incarnation = placement.nodes[&node].incarnation;
        self.observe(Fact::Reports {
            node,
            incarnation,
            reports,
        });
    }

    fn own(&mut self, node: &str) {
        assert!(self.place(OWNER, node));
        self.report(node, Phase::Loading, Reported::Prepared);
        self.report(node, Phase::Granted, Reported::Serving);
    }

    /// Each of the item's assignments, as `node phase token`.
    fn show(&self, item: Item) -> Vec<String> {
        let slot = self.books().slots.get(&item).cloned().unwrap_or_default();
        let show = |a: &super::placement::Assignment| {
            let token = a.grant.as_ref().map(|grant| format!(" {}", grant.token));
            let node = self.state.placement.nodes[&a.node].name();
            format!("{node} {:?}{}", a.phase, token.unwrap_or_default())
        };
        slot.assignments.iter().map(show).collect()
    }
}
