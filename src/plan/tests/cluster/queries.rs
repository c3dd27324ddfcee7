//! Reads a cluster's state, and asserts on what it tells users.

use std::sync::Arc;

use super::driver::{Cluster, Placed};
use super::invariants::serving_replicas;
use super::values::{C, name, named};
use crate::model::Kind;
use crate::model::change::Change;
use crate::plan::{DryRun, PlannerState, Subject, dry_run};
use crate::state::placement::{Collection, Node, NodeId, Reason, Replica, Slot, Totals};

impl Cluster {
    pub fn planner_state(&self) -> PlannerState {
        self.planner.planner_state()
    }

    pub fn explain(&self, subject: Subject) -> Vec<String> {
        self.planner_state().explain(&subject).unwrap()
    }

    #[track_caller]
    pub fn assert_explained(&self, subject: Subject, words: &str) {
        assert_any_contains(&self.explain(subject), words);
    }

    pub fn blockers(&self) -> Vec<String> {
        self.planner_state().blockers(None).unwrap()
    }

    #[track_caller]
    pub fn assert_blocked_by(&self, words: &str) {
        assert_any_contains(&self.blockers(), words);
    }

    #[track_caller]
    pub fn assert_not_blocked(&self, collection: &str) {
        let blockers = self.planner_state().blockers(Some(&named(collection)));
        assert_eq!(blockers.unwrap(), [""; 0]);
    }

    pub fn dry_run(&self, change: Change) -> DryRun {
        let mut after = self.placement.clone();
        after.change(0, change).unwrap();
        dry_run(&self.placement, &after, 0)
    }

    pub fn id(&self, node: &str) -> NodeId {
        self.placement.node_record(node).unwrap().id
    }

    pub fn name_of(&self, node: NodeId) -> String {
        self.placement.node(node).unwrap().name().to_string()
    }

    pub fn collection(&self, collection: &str) -> &Collection {
        self.placement.collection_named(&named(collection)).unwrap()
    }

    /// The replicas of the collection [`C`].
    pub fn replicas(&self) -> impl Iterator<Item = &Replica> {
        self.collection(C).replicas.values().map(Arc::as_ref)
    }

    /// The slots of the collection [`C`].
    pub fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.collection(C).slots.values()
    }

    /// In the order of joining.
    pub fn nodes_up(&self) -> impl Iterator<Item = &Node> {
        let nodes = self.placement.nodes.values();
        nodes.filter(|node| node.is_up()).map(Arc::as_ref)
    }

    /// How many assignments of this kind each node that is up has.
    pub fn counts(&self, kind: Kind) -> Vec<u64> {
        let totals = self.nodes_up().map(|node| self.placement.totals(node.id));
        let count = |totals: Totals| match kind {
            Kind::Owner => totals.owners,
            Kind::Reader => totals.readers,
            Kind::Segment => totals.segments,
        };
        totals.map(count).collect()
    }

    /// How many rows each node that is up has.
    pub fn rows(&self) -> Vec<u64> {
        let totals = self.nodes_up().map(|node| self.placement.totals(node.id));
        totals.map(|totals| totals.rows).collect()
    }

    /// How many assignments the node has, of any kind and in any phase.
    pub fn held(&self, node: &str) -> usize {
        self.placement.held_by(self.id(node)).count()
    }

    pub fn holds_nothing(&self, node: &str) -> bool {
        self.held(node) == 0
    }

    pub fn group_size(&self, group: &str) -> usize {
        self.placement.group_members(&name(group)).count()
    }

    /// How many replicas have a complete route for every channel.
    pub fn serving_replicas(&self, collection: &str) -> usize {
        serving_replicas(self.collection(collection))
    }

    /// The nodes and what they hold, for the message of a failed test.
    pub fn dump(&self) -> String {
        let mut lines = vec![format!("{:?}", self.placement.meta.settings.balancer)];
        for node in self.nodes_up() {
            let states = (node.takes_work(), node.is_draining(), node.is_streaming());
            let (id, group, spec) = (node.id.0, &node.group, &node.spec);
            lines.push(format!(
                "{id}: {group:?}, (takes work, draining, streaming) = {states:?}, {spec:?}"
            ));
        }
        for collection in self.placement.collections.values() {
            let slots = collection.slots.iter().map(|(&item, slot)| {
                let rows = collection.segment(item).map_or(0, |segment| segment.rows);
                let nodes: Vec<_> = slot.assignments.iter().map(|a| a.node.0).collect();
                let pin = slot.pin.as_ref().map_or("", |_| "pin");
                let failed = slot.failure.as_ref().map_or("", |_| "failed");
                let (kind, channel) = (item.kind(), item.channel());
                format!("{kind:.1}{channel}x{rows}{nodes:?}{pin}{failed}")
            });
            let slots = slots.collect::<Vec<_>>().join(" ");
            lines.push(format!("{:?}: {slots}", collection.id()));
            let replicas = collection.replicas.values();
            lines.extend(replicas.map(|replica| format!("  {replica:?}")));
        }
        lines.join("\n")
    }
}

#[track_caller]
fn assert_any_contains(lines: &[String], words: &str) {
    let found = lines.iter().any(|line| line.contains(words));
    assert!(found, "no {words:?} in {lines:#?}");
}

/// Asserts that every one of these steps was taken for `reason`.
#[track_caller]
pub(crate) fn assert_reason(placed: &[Placed], reason: Reason) {
    let others = placed.iter().filter(|placed| placed.reason != reason);
    let others: Vec<_> = others.collect();
    assert!(others.is_empty(), "not for {reason:?}: {others:#?}");
}

/// The steps that took an item of this kind from one node to another.
pub(crate) fn moves(placed: &[Placed], kind: Kind) -> Vec<&Placed> {
    placed
        .iter()
        .filter(|placed| placed.from.is_some() && placed.item.kind() == kind)
        .collect()
}
