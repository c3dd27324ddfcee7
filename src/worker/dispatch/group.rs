//! The channels that share one consumer, and the delivery of its records to them.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::mem;
use std::time::Duration;

use bytes::Bytes;
use smallvec::SmallVec;

use super::positions::Positions;
use super::source::{Entry, Record};
use super::subscription::{Outlet, SubscriberId};
use crate::model::hash_of;

pub(super) struct Subscriber {
    pub channel: Bytes,
    /// It has had every record of its own up to here, or up to its group's position if that is higher.
    pub position: u64,
    /// Set if it takes only some keys, and where each of them started.
    pub keys: Option<Box<Positions>>,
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
    position: u64,
    /// Read, and not yet delivered to all.
    pending: VecDeque<Record>,
    /// The members without room for the first pending record.
    blockers: Vec<SubscriberId>,
    /// When to look again whether the blockers should be split off.
    review_at: Option<Duration>,
    /// When the consumer began its seek, until that has ended.
    seeking_since: Option<Duration>,
    /// Whether the consumer has been asked for more records.
    reading: bool,
    members: BTreeMap<SubscriberId, Subscriber>,
    by_channel: HashMap<Bytes, SmallVec<[SubscriberId; 1]>>,
}

impl Group {
    /// Its consumer has just been asked to seek, and to read.
    pub fn new(position: u64, now: Duration) -> Self {
        Self {
            position,
            pending: VecDeque::new(),
            blockers: Vec::new(),
            review_at: None,
            seeking_since: Some(now),
            reading: true,
            members: BTreeMap::new(),
            by_channel: HashMap::new(),
        }
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn len(&self) -> usize {
        self.members.len()
    }

    pub fn review_at(&self) -> Option<Duration> {
        self.review_at
    }

    /// The end of the first pending record.
    pub fn next_end(&self) -> Option<u64> {
        self.pending.front().map(|record| record.end)
    }

    pub fn is_stuck_seeking(&self, timeout: Duration, now: Duration) -> bool {
        self.seeking_since.is_some_and(|at| at + timeout <= now)
    }

    pub fn on_opened(&mut self) {
        self.seeking_since = None;
    }

    pub fn on_records(&mut self, records: Vec<Record>) {
        self.reading = false;
        self.pending.extend(records);
    }

    /// Returns whether the consumer must now be asked for more records.
    pub fn begin_read(&mut self) -> bool {
        self.pending.is_empty() && !mem::replace(&mut self.reading, true)
    }

    /// The subscriber must not be behind the group.
    pub fn add(&mut self, id: SubscriberId, subscriber: Subscriber) {
        debug_assert!(subscriber.position >= self.position);
        let channel = subscriber.channel.clone();
        self.by_channel.entry(channel).or_default().push(id);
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
        self.members.into_iter().map(move |(id, mut subscriber)| {
            subscriber.position = subscriber.position.max(self.position);
            (id, subscriber)
        })
    }

    /// Delivers pending records that end at or before `limit`. False if a member has no room for one.
    pub fn deliver(&mut self, limit: u64, now: Duration) -> bool {
        self.blockers.clear();
        while let Some(record) = self.pending.front().filter(|record| record.end <= limit) {
            let mut offer = |(id, member): (&SubscriberId, &mut Subscriber)| {
                if !member.offer(record, now) {
                    self.blockers.push(*id);
                }
            };
            match &record.entry {
                Entry::Tick(_) => self.members.iter_mut().for_each(offer),
                Entry::Message { channel, key, .. } => {
                    let hash = key.as_deref().map(hash_of);
                    for id in self.by_channel.get(channel).into_iter().flatten() {
                        if let Some(member) = self.members.get_mut(id)
                            && member
                                .keys
                                .as_ref()
                                .zip(hash)
                                .is_none_or(|(keys, hash)| keys.needs(hash, record.end))
                        {
                            offer((id, member));
                        }
                    }
                }
            }
            if !self.blockers.is_empty() {
                return false;
            }
            self.position = record.end;
            self.pending.pop_front();
        }
        self.review_at.take_if(|_| self.pending.is_empty());
        true
    }

    /// The blockers to split off: those behind for `timeout`, if they delay another member, or if
    /// `contended` says that other channels wait for a consumer.
    pub fn overdue(
        &mut self,
        timeout: Duration,
        contended: bool,
        now: Duration,
    ) -> Vec<SubscriberId> {
        let members = &self.members;
        let due = |id: &SubscriberId| members.get(id).map_or(now, |m| m.kept_up_at + timeout);
        let first_due = self.blockers.iter().map(due).min().unwrap_or(now);
        if now < first_due {
            self.review_at = Some(first_due);
        } else if contended || members.values().any(|member| member.outlet.is_empty()) {
            return Vec::from_iter(self.blockers.iter().copied().filter(|id| due(id) <= now));
        } else {
            // All are busy, so splitting would only read the stream twice. No event says when a queue empties.
            self.review_at = Some(now + timeout.max(Duration::from_millis(1)));
        }
        Vec::new()
    }
}
