//! The answers that need more than the log: what only the leader has seen, beside its plans.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use super::Core;
use crate::model::{CollectionName, Error, Name};
use crate::plan::{PlannerState, Subject};
use crate::state::Placement;
use crate::state::placement::{Collection, Fact, Node, NodeId, NodeSet};

const LISTED: usize = 10;

/// The cluster as of one moment after it was asked for. Its methods may walk the whole placement,
/// so call them off the runtime.
pub(crate) struct LeaderView {
    planner_state: PlannerState,
    sightings: Sightings,
    last_resorts: OnceLock<NodeSet>,
}

/// Where the state was behind the nodes.
#[derive(Default)]
pub(super) struct Sightings {
    joining: BTreeSet<Name>,
    /// Up, but without a stream whose holdings are recorded, or with other news in flight.
    unreported: BTreeSet<NodeId>,
    /// Those that the planner knows it is waiting for.
    unreachable: BTreeSet<NodeId>,
    /// How many things each holds that the state lacks.
    extras: BTreeMap<NodeId, usize>,
    /// A sentence for each kind of proposal that the state machine is refusing.
    refusals: Vec<String>,
}

impl Core {
    pub(super) fn sightings(&self) -> Sightings {
        let mut sightings = Sightings {
            joining: self.registering.clone(),
            unreachable: self.planning.unreachable.clone(),
            refusals: self.refusals(),
            ..Sightings::default()
        };
        for node in self.placement.nodes.values().filter(|node| node.is_up()) {
            match self.sessions.get(&node.id).map(|session| &session.feed) {
                Some(feed) if feed.is_telling() && feed.extras() == 0 => {}
                Some(feed) if feed.is_telling() => {
                    _ = sightings.extras.insert(node.id, feed.extras())
                }
                _ => _ = sightings.unreported.insert(node.id),
            }
        }
        for fact in self.outbox.urgent() {
            if let Fact::Stopping { node, .. } = fact {
                sightings.unreported.insert(*node);
            }
        }
        sightings
    }
}

impl LeaderView {
    pub(super) fn new(planner_state: PlannerState, sightings: Sightings) -> Self {
        Self {
            planner_state,
            sightings,
            last_resorts: OnceLock::new(),
        }
    }

    pub(crate) fn placement(&self) -> &Placement {
        self.planner_state.placement()
    }

    /// What the collection, or else the whole cluster, waits for. Nothing means that it has settled.
    pub(crate) fn blockers(
        &self,
        collection: Option<&CollectionName>,
    ) -> Result<Vec<String>, Error> {
        let mut blockers = self.sightings.refusals.clone();
        blockers.extend(self.planner_state.blockers(collection)?);
        let placement = self.placement();
        let scope = collection
            .map(|name| placement.collection_named(name))
            .transpose()?;
        blockers.extend(self.teardowns(scope).take(LISTED));
        let concerned = |node: &&Node| {
            scope.is_none_or(|collection| {
                placement
                    .held_by(node.id)
                    .any(|(_, held)| held.collection == collection.id())
            })
        };
        let Sightings {
            joining,
            unreported,
            unreachable,
            extras,
            refusals: _,
        } = &self.sightings;
        let behind = unreported
            .difference(unreachable)
            .chain(extras.keys().filter(|_| scope.is_none()));
        let behind = behind
            .filter_map(|&node| placement.node(node))
            .filter(concerned);
        let mut ours = (joining.iter().map(|name| format!("node {name} is joining")))
            .chain(behind.filter_map(|node| self.remark(node)));
        blockers.extend(ours.by_ref().take(LISTED));
        match ours.count() {
            0 => {}
            more => blockers.push(format!("and {more} more nodes")),
        }
        Ok(blockers)
    }

    /// Why something is where it is, or what it waits for.
    pub(crate) fn explain(&self, subject: &Subject) -> Result<Vec<String>, Error> {
        let mut lines = self.planner_state.explain(subject)?;
        if let Subject::Node(name) = subject {
            let node = self.placement().node_named(name)?;
            lines.extend(self.node_teardown(node.id));
            lines.extend(self.remark(node));
        }
        lines.extend(self.sightings.refusals.iter().cloned());
        Ok(lines)
    }

    /// The teardowns that may concern the collection, or else all.
    fn teardowns(&self, scope: Option<&Collection>) -> impl Iterator<Item = String> {
        let (placement, scope) = (self.placement(), scope.map(Collection::id));
        let collections = placement.tearing_down.iter();
        let collections = collections
            .filter(move |&&id| scope.is_none_or(|scope| scope == id))
            .filter_map(|&id| placement.collection(id))
            .map(|c| format!("{}: what was released is being torn down", c.name()));
        let nodes = placement.meta.teardowns.keys();
        nodes
            .filter_map(|&node| self.node_teardown(node))
            .chain(collections)
    }

    fn node_teardown(&self, id: NodeId) -> Option<String> {
        self.placement().meta.teardowns.get(&id)?;
        let name = self.placement().node(id)?.name();
        Some(format!(
            "the assignments that node {name} has lost are being torn down"
        ))
    }

    /// Whether the node holds nothing, by the state's account and its own, and will be given nothing.
    pub(crate) fn safe_to_stop(&self, id: NodeId) -> bool {
        let placement = self.placement();
        let idle = |node: &Node| !node.takes_work() && self.remark(node).is_none();
        !placement.holdings.contains_key(&id) && placement.node(id).is_some_and(idle)
    }

    fn remark(&self, node: &Node) -> Option<String> {
        let name = node.name();
        if self.sightings.unreported.contains(&node.id) {
            return Some(format!("the leader waits to hear from node {name}"));
        }
        let last_resorts = || {
            self.last_resorts
                .get_or_init(|| self.planner_state.last_copy_holders())
        };
        if !node.is_up() && last_resorts().contains(node.id) {
            return Some(format!(
                "routers may still read from node {name}, until its channels have complete routes again"
            ));
        }
        let extras = self.sightings.extras.get(&node.id)?;
        Some(format!(
            "node {name} still has {extras} assignments that have ended"
        ))
    }
}
