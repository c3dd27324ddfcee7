//! Tests of `apply`, with the test playing both planner and nodes.

mod causes;
mod checkpoints;
mod cost;
mod elastic;
mod fuzz;
mod histories;
mod limits;
mod manifests;
mod ownership;
mod policy;
mod requests;
mod routes;
mod scopes;
mod services;
mod teardown;

use super::placement::{
    Collection, CollectionPlan, Decision, Fact, Facts, Item, NodeId, Phase, Reason, Replica,
    Reported, Step,
};
use super::{Command, Outcome, Position, Proposal, Reply, State};
use crate::model::change::{Change, LoadEdit, NewSegment, NodeAction};
use crate::model::history::{Actor, Event};
use crate::model::{
    ClusterVersion, CollectionName, Incarnation, Name, NodeSpec, Properties, ReplicaId, RequestId,
    Setting,
};

const TERM: u64 = 1;
const OWNER: Item = Item::Owner { channel: 0 };

const REPLICA: ReplicaId = ReplicaId(1);
const READER: Item = Item::Reader {
    replica: REPLICA,
    channel: 0,
};

fn name(text: &str) -> Name {
    Name::parse("test", text).unwrap()
}

fn books() -> CollectionName {
    "books".parse().unwrap()
}

fn create_books(channels: u32) -> Change {
    let name = books();
    Change::CreateCollection {
        name,
        channels,
        properties: Default::default(),
    }
}

fn load_books(edit: LoadEdit) -> Change {
    let name = books();
    Change::LoadCollection { name, edit }
}

fn on_node(node: &str, action: NodeAction) -> Change {
    let name = name(node);
    Change::Node { name, action }
}

fn configure(setting: Setting) -> Change {
    let settings = vec![setting];
    Change::Configure { settings }
}

/// Adds segments of so many `rows` to channel 0 of `books`, and drops others.
fn edit_segments(add: impl IntoIterator<Item = Name>, rows: u64, drop: &[&str]) -> Change {
    let segment = |name| NewSegment {
        name,
        channel: 0,
        rows,
        uses: Default::default(),
    };
    Change::EditSegments {
        collection: books(),
        add: add.into_iter().map(segment).collect(),
        drop: drop.iter().map(|id| name(id)).collect(),
    }
}

/// A state, and the index of the last command applied to it.
struct Log {
    state: State,
    index: u64,
    /// Whether each teardown is run to its end at once, as a leader soon would.
    tears_down: bool,
    /// Who asks for the next changes.
    actor: Option<Actor>,
    events: Vec<Event>,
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
            actor: None,
            events: Vec::new(),
        }
    }

    /// With the collection `books` of two channels, and these nodes.
    fn with_nodes(nodes: &[&str]) -> Self {
        Self::default().having(nodes)
    }

    /// The first node owns channel 0, and the second is warming as its standby.
    fn with_standby(nodes: &[&str]) -> Self {
        let mut log = Self::with_nodes(nodes);
        log.own(nodes[0]);
        log.change(Change::AlterCollection {
            name: books(),
            edit: LoadEdit::default(),
            properties: Properties {
                standbys: Some(1),
                ..Properties::default()
            },
        })
        .unwrap();
        assert!(log.step(Step::AddStandby {
            channel: 0,
            node: log.id(nodes[1]),
            reason: Reason::Standbys,
        }));
        log
    }

    fn having(mut self, nodes: &[&str]) -> Self {
        self.change(create_books(2)).unwrap();
        nodes.iter().for_each(|node| self.register(node, 1));
        self
    }

    fn apply(&mut self, request: Option<RequestId>, command: Command) -> Outcome {
        self.index += 1;
        let position = Position {
            index: self.index,
            term: TERM,
        };
        let outcome = self.state.apply_recording(
            position,
            Proposal {
                actor: self.actor.clone().map(Box::new),
                scope: None,
                at_ms: self.index,
                request,
                command,
            },
            &mut self.events,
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
        let facts = vec![fact];
        let command = Command::Observe(Facts { term: TERM, facts });
        self.apply(None, command).unwrap();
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
        let books = self.state.placement.collection_named(&books()).unwrap();
        let reason = match books.slots.get(&item).and_then(|slot| slot.target()) {
            Some(_) => Reason::Balance,
            None => Reason::Unplaced,
        };
        let node = self.id(node);
        self.step(Step::Place { item, node, reason })
    }

    /// `node` reports this status for each of its assignments in `phase`.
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

    fn set_replica(&mut self, id: u32, rw: &[&str]) -> bool {
        let rw = rw.iter().map(|node| self.id(node)).collect();
        let replica = Box::new(Replica {
            rw,
            ..Replica::new(ReplicaId(id), name("default"))
        });
        self.step(Step::SetReplica {
            replica,
            reason: Reason::LoadConfig,
        })
    }

    fn edit(&mut self, add: &[&str], drop: &[&str]) -> Outcome {
        self.change(edit_segments(add.iter().map(|id| name(id)), 10, drop))
    }

    fn copy(&self, segment: &str) -> Item {
        Item::Segment {
            replica: REPLICA,
            channel: 0,
            segment: self.books().segment_keys[segment].1,
        }
    }

    fn serve(&mut self, segment: &str, node: &str) {
        assert!(self.place(self.copy(segment), node));
        self.report(node, Phase::Loading, Reported::Serving);
    }

    fn advance_route(&mut self) -> bool {
        let (replica, channel) = (REPLICA, 0);
        self.step(Step::AdvanceRoute { replica, channel })
    }

    fn adopt(&mut self, item: Item, node: &str) -> bool {
        let node = self.id(node);
        self.step(Step::Adopt { item, node })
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
