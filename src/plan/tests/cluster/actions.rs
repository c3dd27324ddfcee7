//! What happens to nodes, and what operators do.

use super::driver::{Cluster, Placed};
use super::values::{load_change, name, named, node_change, segments_change};
use crate::model::change::{Change, NewSegment, NodeAction, Selection, ServiceSpec};
use crate::model::{
    Checker, ClusterVersion, Error, ErrorKind, Group, NodeSpec, STREAMING_LABEL, Setting,
};
use crate::state::placement::{Countdown, Fact};

impl Cluster {
    /// Does the same to several nodes, as in `cluster.each(["w1", "w2"], Cluster::drain)`.
    pub fn each<'a>(
        &mut self,
        nodes: impl IntoIterator<Item = &'a str>,
        action: impl Fn(&mut Self, &str),
    ) {
        nodes.into_iter().for_each(|node| action(self, node));
    }

    /// Starts a node, or restarts it if it is up.
    pub fn join(&mut self, node: &str) {
        self.join_as(node, |_| {});
    }

    /// Starts the nodes `wN` with these numbers.
    pub fn join_numbered(&mut self, numbers: impl IntoIterator<Item = usize>) {
        for number in numbers {
            self.join(&format!("w{number}"));
        }
    }

    pub fn join_streaming(&mut self, node: &str) {
        self.join_as(node, |spec| {
            _ = spec.labels.insert(STREAMING_LABEL.into(), "1".into())
        });
    }

    pub fn join_as(&mut self, node: &str, edit: impl FnOnce(&mut NodeSpec)) {
        let mut spec = Box::new(NodeSpec::new(name(node)));
        spec.ranges = self.placement.version() >= ClusterVersion::V2;
        edit(&mut spec);
        let incarnation = self.next_incarnation();
        self.observe(Fact::Registered {
            spec,
            incarnation,
            stopping: false,
            opens_window: false,
        });
    }

    /// The node dies, and its lease expires.
    pub fn kill(&mut self, node: &str) {
        let node = self.placement.node_record(node).unwrap();
        self.seen.unreachable.remove(&node.id);
        self.observe(Fact::LeaseEnded {
            node: node.id,
            incarnation: node.incarnation,
            goodbye: false,
        });
    }

    /// Sends SIGTERM. The node stays up until it is killed.
    pub fn stop(&mut self, node: &str) {
        let node = self.placement.node_record(node).unwrap();
        self.observe(Fact::Stopping {
            node: node.id,
            incarnation: node.incarnation,
        });
    }

    /// Sends SIGTERM to a node that has a grace period.
    pub fn stop_for_restart(&mut self, node: &str) {
        let node = self.placement.node_record(node).unwrap();
        self.observe(Fact::Restarting {
            node: node.id,
            incarnation: node.incarnation,
            grace_ms: 60_000,
        });
    }

    /// Stops a node that has a grace period, lets it be emptied, and has it exit.
    pub fn take_down(&mut self, node: &str) {
        self.stop_for_restart(node);
        self.run_until_idle();
        assert!(self.holds_nothing(node), "{}", self.dump());
        self.kill(node);
        self.run_until_idle();
    }

    /// Every unused permit and every grace period runs out.
    pub fn end_countdowns(&mut self) {
        for (node, Countdown { id, .. }) in Vec::from_iter(self.placement.countdowns()) {
            let countdown = Countdown { id, left_ms: 0 };
            self.observe(Fact::TimeLeft { node, countdown });
        }
    }

    /// The error is the refusal's message.
    pub fn permit(&mut self, nodes: &[&str]) -> Result<(), String> {
        let (nodes, ttl_ms) = (nodes.iter().map(|node| name(node)).collect(), 60_000);
        let result = self.try_change(Change::Permit { nodes, ttl_ms });
        result.map(drop).map_err(|error| error.to_string())
    }

    pub fn set_max_unavailable(&mut self, budget: &str) {
        let max_unavailable = Some(budget.parse().unwrap());
        let (name, spec) = (name("default"), ServiceSpec { max_unavailable });
        self.change(Change::SetService { name, spec });
    }

    /// The leader stops hearing from the node, whose lease has not expired yet.
    pub fn disconnect(&mut self, node: &str) {
        self.seen.unreachable.insert(self.id(node));
    }

    pub fn reconnect_all(&mut self) {
        self.seen.unreachable.clear();
    }

    pub fn observe(&mut self, fact: Fact) {
        self.placement.observe(self.seen.wall_ms, vec![fact]);
        self.placement.finish_teardown();
    }

    pub fn try_change(&mut self, change: Change) -> Result<Vec<String>, Error> {
        let warnings = self.placement.change(self.seen.wall_ms, change)?;
        self.placement.finish_teardown();
        Ok(warnings)
    }

    pub fn change(&mut self, change: Change) {
        self.try_change(change).unwrap();
    }

    /// Applies a change, and returns only whether it was refused, and with what kind of error.
    pub fn outcome(&mut self, change: Change) -> Result<(), ErrorKind> {
        let result = self.try_change(change);
        result.map(drop).map_err(|error| error.kind())
    }

    pub fn act(&mut self, node: &str, action: NodeAction) {
        self.change(node_change(node, action));
    }

    pub fn drain(&mut self, node: &str) {
        self.act(node, NodeAction::Drain);
    }

    pub fn undrain(&mut self, node: &str) {
        self.act(node, NodeAction::Undrain);
    }

    pub fn cordon(&mut self, node: &str) {
        self.act(node, NodeAction::Cordon);
    }

    pub fn label(&mut self, node: &str, key: &str, value: Option<&str>) {
        let edit = (key.to_owned(), value.map(str::to_owned));
        self.act(node, NodeAction::Label([edit].into()));
    }

    pub fn set(&mut self, key: &str, value: &str) {
        let settings = vec![Setting::parse(key, value).unwrap()];
        self.change(Change::Configure { settings });
    }

    pub fn set_checker(&mut self, checker: Checker, enabled: bool) {
        self.change(Change::SetChecker { checker, enabled });
    }

    pub fn set_group(&mut self, group_name: &str, group: Group) {
        let name = name(group_name);
        self.change(Change::SetGroup { name, group });
    }

    pub fn create(&mut self, collection: &str, channels: u32) {
        let name = named(collection);
        self.change(Change::CreateCollection {
            name,
            channels,
            properties: Default::default(),
        });
    }

    pub fn load(&mut self, collection: &str, replicas: u32, groups: &[&str]) {
        self.change(load_change(collection, Some(replicas), groups));
    }

    /// Adds segments of these sizes, round-robin over the channels. A collection's first segments
    /// are named `s0`, `s1` and so on.
    pub fn add_segments(&mut self, collection: &str, sizes: impl IntoIterator<Item = u64>) {
        let existing = self.collection(collection);
        let first = if existing.channel_versions.is_empty() {
            0
        } else {
            self.placement.meta.last_id + 1_000_000
        };
        let add = (first..).zip(sizes).map(|(number, rows)| NewSegment {
            name: name(&format!("s{number}")),
            channel: (number % u64::from(existing.info.channels)) as u32,
            rows,
            uses: Default::default(),
        });
        self.change(segments_change(collection, add.collect(), &[]));
    }

    /// The operator's `move`, which pins what it moves.
    pub fn pin(&mut self, collection: &str, what: Selection, from: &str, to: Option<&str>) {
        self.change(Change::Move {
            collection: named(collection),
            what,
            from: name(from),
            to: to.map(name),
        });
    }

    pub fn pause_balance(&mut self, for_ms: Option<u64>) {
        self.change(Change::PauseBalance { for_ms });
    }

    /// Resumes balancing, and settles.
    pub fn balance(&mut self) -> Vec<Placed> {
        self.change(Change::ResumeBalance);
        self.settle()
    }
}
