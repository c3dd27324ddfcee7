//! What `wait`, `explain` and `node list` read: the state and the plan, with what only the leader knows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use super::refusals::Refusal;
use crate::model::{Amounts, CollectionName, Error, Name};
use crate::plan::{NodeLoad, PlannerState, Subject};
use crate::state::Placement;
use crate::state::placement::{Collection, Item, Node, NodeId, NodeSet};

/// How many teardowns, and how many nodes, a list of blockers names.
const LISTED: usize = 10;

/// The cluster as of one moment after it was asked for. Its methods may walk the whole placement,
/// so call them off the runtime.
pub(crate) struct LeaderView {
    planner_state: PlannerState,
    unrecorded: Arc<Unrecorded>,
    last_copy_holders: OnceLock<NodeSet>,
}

/// What the leader knows of the nodes, and the state does not.
pub(super) struct Unrecorded {
    /// The nodes whose registration has yet to be recorded, each with its service.
    pub joining: BTreeMap<Name, Name>,
    /// Nodes that are up, but whose holdings or whose `Stopping` have yet to be recorded.
    pub unreported: BTreeSet<NodeId>,
    /// The planner lists these among its own blockers.
    pub unreachable: BTreeSet<NodeId>,
    /// How many things each node holds that the state lacks.
    pub extras: BTreeMap<NodeId, usize>,
    /// The kinds of proposal that the state machine is refusing.
    pub refusals: Vec<Refusal>,
    /// The services whose commands have been stopped, each with the cause.
    pub service_rollbacks: BTreeMap<Name, Error>,
}

impl LeaderView {
    pub(crate) fn unreachable(&self) -> NodeSet {
        self.unrecorded.unreachable.iter().copied().collect()
    }

    pub(crate) fn is_unreachable(&self, node: NodeId) -> bool {
        self.unrecorded.unreachable.contains(&node)
    }

    pub(super) fn new(planner_state: PlannerState, unrecorded: Unrecorded) -> Self {
        Self {
            planner_state,
            unrecorded: Arc::new(unrecorded),
            last_copy_holders: OnceLock::new(),
        }
    }

    /// The same view, in which segments that were added after `Meta::last_id` had this value block nothing. Otherwise
    /// a wait might never end while owners keep committing.
    pub(crate) fn without_segments_after(&self, last_id: u64) -> Self {
        Self {
            planner_state: self.planner_state.clone().without_segments_after(last_id),
            unrecorded: self.unrecorded.clone(),
            last_copy_holders: self.last_copy_holders.clone(),
        }
    }

    pub(crate) fn placement(&self) -> &Placement {
        self.planner_state.placement()
    }

    pub(crate) fn node_load(&self, node: NodeId) -> NodeLoad {
        self.planner_state.node_load(node)
    }

    /// What the item uses, or is expected to.
    pub(crate) fn uses(&self, collection: &Collection, item: Item) -> Amounts {
        self.planner_state.uses(collection, item)
    }

    /// What the collection, or else the whole cluster, waits for. An empty list means that it has settled.
    pub(crate) fn blockers(
        &self,
        collection: Option<&CollectionName>,
    ) -> Result<Vec<String>, Error> {
        let scope = collection.map(|name| self.placement().collection_named(name));
        let (scope, planned) = (scope.transpose()?, self.planner_state.blockers(collection)?);
        Ok(self.blockers_in(scope.map(|c| c.info.service()), scope, planned))
    }

    /// The same for one service.
    pub(crate) fn service_blockers(&self, service: &Name) -> Result<Vec<String>, Error> {
        self.placement().check_service_exists(service)?;
        let planned = self.planner_state.service_blockers(service, None)?;
        Ok(self.blockers_in(Some(service), None, planned))
    }

    /// Adds what only the leader knows to the `planned` blockers.
    fn blockers_in(
        &self,
        service: Option<&Name>,
        scope: Option<&Collection>,
        planned: Vec<String>,
    ) -> Vec<String> {
        let placement = self.placement();
        let mut blockers = [self.rollbacks(service), self.refusals(service), planned].concat();
        blockers.extend(self.teardowns(service, scope).take(LISTED));
        let in_service = |other: &Name| service.is_none_or(|service| service == other);
        let in_scope = |node: &&Node| {
            let mut held = placement.held_by(node.id);
            in_service(node.service())
                && scope.is_none_or(|scope| held.any(|(_, held)| held.collection == scope.id()))
        };
        let known = &self.unrecorded;
        let pending = (known.unreported.difference(&known.unreachable))
            .chain(known.extras.keys().filter(|_| scope.is_none()))
            .filter_map(|&node| placement.node(node))
            .filter(in_scope)
            .filter_map(|node| self.node_blocker(node));
        let joining = known.joining.iter();
        let joining = joining.filter(|(_, service)| in_service(service));
        let mut nodes = (joining.map(|(name, _)| format!("node {name} is joining"))).chain(pending);
        blockers.extend(nodes.by_ref().take(LISTED));
        match nodes.count() {
            0 => {}
            more => blockers.push(format!("and {more} more nodes")),
        }
        blockers
    }

    /// What keeps a node from being ready. An empty list means that it is up, and serves all that it should.
    pub(crate) fn node_blockers(&self, name: &Name) -> Vec<String> {
        let record = self.placement().node_record(name.as_str());
        let Some(node) = record.filter(|node| !node.is_removed()) else {
            return vec![format!("no node {name} has joined: `node list` lists them")];
        };
        let mut blockers = self.planner_state.node_blockers(node.id);
        if self.unrecorded.joining.contains_key(name)
            || self.unrecorded.unreported.contains(&node.id)
        {
            blockers.push(format!("the leader waits to hear from node {name}"));
        }
        blockers
    }

    /// Why something is where it is, or what it waits for.
    pub(crate) fn explain(&self, subject: &Subject) -> Result<Vec<String>, Error> {
        let mut lines = self.planner_state.explain(subject)?;
        let mut service = None;
        if let Subject::Node(name) = subject {
            let node = self.placement().node_named(name)?;
            lines.extend(self.node_teardown(node.id));
            lines.extend(self.node_blocker(node));
            service = Some(node.service());
            lines.extend(self.rollbacks(service));
        } else if let Subject::Collection(name)
        | Subject::Channel(name, _)
        | Subject::Segment(name, _) = subject
        {
            let collection = self.placement().collection_named(name)?;
            service = Some(collection.info.service());
            lines.extend(self.rollbacks(service));
        }
        lines.extend(self.refusals(service));
        Ok(lines)
    }

    /// A sentence for each kind of proposal that is being refused, and that concerns the service, or else any.
    fn refusals(&self, service: Option<&Name>) -> Vec<String> {
        let concerns = |refusal: &&Refusal| {
            let refused = &refusal.services;
            refused.is_empty() || service.is_none_or(|name| refused.contains(name))
        };
        let refusals = self.unrecorded.refusals.iter().filter(concerns);
        refusals.map(|refusal| refusal.sentence.clone()).collect()
    }

    /// Why the service, or else any service, gets no commands.
    fn rollbacks(&self, service: Option<&Name>) -> Vec<String> {
        let all = self.unrecorded.service_rollbacks.iter();
        let own = all.filter(|(name, _)| service.is_none_or(|service| service == *name));
        own.map(|(_, error)| error.to_string()).collect()
    }

    /// The teardowns that may concern the collection, or else the service, or else all.
    fn teardowns<'a>(
        &'a self,
        service: Option<&'a Name>,
        scope: Option<&Collection>,
    ) -> impl Iterator<Item = String> + use<'a> {
        let (placement, scope) = (self.placement(), scope.map(Collection::id));
        let in_service = move |other: &Name| service.is_none_or(|service| service == other);
        let collections = placement.tearing_down.iter();
        let collections = collections
            .filter(move |&&id| scope.is_none_or(|scope| scope == id))
            .filter_map(move |&id| placement.collection(id))
            .filter(move |c| in_service(c.info.service()))
            .map(|c| format!("{}: what was released is being torn down", c.name()));
        let nodes = placement.meta.teardowns.keys();
        nodes
            .filter(move |&&node| in_service(placement.service_of_node(node)))
            .filter_map(move |&node| self.node_teardown(node))
            .chain(collections)
    }

    fn node_teardown(&self, id: NodeId) -> Option<String> {
        self.placement().meta.teardowns.get(&id)?;
        let name = self.placement().node(id)?.name();
        Some(format!(
            "the assignments that node {name} has lost are being torn down"
        ))
    }

    /// Whether the node holds nothing, according to both the state and the node, and will be given nothing.
    pub(crate) fn safe_to_stop(&self, id: NodeId) -> bool {
        let placement = self.placement();
        let idle = |node: &Node| !node.takes_work() && self.node_blocker(node).is_none();
        !placement.holdings.contains_key(&id) && placement.node(id).is_some_and(idle)
    }

    fn node_blocker(&self, node: &Node) -> Option<String> {
        let name = node.name();
        if self.unrecorded.unreported.contains(&node.id) {
            return Some(format!("the leader waits to hear from node {name}"));
        }
        let holders = || self.planner_state.last_copy_holders();
        if !node.is_up()
            && self
                .last_copy_holders
                .get_or_init(holders)
                .contains(node.id)
        {
            return Some(format!(
                "routers may still read from node {name}, until its channels have complete routes again"
            ));
        }
        let extras = self.unrecorded.extras.get(&node.id)?;
        Some(format!(
            "node {name} still has {extras} assignments that have ended"
        ))
    }
}
