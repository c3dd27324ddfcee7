//! Methods of `World` for scripted failure tests: steps by node name, and queries of the history.

use std::collections::BTreeMap;
use std::time::Duration;

use super::network::Direction;
use super::operator::{collection, load_edit, name};
use super::workers::ProcessId;
use super::world::{World, ms};
use crate::chaos::checks;
use crate::chaos::checks::held::HeldItems;
use crate::chaos::history::{Entry, Event};
use crate::model::change::{Change, NewSegment, NodeAction};
use crate::model::{ClusterVersion, Kind, NodeSpec};
use crate::state::State;

/// The default lease, and the same with the leader's margin.
pub(super) const LEASE: Duration = ms(5000);
pub(super) const LEASE_AND_MARGIN: Duration = ms(5350);
/// The longest that an election takes here.
pub(super) const ELECTION: Duration = ms(600);
/// For a few commits and messages, each at its slowest.
pub(super) const SLACK: Duration = ms(700);

impl World {
    /// Runs a script under several seeds, each followed by the checks of placement.
    pub fn scenario(script: impl Fn(&mut Self)) {
        for seed in 0..4 {
            let mut world = Self::new(seed, ClusterVersion::LATEST);
            world.elect();
            script(&mut world);
            world.record(Event::FaultsEnded);
            world.settled();
            world.record(Event::Settled);
            world.run_for(LEASE);
            // A script exercises only some of the checks, so those that saw no case are skipped.
            let verdicts = checks::run_checks(&world.history, checks::PLACEMENT).into_iter();
            for verdict in verdicts.filter(|verdict| verdict.checked != Some(0)) {
                assert_eq!(verdict.failure(), None, "with seed {seed}");
            }
        }
    }

    /// Starts workers `w1`, `w2`..., creates the collection `books`, and waits until it settles.
    pub fn serve(&mut self, workers: u32, channels: u32, segments: u32) {
        (1..=workers).for_each(|number| self.start(&format!("w{number}")));
        self.create("books", channels, segments);
        self.settled();
    }

    pub fn start(&mut self, node: &str) {
        self.start_worker(NodeSpec::new(name(node)));
    }

    /// Creates a collection, and loads it if it has segments.
    pub fn create(&mut self, text: &str, channels: u32, segments: u32) {
        let create = Change::CreateCollection {
            name: collection(text),
            channels,
            properties: Default::default(),
        };
        self.change(create).unwrap();
        let segment = |n| NewSegment {
            name: name(&format!("s{n}")),
            channel: n % channels,
            rows: 100,
            uses: Default::default(),
        };
        if segments > 0 {
            let add = (0..segments).map(segment).collect();
            assert!(self.load(collection(text), add, load_edit(1)));
        }
    }

    pub fn act(&mut self, node: &str, action: NodeAction) {
        let name = name(node);
        self.change(Change::Node { name, action }).unwrap();
    }

    /// Delays the node's messages in one direction, until `span` from now.
    pub fn delay(&mut self, node: &str, direction: Direction, span: Duration) {
        self.network.link(&name(node), direction).delayed_until = self.now() + span;
    }

    /// Loses the node's messages in both directions for `span`.
    pub fn partition(&mut self, node: &str, span: Duration) {
        for direction in [Direction::ToLeader, Direction::ToWorker] {
            self.network.link(&name(node), direction).lost_until = self.now() + span;
        }
    }

    /// Replaces the cluster with one that is restored from `backup`.
    pub fn restore(&mut self, mut backup: State) {
        backup.jump(1 << 20);
        self.end_leader(self.log.term(), true);
        self.log.replace_state(backup);
        self.log.restores += 1;
        self.elect();
    }

    /// Restarts the cluster on a copy of its data from `term`, which raises no epoch.
    pub fn roll_back(&mut self, copy: State, term: u64) {
        self.end_leader(self.log.term(), false);
        self.log.replace_state(copy);
        self.log.set_term(term);
        self.elect();
    }

    #[track_caller]
    pub fn settled(&mut self) {
        // A worker that was just started is unknown until its hello arrives.
        self.run_for(ms(200));
        assert_eq!(self.settle(ms(200_000)), Ok(()));
    }

    /// The node's newest live process.
    pub fn process(&self, node: &str) -> ProcessId {
        self.workers.live_on(node).pop().unwrap()
    }

    pub fn kill(&mut self, node: &str) {
        self.kill_worker(self.process(node), true);
    }

    /// How many items of `kind` each running worker holds, according to its own events.
    pub fn holders(&self, kind: Kind) -> BTreeMap<&str, usize> {
        let mut held = HeldItems::default();
        (self.history.entries().iter()).for_each(|entry| held.follow(&entry.event));
        let count = |id| {
            let process = self.workers.in_history(id);
            let count = held.by(&process).filter(|item| item.kind == kind).count();
            (count > 0).then(|| (self.workers.node_of(id).as_str(), count))
        };
        self.workers.live().into_iter().filter_map(count).collect()
    }

    pub fn owners(&self) -> Vec<(&str, usize)> {
        self.holders(Kind::Owner).into_iter().collect()
    }

    pub fn since(&self, moment: Duration) -> impl Iterator<Item = &Entry> {
        let entries = self.history.entries().iter();
        entries.filter(move |entry| ms(entry.at_ms + 1) > moment)
    }

    /// How many were acquired, released and lost since `moment`, of the kinds that `counts` takes.
    pub fn moves_of(&self, moment: Duration, counts: impl Fn(Kind) -> bool) -> [usize; 3] {
        let mut moves = [0; 3];
        for entry in self.since(moment) {
            match &entry.event {
                Event::Acquired { item, .. } if counts(item.kind) => moves[0] += 1,
                Event::Released { item, .. } if counts(item.kind) => moves[1] += 1,
                Event::Lost { item, .. } if counts(item.kind) => moves[2] += 1,
                _ => {}
            }
        }
        moves
    }

    pub fn moves(&self, moment: Duration) -> [usize; 3] {
        self.moves_of(moment, |_| true)
    }

    pub fn deaths(&self, moment: Duration) -> usize {
        self.since(moment)
            .filter(|entry| matches!(entry.event, Event::Down { .. }))
            .count()
    }

    /// Advances the clock, and returns a time later than every event so far.
    pub fn mark(&mut self) -> Duration {
        self.run_for(ms(2));
        self.now()
    }

    pub fn commands_sent(&self) -> (usize, usize) {
        (self.leaders.loads_sent, self.leaders.releases_sent)
    }

    pub fn safe_to_stop(&mut self, node: &str) -> bool {
        let id = self.placement().node_record(node).unwrap().id;
        self.leader_view().is_some_and(|view| view.safe_to_stop(id))
    }
}
