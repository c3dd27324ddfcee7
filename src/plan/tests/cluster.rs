//! The one helper of these tests. It checks the promises after every decision and every report.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::model::change::{Change, LoadEdit, NewSegment, NodeAction};
use crate::model::protocol::Load;
use crate::model::{
    CollectionName, Error, Group, Incarnation, Kind, LoadConfig, Name, NodeSpec, STREAMING_LABEL,
    Setting,
};
use crate::plan::{Observations, Planner, PlannerState, Subject};
use crate::state::Placement;
use crate::state::placement::{
    ClusterStep, Collection, CollectionPlan, Decision, Fact, Item, NodeId, Phase, Reason, Reported,
    Step, Totals,
};

/// The collection of tests that need only one.
pub(super) const C: &str = "c";
/// Time is let pass for this long to see whether anything more happens.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) fn name(text: &str) -> Name {
    Name::parse("test", text).unwrap()
}

pub(super) fn named(text: &str) -> CollectionName {
    text.parse().unwrap()
}

pub(super) fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<_> = items.into_iter().collect();
    items.sort();
    items
}

pub(super) fn config(replicas: Option<u32>, groups: &[&str]) -> LoadEdit {
    let groups = (!groups.is_empty()).then(|| groups.iter().map(|group| name(group)).collect());
    LoadEdit {
        inherit: false,
        set: LoadConfig { replicas, groups },
    }
}

pub(super) fn bounds(requests: u32, limits: u32) -> Group {
    Group {
        requests,
        limits,
        ..Group::default()
    }
}

/// A `Place` step that was applied.
#[derive(Clone, Debug)]
pub(super) struct Placed {
    pub item: Item,
    pub rows: u64,
    pub from: Option<String>,
    pub to: String,
    pub reason: Reason,
    pub at: Duration,
}

type Script = Box<dyn Fn(&str, &Load) -> bool>;

pub(super) struct Cluster {
    pub placement: Placement,
    pub planner: Planner,
    pub seen: Observations,
    pub placed: Vec<Placed>,
    /// Whether a node fails a load.
    pub fails: Script,
    /// Whether a node keeps a load, or a release, unanswered.
    pub stalls: Script,
    incarnations: u64,
}

impl Cluster {
    /// With the nodes `w1` to `w{nodes}`.
    pub(super) fn of(nodes: usize) -> Self {
        let mut cluster = Self {
            placement: Placement::new(crate::model::ClusterVersion::LATEST),
            planner: Planner::new(),
            seen: Observations::default(),
            placed: Vec::new(),
            fails: Box::new(|_, _| false),
            stalls: Box::new(|_, _| false),
            incarnations: 0,
        };
        (1..=nodes).for_each(|number| cluster.join(&format!("w{number}")));
        cluster
    }

    // What happens to nodes.

    pub(super) fn join(&mut self, node: &str) {
        self.join_as(node, |_| {});
    }

    pub(super) fn join_streaming(&mut self, node: &str) {
        self.join_as(node, |spec| {
            _ = spec.labels.insert(STREAMING_LABEL.into(), "1".into())
        });
    }

    pub(super) fn join_as(&mut self, node: &str, edit: impl FnOnce(&mut NodeSpec)) {
        let mut spec = Box::new(NodeSpec::new(name(node)));
        edit(&mut spec);
        self.incarnations += 1;
        self.observe(Fact::Registered {
            spec,
            incarnation: Incarnation(self.incarnations),
            stopping: false,
            opens_window: false,
        });
    }

    pub(super) fn kill(&mut self, node: &str) {
        let node = self.placement.node_record(node).unwrap();
        self.seen.unreachable.remove(&node.id);
        self.observe(Fact::LeaseEnded {
            node: node.id,
            incarnation: node.incarnation,
            goodbye: false,
        });
    }

    /// As by SIGTERM. The node stays up until it is killed.
    pub(super) fn stop(&mut self, node: &str) {
        let node = self.placement.node_record(node).unwrap();
        self.observe(Fact::Stopping {
            node: node.id,
            incarnation: node.incarnation,
        });
    }

    pub(super) fn observe(&mut self, fact: Fact) {
        self.placement.observe(self.seen.wall_ms, vec![fact]);
        self.placement.finish_teardown();
    }

    // What users do.

    pub(super) fn try_change(&mut self, change: Change) -> Result<Vec<String>, Error> {
        let warnings = self.placement.change(self.seen.wall_ms, change)?;
        self.placement.finish_teardown();
        Ok(warnings)
    }

    pub(super) fn change(&mut self, change: Change) {
        self.try_change(change).unwrap();
    }

    pub(super) fn act(&mut self, node: &str, action: NodeAction) {
        self.change(Change::Node {
            name: name(node),
            action,
        });
    }

    pub(super) fn label(&mut self, node: &str, key: &str, value: Option<&str>) {
        self.act(
            node,
            NodeAction::Label([(key.to_owned(), value.map(str::to_owned))].into()),
        );
    }

    pub(super) fn set(&mut self, key: &str, value: &str) {
        self.change(Change::Configure {
            settings: vec![Setting::parse(key, value).unwrap()],
        });
    }

    pub(super) fn set_group(&mut self, group: &str, config: Group) {
        self.change(Change::SetGroup {
            name: name(group),
            group: config,
        });
    }

    pub(super) fn create(&mut self, collection: &str, channels: u32) {
        self.change(Change::CreateCollection {
            name: named(collection),
            channels,
        });
    }

    pub(super) fn load(&mut self, collection: &str, replicas: u32, groups: &[&str]) {
        self.change(Change::LoadCollection {
            name: named(collection),
            edit: config(Some(replicas), groups),
        });
    }

    /// Deals segments of these sizes over the channels. The first ever are named `s0`, `s1`...
    pub(super) fn add_segments(&mut self, collection: &str, sizes: impl IntoIterator<Item = u64>) {
        let there = self.collection(collection);
        let first = if there.channel_versions.is_empty() {
            0
        } else {
            self.placement.meta.last_id + 1_000_000
        };
        let add = (first..).zip(sizes).map(|(number, rows)| NewSegment {
            name: name(&format!("s{number}")),
            channel: (number % u64::from(there.info.channels)) as u32,
            rows,
        });
        let add = add.collect();
        self.change(Change::EditSegments {
            collection: named(collection),
            add,
            drop: Vec::new(),
        });
    }

    /// Creates and loads a collection, and settles.
    pub(super) fn serve(
        &mut self,
        collection: &str,
        channels: u32,
        replicas: u32,
        sizes: impl IntoIterator<Item = u64>,
    ) {
        self.create(collection, channels);
        self.add_segments(collection, sizes);
        self.load(collection, replicas, &[]);
        self.settle();
    }

    /// Takes steps in the planner's place, to set a scene.
    pub(super) fn dictate(&mut self, collection: &str, steps: Vec<Step>) {
        let info = &self.collection(collection).info;
        let plan = CollectionPlan {
            collection: info.id,
            version: info.version,
            steps,
        };
        let decision = Decision {
            topology: self.placement.meta.topology,
            collections: vec![plan],
            ..Decision::default()
        };
        assert_eq!(self.placement.decide(0, decision), 0);
    }

    /// Joins nodes named by their numbers into a group that wants just them.
    pub(super) fn fill_group(&mut self, group: &str, numbers: &[u32]) {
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
            let decision = Decision {
                topology: self.placement.meta.topology,
                cluster: vec![step],
                ..Decision::default()
            };
            assert_eq!(self.placement.decide(0, decision), 0);
        }
    }

    /// Pauses balancing, and puts a collection's items of one kind, in order, on `w1`, `w2` and so
    /// on: as many on each as `counts` says.
    pub(super) fn arrange(&mut self, collection: &str, kind: Kind, counts: &[usize]) {
        self.change(Change::PauseBalance { for_ms: None });
        self.settle();
        let items = self
            .collection(collection)
            .slots
            .keys()
            .filter(|item| item.kind() == kind);
        let nodes = (1..)
            .zip(counts)
            .flat_map(|(number, &count)| vec![self.id(&format!("w{number}")); count]);
        let steps = items
            .zip(nodes)
            .map(|(&item, node)| Step::Place {
                item,
                node,
                reason: Reason::Pinned,
            })
            .collect();
        self.dictate(collection, steps);
        self.settle();
    }

    /// Serves a one-channel collection with segments of these sizes on each node, balancing paused.
    pub(super) fn arrange_rows(&mut self, collection: &str, rows: &[&[u64]]) {
        self.change(Change::PauseBalance { for_ms: None });
        self.serve(collection, 1, 1, rows.concat());
        self.arrange(
            collection,
            Kind::Segment,
            &rows.iter().map(|rows| rows.len()).collect::<Vec<_>>(),
        );
    }

    /// Resumes balancing, and settles.
    pub(super) fn balance(&mut self) -> Vec<Placed> {
        self.change(Change::ResumeBalance);
        self.settle()
    }

    // Time.

    /// One call of the planner.
    pub(super) fn plan(&mut self) -> Option<Decision> {
        self.planner.plan(&self.placement, &self.seen).decision
    }

    /// Plans and applies. Returns whether there was a decision.
    pub(super) fn decide(&mut self) -> bool {
        let Some(decision) = self.plan() else {
            return false;
        };
        self.apply(decision);
        true
    }

    pub(super) fn apply(&mut self, decision: Decision) {
        let before = self.placement.clone();
        assert_eq!(
            self.placement.decide(self.seen.wall_ms, decision.clone()),
            0,
            "void steps in {decision:?}"
        );
        self.placement.finish_teardown();
        for plan in &decision.collections {
            let collection = before.collection(plan.collection).unwrap();
            for step in &plan.steps {
                let &Step::Place { item, node, reason } = step else {
                    continue;
                };
                assert!(
                    !self.seen.unreachable.contains(&node) && !before.meta.window_open,
                    "{step:?}"
                );
                let totals = self.placement.totals(node);
                assert!(
                    totals.loading <= before.meta.settings.max_loads_per_node.into(),
                    "too many loads: {step:?}"
                );
                let max_rows = before
                    .node(node)
                    .unwrap()
                    .spec
                    .max_rows
                    .filter(|_| totals.held_rows > before.totals(node).held_rows);
                assert!(
                    max_rows.is_none_or(|max| totals.held_rows <= max),
                    "past max-rows: {step:?}"
                );
                let from = collection
                    .slots
                    .get(&item)
                    .and_then(|slot| slot.active())
                    .map(|a| self.name_of(a.node));
                let rows = collection.segment(item).map_or(0, |segment| segment.rows);
                self.placed.push(Placed {
                    item,
                    rows,
                    from,
                    to: self.name_of(node),
                    reason,
                    at: self.seen.now,
                });
            }
        }
        self.assert_routes_kept(&before);
    }

    /// The nodes answer all that they have been told. Returns whether there was anything.
    pub(super) fn answer(&mut self) -> bool {
        let before = self.placement.clone();
        for node in before
            .nodes
            .values()
            .filter(|node| !self.seen.unreachable.contains(&node.id))
        {
            let reports = before.held_by(node.id).filter_map(|(id, held)| {
                let reported = match held.phase {
                    Phase::Loading if held.item.is_owner() => Reported::Prepared,
                    Phase::Loading | Phase::Granted => Reported::Serving,
                    Phase::Releasing => Reported::Released,
                    _ => return None,
                };
                let load = before.load_command(id, held)?;
                let fails =
                    held.phase == Phase::Loading && (self.fails)(node.name().as_str(), &load);
                (!(self.stalls)(node.name().as_str(), &load)).then(|| {
                    (
                        id,
                        if fails {
                            Reported::Failed("disk on fire".into())
                        } else {
                            reported
                        },
                    )
                })
            });
            let mut facts = vec![Fact::Reports {
                node: node.id,
                incarnation: node.incarnation,
                reports: reports.collect(),
            }];
            let ended = before.fenced_incarnations(node.id).into_iter();
            facts.extend(ended.map(|incarnation| Fact::LeaseEnded {
                node: node.id,
                incarnation,
                goodbye: false,
            }));
            self.placement.observe(self.seen.wall_ms, facts);
            self.placement.finish_teardown();
        }
        self.assert_routes_kept(&before);
        before.holdings != self.placement.holdings
    }

    /// Decides until nothing more can be without an answer from a node.
    pub(super) fn decide_all(&mut self) {
        for _ in 0..10_000 {
            if !self.decide() && self.planner.next_work() != Some(self.seen.now) {
                return;
            }
        }
        panic!(
            "the planner never rests: {:#?}",
            self.planner_state().blockers(None)
        );
    }

    pub(super) fn pass(&mut self, time: Duration) {
        self.seen.now += time;
        self.seen.wall_ms += time.as_millis() as u64;
    }

    /// Lets `time` pass, with loads that take no time.
    pub(super) fn run_for(&mut self, time: Duration) {
        let end = self.seen.now + time;
        for _ in 0..10_000 {
            self.decide_all();
            if self.answer() {
                continue;
            }
            match self.planner.next_work().filter(|&time| time <= end) {
                Some(time) => self.pass(time - self.seen.now),
                None => return self.pass(end - self.seen.now),
            }
        }
        panic!(
            "the moves never end: {:?}",
            &self.placed[self.placed.len().saturating_sub(6)..]
        );
    }

    /// Runs until nothing is due soon. Returns what was placed on the way.
    pub(super) fn rest(&mut self) -> Vec<Placed> {
        let known = self.placed.len();
        for _ in 0..1_000 {
            self.run_for(Duration::ZERO);
            match self
                .planner
                .next_work()
                .filter(|&time| time <= self.seen.now + PATIENCE)
            {
                Some(time) => self.pass(time - self.seen.now),
                None => return self.placed[known..].to_vec(),
            }
        }
        panic!(
            "the moves never end: {:?}",
            &self.placed[self.placed.len().saturating_sub(6)..]
        );
    }

    /// Like [`Self::rest`], and nothing may be left waiting.
    #[track_caller]
    pub(super) fn settle(&mut self) -> Vec<Placed> {
        let placed = self.rest();
        assert_eq!(self.blockers(), [""; 0], "{}", picture(&self.placement));
        placed
    }

    /// Promise 3.
    fn assert_routes_kept(&self, before: &Placement) {
        for (id, old) in before
            .collections
            .iter()
            .filter(|&(id, old)| self.placement.collections.get(id) != Some(old))
        {
            let kept = self
                .placement
                .collection(*id)
                .map(served_channels)
                .unwrap_or_default();
            assert!(
                served_channels(old).is_subset(&kept),
                "{} lost a route",
                old.name()
            );
        }
    }

    // Looking.

    pub(super) fn planner_state(&self) -> PlannerState {
        self.planner.planner_state()
    }

    #[track_caller]
    pub(super) fn assert_explained(&self, subject: Subject, words: &str) {
        let sentences = self.planner_state().explain(&subject).unwrap();
        assert!(
            sentences.iter().any(|sentence| sentence.contains(words)),
            "no {words:?} in {sentences:#?}"
        );
    }

    pub(super) fn blockers(&self) -> Vec<String> {
        self.planner_state().blockers(None).unwrap()
    }

    #[track_caller]
    pub(super) fn assert_blocked_by(&self, words: &str) {
        let blockers = self.blockers();
        assert!(
            blockers.iter().any(|blocker| blocker.contains(words)),
            "no {words:?} in {blockers:#?}"
        );
    }

    pub(super) fn id(&self, node: &str) -> NodeId {
        self.placement.node_record(node).unwrap().id
    }

    pub(super) fn name_of(&self, node: NodeId) -> String {
        self.placement.node(node).unwrap().name().to_string()
    }

    pub(super) fn collection(&self, collection: &str) -> &Collection {
        self.placement.collection_named(&named(collection)).unwrap()
    }

    /// For each node that is up, in the order of joining.
    pub(super) fn counts(&self, kind: Kind) -> Vec<u64> {
        let totals = self
            .placement
            .nodes
            .values()
            .filter(|node| node.is_up())
            .map(|node| self.placement.totals(node.id));
        let count = |totals: Totals| match kind {
            Kind::Owner => totals.owners,
            Kind::Reader => totals.readers,
            Kind::Segment => totals.segments,
        };
        totals.map(count).collect()
    }

    pub(super) fn rows(&self) -> Vec<u64> {
        self.placement
            .nodes
            .values()
            .filter(|node| node.is_up())
            .map(|node| self.placement.totals(node.id).rows)
            .collect()
    }

    pub(super) fn holds_nothing(&self, node: &str) -> bool {
        self.placement.held_by(self.id(node)).next().is_none()
    }

    pub(super) fn group_size(&self, group: &str) -> usize {
        self.placement.group_members(&name(group)).count()
    }

    /// How many replicas have a complete route for every channel.
    pub(super) fn serving_replicas(&self, collection: &str) -> usize {
        let collection = self.collection(collection);
        collection
            .replicas
            .keys()
            .filter(|&&replica| crate::plan::check::replica::is_complete(collection, replica))
            .count()
    }
}

pub(super) fn served_channels(collection: &Collection) -> BTreeSet<u32> {
    let routes = collection
        .routes
        .keys()
        .filter(|&&(replica, channel)| collection.complete_route(replica, channel).is_some());
    routes.map(|&(_, channel)| channel).collect()
}

/// Those that took an item from one node to another.
pub(super) fn moves(placed: &[Placed], kind: Kind) -> Vec<&Placed> {
    placed
        .iter()
        .filter(|placed| placed.from.is_some() && placed.item.kind() == kind)
        .collect()
}

/// The nodes and what they hold, for the message of a failed test.
pub(super) fn picture(placement: &Placement) -> String {
    let mut lines = vec![format!("{:?}", placement.meta.settings.balancer)];
    for node in placement.nodes.values().filter(|node| node.is_up()) {
        let (spec, states) = (
            &node.spec,
            (node.takes_work(), node.is_draining(), node.is_streaming()),
        );
        lines.push(format!(
            "{} = {}: {:?}, (works, drains, streams) = {states:?}, {:?}, capacity {}, max {:?}",
            node.id.0, spec.name, node.group, spec.roles, spec.capacity, spec.max_rows
        ));
    }
    for collection in placement.collections.values() {
        let slots = collection.slots.iter().map(|(&item, slot)| {
            let rows = collection
                .segment(item)
                .map_or(String::new(), |segment| format!("x{}", segment.rows));
            let nodes: Vec<_> = slot.assignments.iter().map(|a| a.node.0).collect();
            let marks = [
                (slot.pin.is_some(), "pin"),
                (slot.failure.is_some(), "failed"),
            ];
            let marks: String = marks
                .iter()
                .filter(|mark| mark.0)
                .map(|mark| mark.1)
                .collect();
            format!("{:.1}{}{rows}{nodes:?}{marks}", item.kind(), item.channel())
        });
        lines.push(format!(
            "{:?}: {}",
            collection.id(),
            slots.collect::<Vec<_>>().join(" ")
        ));
        lines.extend(
            collection
                .replicas
                .values()
                .map(|replica| format!("  {replica:?}")),
        );
    }
    lines.join("\n")
}
