//! Which events a caller wants.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use super::{Event, HistoryKind};
use crate::model::{CollectionName, Error, Name};

/// An event's place in the history. It is written `INDEX.SEQ`, and a bare `INDEX` is the end of that entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Cursor {
    pub index: u64,
    pub seq: u32,
}

impl Cursor {
    /// After all of the entry's events.
    pub(crate) fn end_of(index: u64) -> Self {
        let seq = u32::MAX;
        Self { index, seq }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.index, self.seq)
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || match text.trim().split_once('.') {
            Some((index, seq)) => Some(Self {
                index: index.parse().ok()?,
                seq: seq.parse().ok()?,
            }),
            None => text.trim().parse().ok().map(Self::end_of),
        };
        parse().ok_or_else(|| {
            Error::invalid("write an event's index and seq as INDEX.SEQ, such as 812.0")
        })
    }
}

/// An event must meet every condition that is set. A gap may hide any event, so only its place and time count.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Query {
    pub collection: Option<CollectionName>,
    pub channel: Option<u32>,
    /// The event's own node, or the one that an item moved from.
    pub node: Option<Name>,
    /// The actor of the event's cause.
    pub actor: Option<String>,
    pub service: Option<Name>,
    /// Both times are included.
    pub since_ms: Option<u64>,
    pub until_ms: Option<u64>,
    /// Only what users asked for.
    pub changes: bool,
    /// Events of the kind `Step` too.
    pub steps: bool,
    /// Both places are left out.
    pub after: Option<Cursor>,
    pub before: Option<Cursor>,
}

impl Query {
    pub(crate) fn matches(&self, event: &Event) -> bool {
        let in_range = self.after.is_none_or(|after| event.cursor() > after)
            && self.before.is_none_or(|before| event.cursor() < before);
        match event.kind {
            HistoryKind::Gap => in_range && self.overlaps(event.cause.at_ms, event.at_ms),
            _ => in_range && self.overlaps(event.at_ms, event.at_ms) && self.concerns(event),
        }
    }

    fn concerns(&self, event: &Event) -> bool {
        let actor = event.cause.actor_behind().map(|actor| &actor.name);
        (self.steps || event.kind != HistoryKind::Step)
            && (!self.changes || event.is_request())
            && (self.collection.is_none() || self.collection == event.collection)
            && (self.channel.is_none() || self.channel == event.channel)
            && (self.node.is_none() || self.node == event.node || self.node == event.from)
            && (self.service.is_none() || self.service == event.service)
            && (self.actor.is_none() || self.actor.as_ref() == actor)
    }

    /// Whether a time in `first_ms..=last_ms` is wanted.
    pub(crate) fn overlaps(&self, first_ms: u64, last_ms: u64) -> bool {
        self.since_ms.is_none_or(|since| last_ms >= since)
            && self.until_ms.is_none_or(|until| first_ms <= until)
    }

    /// The entries that can hold a wanted event.
    pub(crate) fn indexes(&self) -> Range<u64> {
        let last = |before: Cursor| before.index.saturating_add(1);
        self.after.map_or(0, |after| after.index)..self.before.map_or(u64::MAX, last)
    }
}

impl Event {
    /// Whether a user asked for it: the audit log consists of these.
    pub(crate) fn is_request(&self) -> bool {
        matches!(self.kind, HistoryKind::Change | HistoryKind::Refused)
    }
}
