//! Drives the core directly, so that every order of registering, reading, stalling and seeking can happen.

use std::collections::BTreeMap;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tokio::sync::mpsc;

use crate::worker::dispatch::core::{ConsumerId, Core, Effect, Report};
use crate::worker::dispatch::subscription::Notice;
use crate::worker::dispatch::{DispatcherOptions, Entry, Record, Subscription};

const CHANNELS: u8 = 4;
const MAX_CONSUMERS: usize = 3;

#[derive(Clone, Debug)]
enum Step {
    /// A message for this channel, or a tick, which takes this many positions.
    Produce(Option<u8>, u64),
    /// A channel, from a position.
    Register(u8, usize),
    Deregister(usize),
    /// A reader takes up to this many records.
    Receive(usize, usize),
    /// A consumer reads up to this many records.
    Consume(usize, usize),
    HandleNotice,
    Wait(u64),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        8 => (proptest::option::weighted(0.7, 0..CHANNELS), 1..4u64).prop_map(|(channel, width)| Step::Produce(channel, width)),
        2 => (0..CHANNELS, any::<usize>()).prop_map(|(channel, from)| Step::Register(channel, from)),
        1 => any::<usize>().prop_map(Step::Deregister),
        6 => (any::<usize>(), 1..6usize).prop_map(|(reader, count)| Step::Receive(reader, count)),
        6 => (any::<usize>(), 1..8usize).prop_map(|(consumer, count)| Step::Consume(consumer, count)),
        5 => Just(Step::HandleNotice),
        3 => (1..150u64).prop_map(Step::Wait),
    ]
}

struct Reader {
    channel: u8,
    position: u64,
    subscription: Subscription,
}

struct World {
    core: Core,
    now: Duration,
    stream: Vec<Record>,
    readers: Vec<Reader>,
    registered: u64,
    /// Each open consumer's position, and whether it has been asked to read.
    consumers: BTreeMap<ConsumerId, (u64, bool)>,
    notices: (
        mpsc::UnboundedSender<Notice>,
        mpsc::UnboundedReceiver<Notice>,
    ),
}

impl World {
    fn new() -> Self {
        Self {
            core: Core::new(DispatcherOptions {
                max_consumers: MAX_CONSUMERS,
                ..DispatcherOptions::default()
            }),
            now: Duration::ZERO,
            stream: Vec::new(),
            readers: Vec::new(),
            registered: 0,
            consumers: BTreeMap::new(),
            notices: mpsc::unbounded_channel(),
        }
    }

    fn end(&self) -> u64 {
        self.stream.last().map_or(0, |record| record.end)
    }

    fn run(&mut self, step: Step) {
        match step {
            Step::Produce(channel, width) => {
                let end = self.end() + width;
                let entry = channel.map_or(Entry::Tick(end), |channel| {
                    Entry::message(vec![channel], end.to_string())
                });
                self.stream.push(Record::new(end, entry));
            }
            Step::Register(channel, from) => self.register(channel, from as u64 % (self.end() + 1)),
            Step::Deregister(reader) if !self.readers.is_empty() => {
                drop(self.readers.remove(reader % self.readers.len()))
            }
            Step::Receive(reader, count) if !self.readers.is_empty() => {
                self.receive(reader % self.readers.len(), count)
            }
            Step::Consume(consumer, count) if !self.consumers.is_empty() => {
                self.consume(consumer % self.consumers.len(), count)
            }
            Step::HandleNotice => {
                let Ok(notice) = self.notices.1.try_recv() else {
                    return;
                };
                self.core.on_notice(notice, self.now);
                self.advance();
            }
            Step::Wait(millis) => {
                self.now += Duration::from_millis(millis);
                if self.core.deadline().is_some_and(|at| at <= self.now) {
                    self.advance();
                }
            }
            _ => {}
        }
    }

    fn advance(&mut self) {
        for effect in self.core.advance(self.now) {
            match effect {
                Effect::Seek(id, position) => {
                    assert!(self.consumers.insert(id, (position, false)).is_none())
                }
                Effect::Read(id) => assert!(!std::mem::replace(
                    &mut self.consumers.get_mut(&id).unwrap().1,
                    true
                )),
                Effect::Close(id) => assert!(self.consumers.remove(&id).is_some()),
            }
        }
        assert!(self.consumers.len() <= MAX_CONSUMERS);
        let spins = self.core.deadline().is_some_and(|at| at <= self.now);
        assert!(!spins, "the delivery task would spin");
    }

    fn register(&mut self, channel: u8, position: u64) {
        self.registered += 1;
        let (subscription, outlet) = Subscription::new(self.registered, 3, self.notices.0.clone());
        let notice = Notice::Register {
            id: self.registered,
            channel: vec![channel].into(),
            position,
            keys: None,
            outlet,
        };
        assert!(self.notices.0.send(notice).is_ok());
        self.readers.push(Reader {
            channel,
            position,
            subscription,
        });
    }

    fn due(&self, reader: &Reader) -> Option<&Record> {
        self.stream
            .iter()
            .filter(|record| record.end > reader.position)
            .find(|record| match &record.entry {
                Entry::Message { channel, .. } => channel[0] == reader.channel,
                Entry::Tick(_) => true,
            })
    }

    fn receive(&mut self, reader: usize, count: usize) {
        for _ in 0..count {
            let Some(record) = self.readers[reader].subscription.try_recv().unwrap() else {
                return;
            };
            assert_eq!(Some(&record), self.due(&self.readers[reader]));
            self.readers[reader].position = record.end;
        }
    }

    fn consume(&mut self, nth: usize, count: usize) {
        let Some((&id, (position, wanted))) = self.consumers.iter_mut().nth(nth) else {
            return;
        };
        self.core.on_report(id, Report::Opened, self.now);
        let unread = self.stream.iter().filter(|record| record.end > *position);
        let records: Vec<_> = unread.take(count).cloned().collect();
        if let Some(last) = records.last().filter(|_| *wanted) {
            (*position, *wanted) = (last.end, false);
            self.core.on_report(id, Report::Records(records), self.now);
        }
        self.advance();
    }

    /// Lets everything run fairly, except the readers that are `stalled`, until the others have had all.
    fn settle(&mut self, stalled: impl Fn(usize) -> bool) {
        self.run(Step::Produce(None, 1));
        let running: Vec<_> = (0..self.readers.len())
            .filter(|reader| !stalled(*reader))
            .collect();
        for _ in 0..2000 {
            while !self.notices.1.is_empty() {
                self.run(Step::HandleNotice);
            }
            let is_done = |&reader: &usize| self.due(&self.readers[reader]).is_none();
            if running.iter().all(is_done) {
                return;
            }
            (0..MAX_CONSUMERS).for_each(|consumer| self.consume(consumer, 8));
            running.iter().for_each(|reader| self.receive(*reader, 8));
            self.run(Step::Wait(30));
        }
        panic!(
            "a channel that keeps reading never got its records: {:?}",
            self.core.stats()
        );
    }
}

#[test]
fn every_channel_gets_its_records_once_and_in_order_and_all_end_on_one_consumer() {
    let config = Config {
        cases: 400,
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..Config::default()
    };
    let seen = std::cell::Cell::new((0, 0));
    let history = (proptest::collection::vec(step(), 1..400), any::<u64>());
    let outcome = TestRunner::new(config).run(&history, |(steps, stalled)| {
        let mut world = World::new();
        steps.into_iter().for_each(|step| world.run(step));
        world.settle(|reader| stalled >> (reader % 64) & 1 == 1);
        world.settle(|_| false);
        let stats = world.core.stats();
        assert_eq!((stats.channels, stats.behind), (world.readers.len(), 0));
        assert_eq!(world.consumers.len(), world.readers.len().min(1));
        let (splits, merges) = seen.get();
        seen.set((splits + stats.splits, merges + stats.merges));
        Ok(())
    });
    outcome.unwrap();
    let (splits, merges) = seen.get();
    assert!(splits > 400 && merges > 400, "too few: {splits}, {merges}");
}
