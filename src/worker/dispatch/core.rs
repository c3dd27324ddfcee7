//! Decides which channels share which consumer. The caller passes in events and the time, and it never waits.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use super::group::{Group, Subscriber};
use super::options::{DispatcherOptions, DispatcherStats};
use super::source::Record;
use super::subscription::{DispatchError, Notice, SubscriberId};

pub(super) type ConsumerId = u64;

/// What the core wants of consumers.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Effect {
    Seek(ConsumerId, u64),
    /// Asks for one [`Report::Records`].
    Read(ConsumerId),
    Close(ConsumerId),
}

/// What a consumer tells the core.
pub(super) enum Report {
    Opened,
    Records(Vec<Record>),
    Unreadable(String),
}

/// A subscriber is in one of `groups`, `waiting` and `parked`.
pub(super) struct Core {
    options: DispatcherOptions,
    groups: BTreeMap<ConsumerId, Group>,
    /// Behind every consumer, and about to get a new one together.
    waiting: BTreeMap<SubscriberId, Subscriber>,
    gather_until: Duration,
    /// Split off with a full queue. A consumer would be of no use to them until they read again.
    parked: BTreeMap<SubscriberId, Subscriber>,
    totals: DispatcherStats,
    effects: Vec<Effect>,
}

impl Core {
    pub fn new(options: DispatcherOptions) -> Self {
        Self {
            options,
            groups: BTreeMap::new(),
            waiting: BTreeMap::new(),
            gather_until: Duration::ZERO,
            parked: BTreeMap::new(),
            totals: DispatcherStats::default(),
            effects: Vec::new(),
        }
    }

    pub fn on_notice(&mut self, notice: Notice, now: Duration) {
        match notice {
            Notice::Register {
                id,
                channel,
                position,
                keys,
                outlet,
            } => {
                let subscriber = Subscriber {
                    channel,
                    position,
                    keys,
                    outlet,
                    kept_up_at: now,
                };
                self.place(id, subscriber, now);
            }
            Notice::Room(id) => {
                if let Some(subscriber) = self.parked.remove(&id) {
                    self.place(id, subscriber, now);
                }
            }
            Notice::Deregister(id) => {
                self.waiting.remove(&id);
                self.parked.remove(&id);
                self.groups.values_mut().find_map(|group| group.remove(id));
            }
        }
    }

    pub fn on_report(&mut self, consumer: ConsumerId, report: Report, now: Duration) {
        let Some(group) = self.groups.get_mut(&consumer) else {
            return;
        };
        match report {
            Report::Opened => group.on_opened(),
            Report::Records(records) => group.on_records(records),
            Report::Unreadable(cause) => self.fail(consumer, &cause, now),
        }
    }

    /// Does all that the events so far and the time allow.
    pub fn advance(&mut self, now: Duration) -> Vec<Effect> {
        for consumer in self.groups.keys().copied().collect::<Vec<_>>() {
            if let Some(group) = self.groups.remove(&consumer) {
                self.run(consumer, group, now);
            }
        }
        if self.gather_deadline().is_some_and(|at| at <= now) {
            self.open_for_waiting(now);
        }
        mem::take(&mut self.effects)
    }

    /// When [`Self::advance`] is due even if nothing happens.
    pub fn deadline(&self) -> Option<Duration> {
        let reviews = self.groups.values().filter_map(Group::review_at);
        reviews.chain(self.gather_deadline()).min()
    }

    pub fn stats(&self) -> DispatcherStats {
        let grouped: usize = self.groups.values().map(Group::len).sum();
        let leading = self.groups.values().max_by_key(|group| group.position());
        let channels = grouped + self.waiting.len() + self.parked.len();
        DispatcherStats {
            channels,
            behind: channels - leading.map_or(0, Group::len),
            consumers: self.groups.len(),
            ..self.totals
        }
    }

    fn gather_deadline(&self) -> Option<Duration> {
        (!self.waiting.is_empty() && self.groups.len() < self.options.max_consumers)
            .then_some(self.gather_until)
    }

    /// Joins the nearest consumer that has yet to pass the subscriber, unless that one is stuck in its seek.
    fn place(&mut self, id: SubscriberId, subscriber: Subscriber, now: Duration) {
        let usable = self.groups.values_mut().filter(|group| {
            group.position() <= subscriber.position
                && !group.is_stuck_seeking(self.options.patience, now)
        });
        match usable.max_by_key(|group| group.position()) {
            Some(group) => group.add(id, subscriber),
            None => {
                if self.waiting.is_empty() {
                    self.gather_until = now + self.options.gather;
                }
                self.waiting.insert(id, subscriber);
            }
        }
    }

    fn open_for_waiting(&mut self, now: Duration) {
        let positions = self.waiting.values().map(|subscriber| subscriber.position);
        let Some(position) = positions.min() else {
            return;
        };
        let mut group = Group::new(position, now);
        for (id, subscriber) in mem::take(&mut self.waiting) {
            group.add(id, subscriber);
        }
        self.totals.seeks += 1;
        let consumer = self.totals.seeks;
        self.groups.insert(consumer, group);
        self.effects
            .extend([Effect::Seek(consumer, position), Effect::Read(consumer)]);
    }

    /// Delivers what a group has read, and puts it back among the others unless it ends up empty.
    fn run(&mut self, consumer: ConsumerId, mut group: Group, now: Duration) {
        while let Some(next) = group.next_end() {
            self.absorb(&mut group, next.saturating_sub(1));
            let ahead = self.groups.values().map(Group::position);
            let limit = ahead.filter(|&at| at >= next).min().unwrap_or(u64::MAX);
            if !group.deliver(limit, now) && !self.split(&mut group, now) {
                break;
            }
            if group.next_end().is_none() {
                let position = group.position();
                self.absorb(&mut group, position);
            }
        }
        if group.len() == 0 {
            return self.effects.push(Effect::Close(consumer));
        }
        if group.begin_read() {
            self.effects.push(Effect::Read(consumer));
        }
        self.groups.insert(consumer, group);
    }

    /// Takes over the channels of every consumer that is between this one and `up_to`. The one that moves is
    /// kept, so a consumer that hangs loses its channels to the next one that reaches it.
    fn absorb(&mut self, group: &mut Group, up_to: u64) {
        let span = group.position()..=up_to;
        let in_span = |_: &ConsumerId, other: &mut Group| span.contains(&other.position());
        for (consumer, other) in self.groups.extract_if(.., in_span) {
            for (id, subscriber) in other.into_members() {
                group.add(id, subscriber);
            }
            self.totals.merges += 1;
            self.effects.push(Effect::Close(consumer));
        }
    }

    /// Parks the members that have blocked the group for too long. True if it parked any.
    fn split(&mut self, group: &mut Group, now: Duration) -> bool {
        let contended =
            !self.waiting.is_empty() && self.groups.len() + 1 >= self.options.max_consumers;
        let overdue = group.overdue(self.options.patience, contended, now);
        self.totals.splits += overdue.len() as u64;
        let removed = overdue
            .iter()
            .filter_map(|&id| Some((id, group.remove(id)?)));
        self.parked.extend(removed);
        !overdue.is_empty()
    }

    /// Ends the subscriptions that need the unreadable position. Those that start later try again without them.
    fn fail(&mut self, consumer: ConsumerId, cause: &str, now: Duration) {
        let Some(group) = self.groups.remove(&consumer) else {
            return;
        };
        self.effects.push(Effect::Close(consumer));
        let position = group.position();
        for (id, subscriber) in group.into_members() {
            if subscriber.position > position {
                self.place(id, subscriber, now);
            } else {
                subscriber.outlet.fail(DispatchError::Unreadable {
                    position,
                    cause: cause.to_owned(),
                });
            }
        }
    }
}
