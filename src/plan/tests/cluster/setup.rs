//! Builds the state that a test starts from.

use super::driver::Cluster;
use super::values::{bounds, name};
use crate::model::{ClusterVersion, Kind};
use crate::state::placement::{ClusterStep, CollectionPlan, Decision, Reason, Step};

impl Cluster {
    /// With the nodes `w1` to `w{nodes}`.
    pub fn of(nodes: usize) -> Self {
        let mut cluster = Self::at_version(ClusterVersion::LATEST);
        cluster.join_numbered(1..=nodes);
        cluster
    }

    /// Creates a collection with segments of these sizes, and asks to load it. Plans nothing yet.
    pub fn create_loaded(
        &mut self,
        collection: &str,
        channels: u32,
        replicas: u32,
        sizes: impl IntoIterator<Item = u64>,
    ) {
        self.create(collection, channels);
        self.add_segments(collection, sizes);
        self.load(collection, replicas, &[]);
    }

    /// Like [`Self::create_loaded`], and then settles.
    pub fn serve(
        &mut self,
        collection: &str,
        channels: u32,
        replicas: u32,
        sizes: impl IntoIterator<Item = u64>,
    ) {
        self.create_loaded(collection, channels, replicas, sizes);
        self.settle();
    }

    /// Applies steps as if the planner had decided them.
    pub fn force(&mut self, collection: &str, steps: Vec<Step>) {
        let info = &self.collection(collection).info;
        let plan = CollectionPlan {
            collection: info.id,
            version: info.version,
            steps,
        };
        self.force_decision(Vec::new(), vec![plan]);
    }

    fn force_decision(&mut self, cluster: Vec<ClusterStep>, collections: Vec<CollectionPlan>) {
        let decision = Decision {
            topology: self.placement.meta.topology,
            cluster,
            collections,
            ..Decision::default()
        };
        assert_eq!(self.placement.decide(0, decision), 0);
    }

    /// Puts the nodes `wN` with these numbers into a group whose bounds are their count. Starts
    /// those that are new.
    pub fn fill_group(&mut self, group: &str, numbers: &[u32]) {
        let size = numbers.len() as u32;
        self.set_group(group, bounds(size, size));
        for number in numbers {
            let node = format!("w{number}");
            if self.placement.node_record(&node).is_none() {
                self.join(&node);
            }
            let step = ClusterStep::SetGroup {
                node: self.id(&node),
                group: name(group),
                reason: Reason::GroupJoin,
            };
            self.force_decision(vec![step], Vec::new());
        }
    }

    /// Pauses balancing, and puts a collection's items of one kind, in order, on `w1`, `w2` and so
    /// on: as many on each as `counts` says.
    pub fn arrange(&mut self, collection: &str, kind: Kind, counts: &[usize]) {
        self.pause_balance(None);
        self.settle();
        let slots = self.collection(collection).slots.keys();
        let items = slots.filter(|item| item.kind() == kind);
        let nodes = (1..)
            .zip(counts)
            .flat_map(|(number, &count)| vec![self.id(&format!("w{number}")); count]);
        let reason = Reason::Pinned;
        let place = |(&item, node)| Step::Place { item, node, reason };
        let steps = items.zip(nodes).map(place).collect();
        self.force(collection, steps);
        self.settle();
    }

    /// Serves a one-channel collection with segments of these sizes on each node, balancing paused.
    pub fn arrange_rows(&mut self, collection: &str, rows: &[&[u64]]) {
        self.pause_balance(None);
        self.serve(collection, 1, 1, rows.concat());
        let counts: Vec<_> = rows.iter().map(|rows| rows.len()).collect();
        self.arrange(collection, Kind::Segment, &counts);
    }
}
