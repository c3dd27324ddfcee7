//! What the trials share: a small cluster, and questions about its history.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::chaos::checks;
use crate::chaos::history::{Entry, Event};
pub(super) use crate::chaos::sim::network::Way;
pub(super) use crate::chaos::sim::operator::{collection, load_edit, name};
use crate::chaos::sim::workers::ProcessId;
pub(super) use crate::chaos::sim::world::{World, ms};
pub(super) use crate::model::change::{Change, NewSegment, NodeAction};
pub(super) use crate::model::{ClusterVersion, Kind, NodeSpec};

/// The default lease, and the same with the leader's margin.
pub(super) const T: Duration = ms(5000);
pub(super) const T_AND_MARGIN: Duration = ms(5350);
/// The longest that an election takes here.
pub(super) const E: Duration = ms(600);
/// For a few commits and messages, each at its slowest.
pub(super) const SLACK: Duration = ms(700);

/// Runs a trial under several timings, and then the checks that hold in every run.
pub(super) fn trial(script: impl Fn(&mut World)) {
    for seed in 0..4 {
        let mut world = World::new(seed, ClusterVersion::LATEST);
        world.elect();
        script(&mut world);
        world.record(Event::Calm);
        world.settled();
        world.record(Event::Settled);
        world.run_for(T);
        // A script gives work to only some of the checks, and asserts the rest of its point itself.
        let verdicts = checks::judge(&world.history, checks::PLACEMENT).into_iter();
        for verdict in verdicts.filter(|verdict| verdict.checked != Some(0)) {
            assert_eq!(
                verdict.violation, None,
                "{} with seed {seed}",
                verdict.check
            );
        }
    }
}

impl World {
    /// Workers `w1` and on, settled with the collection `books`, which is loaded if it has segments.
    pub(super) fn serve(&mut self, workers: u32, channels: u32, segments: u32) {
        (1..=workers).for_each(|number| self.start(&format!("w{number}")));
        self.create("books", channels, segments);
        self.settled();
    }

    pub(super) fn start(&mut self, node: &str) {
        self.start_worker(NodeSpec::new(name(node)));
    }

    pub(super) fn create(&mut self, text: &str, channels: u32, segments: u32) {
        self.change(Change::CreateCollection {
            name: collection(text),
            channels,
        })
        .unwrap();
        if segments > 0 {
            let segment = |n| NewSegment {
                name: name(&format!("s{n}")),
                channel: n % channels,
                rows: 100,
            };
            let add = (0..segments).map(segment).collect();
            self.change(Change::EditSegments {
                collection: collection(text),
                add,
                drop: Vec::new(),
            })
            .unwrap();
            self.change(Change::LoadCollection {
                name: collection(text),
                edit: load_edit(1),
            })
            .unwrap();
        }
    }

    pub(super) fn act(&mut self, node: &str, action: NodeAction) {
        self.change(Change::Node {
            name: name(node),
            action,
        })
        .unwrap();
    }

    #[track_caller]
    pub(super) fn settled(&mut self) {
        // A worker that was just started is unknown until its hello arrives.
        self.run_for(ms(200));
        assert_eq!(self.settle(ms(200_000)), Ok(()));
    }

    /// The node's newest live process.
    pub(super) fn process(&self, node: &str) -> ProcessId {
        let live = self.workers.live().into_iter();
        live.rev()
            .find(|&id| self.workers.node_of(id).as_str() == node)
            .unwrap()
    }

    pub(super) fn kill(&mut self, node: &str) {
        self.kill_worker(self.process(node), true);
    }

    /// How many of `kind` each live worker holds now, by its own account.
    pub(super) fn holders(&self, kind: Kind) -> BTreeMap<&str, usize> {
        let mut counts = BTreeMap::<_, usize>::new();
        for entry in self.history.entries() {
            match &entry.event {
                Event::Acquired { process, item, .. } if item.kind == kind => {
                    *counts.entry(process).or_default() += 1
                }
                Event::Released { process, item } | Event::Lost { process, item }
                    if item.kind == kind =>
                {
                    *counts.entry(process).or_default() -= 1;
                }
                Event::Ended { process } => _ = counts.remove(process),
                _ => {}
            }
        }
        counts
            .into_iter()
            .filter(|(_, count)| *count > 0)
            .map(|(process, count)| (&*process.node, count))
            .collect()
    }

    pub(super) fn owners(&self) -> Vec<(&str, usize)> {
        self.holders(Kind::Owner).into_iter().collect()
    }

    pub(super) fn since(&self, moment: Duration) -> impl Iterator<Item = &Entry> {
        self.history
            .entries()
            .iter()
            .filter(move |entry| ms(entry.at_ms + 1) > moment)
    }

    /// How many were acquired, released and lost since `moment`, of the kinds that `counts` takes.
    pub(super) fn moves_of(&self, moment: Duration, counts: impl Fn(Kind) -> bool) -> [usize; 3] {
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

    pub(super) fn moves(&self, moment: Duration) -> [usize; 3] {
        self.moves_of(moment, |_| true)
    }

    pub(super) fn deaths(&self, moment: Duration) -> usize {
        self.since(moment)
            .filter(|entry| matches!(entry.event, Event::Down { .. }))
            .count()
    }

    /// A moment that no earlier event shares.
    pub(super) fn mark(&mut self) -> Duration {
        self.run_for(ms(2));
        self.now
    }

    pub(super) fn commands_sent(&self) -> (usize, usize) {
        (self.leaders.loads_sent, self.leaders.releases_sent)
    }

    pub(super) fn safe_to_stop(&mut self, node: &str) -> bool {
        let id = self.placement().node_record(node).unwrap().id;
        self.survey().is_some_and(|survey| survey.safe_to_stop(id))
    }
}
