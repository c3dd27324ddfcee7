//! The channels that share one consumer, and the delivery of its records to them.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use smallvec::SmallVec;

use super::source::{Entry, Record};
use super::subscription::{Outlet, SubscriberId};

pub(super) struct Subscriber {
    pub channel: Bytes,
    /// It has had every record of its own up to here, or up to its group's position if that is higher.
    pub position: u64,
    pub outlet: Outlet,
    /// When its queue was last seen empty.
    pub kept_up_at: Duration,
}

impl Subscriber {
    /// False if it needs this record and has no room for it.
    fn offer(&mut self, record: &Record, now: Duration) -> bool {
        if record.end <= self.position {
            return true;
        }
        if self.outlet.is_empty() {
            self.kept_up_at = now;
        } else if !self.outlet.has_room() {
            return false;
        }
        self.outlet.push(record.clone());
        self.position = record.end;
        true
    }
}

pub(super) struct Group {
    /// The end of the last record that every member has had.
    pub position: u64,
    /// Read, and not yet delivered to all.
    pub pending: VecDeque<Record>,
    /// The members without room for the first pending record.
    pub blockers: Vec<SubscriberId>,
    /// When to look again whether the blockers should be split off.
    pub review_at: Option<Duration>,
    /// When the consumer began its seek, until that has ended.
    pub seeking_since: Option<Duration>,
    /// Whether the consumer has been asked for more records.
    pub reading: bool,
    members: BTreeMap<SubscriberId, Subscriber>,
    by_channel: HashMap<Bytes, SmallVec<[SubscriberId; 1]>>,
}

impl Group {
    pub fn new(position: u64, now: Duration) -> Self {
        Self {
            position,
            pending: VecDeque::new(),
            blockers: Vec::new(),
            review_at: None,
            seeking_since: Some(now),
            reading: false,
            members: BTreeMap::new(),
            by_channel: HashMap::new(),
        }
    }

    pub fn members(&self) -> &BTreeMap<SubscriberId, Subscriber> {
        &self.members
    }

    /// The subscriber must not be behind the group.
    pub fn add(&mut self, id: SubscriberId, subscriber: Subscriber) {
        debug_assert!(subscriber.position >= self.position);
        self.by_channel
            .entry(subscriber.channel.clone())
            .or_default()
            .push(id);
        self.members.insert(id, subscriber);
    }

    pub fn remove(&mut self, id: SubscriberId) -> Option<Subscriber> {
        let mut subscriber = self.members.remove(&id)?;
        subscriber.position = subscriber.position.max(self.position);
        if let Some(ids) = self.by_channel.get_mut(&subscriber.channel) {
            ids.retain(|other| *other != id);
            if ids.is_empty() {
                self.by_channel.remove(&subscriber.channel);
            }
        }
        Some(subscriber)
    }

    pub fn into_members(self) -> impl Iterator<Item = (SubscriberId, Subscriber)> {
        self.members.into_iter().map(move |(id, subscriber)| {
            (
                id,
                Subscriber {
                    position: subscriber.position.max(self.position),
                    ..subscriber
                },
            )
        })
    }

    /// Delivers pending records that end at or before `limit`, until a member has no room for one.
    pub fn deliver(&mut self, limit: u64, now: Duration) {
        self.blockers.clear();
        while let Some(record) = self.pending.front().filter(|record| record.end <= limit) {
            match &record.entry {
                Entry::Tick(_) => {
                    let members = self.members.iter_mut();
                    self.blockers
                        .extend(members.filter_map(|(id, member)| {
                            (!member.offer(record, now)).then_some(*id)
                        }));
                }
                Entry::Message { channel, .. } => {
                    for id in self.by_channel.get(channel).into_iter().flatten() {
                        if self
                            .members
                            .get_mut(id)
                            .is_some_and(|member| !member.offer(record, now))
                        {
                            self.blockers.push(*id);
                        }
                    }
                }
            }
            if !self.blockers.is_empty() {
                return;
            }
            self.position = record.end;
            self.pending.pop_front();
        }
    }
}
