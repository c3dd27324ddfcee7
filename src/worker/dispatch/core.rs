//! Decides which channels share which consumer. It is handed events and the time, and never waits.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use super::group::{Group, Subscriber};
use super::manager::{DispatcherOptions, DispatcherStats};
use super::source::Record;
use super::subscription::{DispatchError, Notice, SubscriberId};

pub(super) type ConsumerId = u64;

/// What the core wants of consumers.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Order {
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
    orders: Vec<Order>,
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
            orders: Vec::new(),
        }
    }

    pub fn on_notice(&mut self, notice: Notice, now: Duration) {
        match notice {
            Notice::Register {
                id,
                channel,
                position,
                outlet,
            } => {
                self.place(
                    id,
                    Subscriber {
                        channel,
                        position,
                        outlet,
                        kept_up_at: now,
                    },
                    now,
                );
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
            Report::Opened => group.seeking_since = None,
            Report::Records(records) => {
                group.reading = false;
                group.pending.extend(records);
            }
            Report::Unreadable(cause) => self.fail(consumer, &cause, now),
        }
    }

    /// Does all that the events so far and the time allow.
    pub fn advance(&mut self, now: Duration) -> Vec<Order> {
        for consumer in self.groups.keys().copied().collect::<Vec<_>>() {
            if let Some(group) = self.groups.remove(&consumer) {
                self.run(consumer, group, now);
            }
        }
        if self
            .gather_deadline()
            .is_some_and(|deadline| deadline <= now)
        {
            self.open_for_waiting(now);
        }
        mem::take(&mut self.orders)
    }

    /// When [`Self::advance`] is due even if nothing happens.
    pub fn deadline(&self) -> Option<Duration> {
        self.groups
            .values()
            .filter_map(|group| group.review_at)
            .chain(self.gather_deadline())
            .min()
    }

    pub fn stats(&self) -> DispatcherStats {
        let grouped: usize = self
            .groups
            .values()
            .map(|group| group.members().len())
            .sum();
        let leading = self.groups.values().max_by_key(|group| group.position);
        let channels = grouped + self.waiting.len() + self.parked.len();
        DispatcherStats {
            channels,
            behind: channels - leading.map_or(0, |group| group.members().len()),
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
        let patience = self.options.patience;
        let usable = |group: &&mut Group| {
            group.position <= subscriber.position
                && group
                    .seeking_since
                    .is_none_or(|since| now < since + patience)
        };
        match self
            .groups
            .values_mut()
            .filter(usable)
            .max_by_key(|group| group.position)
        {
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
        let Some(position) = self
            .waiting
            .values()
            .map(|subscriber| subscriber.position)
            .min()
        else {
            return;
        };
        let mut group = Group::new(position, now);
        for (id, subscriber) in mem::take(&mut self.waiting) {
            group.add(id, subscriber);
        }
        group.reading = true;
        self.totals.seeks += 1;
        let consumer = self.totals.seeks;
        self.groups.insert(consumer, group);
        self.orders
            .extend([Order::Seek(consumer, position), Order::Read(consumer)]);
    }

    /// Delivers what a group has read, and puts it back among the others unless it ends up empty.
    fn run(&mut self, consumer: ConsumerId, mut group: Group, now: Duration) {
        let had_records = !group.pending.is_empty();
        while let Some(next) = group.pending.front().map(|record| record.end) {
            self.absorb(&mut group, next.saturating_sub(1));
            let ahead = self
                .groups
                .values()
                .map(|other| other.position)
                .filter(|position| *position >= next);
            group.deliver(ahead.min().unwrap_or(u64::MAX), now);
            if !group.blockers.is_empty() && !self.split(&mut group, now) {
                break;
            }
        }
        if had_records && group.pending.is_empty() {
            let position = group.position;
            self.absorb(&mut group, position);
            group.review_at = None;
        }
        if group.members().is_empty() {
            return self.orders.push(Order::Close(consumer));
        }
        if group.pending.is_empty() && !mem::replace(&mut group.reading, true) {
            self.orders.push(Order::Read(consumer));
        }
        self.groups.insert(consumer, group);
    }

    /// Takes over the channels of every consumer that stands between this one and `up_to`. The one that moves is
    /// kept, so a consumer that hangs loses its channels to the next one that comes by.
    fn absorb(&mut self, group: &mut Group, up_to: u64) {
        let span = group.position..=up_to;
        for (consumer, other) in self
            .groups
            .extract_if(.., |_, other| span.contains(&other.position))
        {
            other
                .into_members()
                .for_each(|(id, subscriber)| group.add(id, subscriber));
            self.totals.merges += 1;
            self.orders.push(Order::Close(consumer));
        }
    }

    /// Parks the blockers that have been behind for too long, if anyone is the worse for them. True if it parked any.
    fn split(&mut self, group: &mut Group, now: Duration) -> bool {
        let patience = self.options.patience;
        let members = group.members();
        let due = |id: &SubscriberId| {
            members
                .get(id)
                .map_or(now, |member| member.kept_up_at + patience)
        };
        let first_due = group.blockers.iter().map(due).min().unwrap_or(now);
        if now < first_due {
            group.review_at = Some(first_due);
            return false;
        }
        let consumer_wanted =
            !self.waiting.is_empty() && self.groups.len() + 1 >= self.options.max_consumers;
        if !consumer_wanted && !members.values().any(|member| member.outlet.is_empty()) {
            // All are busy, so splitting would only read the stream twice. Nothing tells us when one runs dry.
            group.review_at = Some(now + patience.max(Duration::from_millis(1)));
            return false;
        }
        let overdue: Vec<_> = group
            .blockers
            .iter()
            .copied()
            .filter(|id| due(id) <= now)
            .collect();
        for id in overdue {
            self.parked
                .extend(group.remove(id).map(|subscriber| (id, subscriber)));
            self.totals.splits += 1;
        }
        true
    }

    /// Ends the subscriptions that need the unreadable position. Those that start later try again without them.
    fn fail(&mut self, consumer: ConsumerId, cause: &str, now: Duration) {
        let Some(group) = self.groups.remove(&consumer) else {
            return;
        };
        self.orders.push(Order::Close(consumer));
        let position = group.position;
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
