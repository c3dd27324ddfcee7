//! The store's events in a history, and what they show of each range of keys.

use std::collections::{BTreeMap, BTreeSet};

use crate::chaos::history::store::{Call, Change, Contents, StoreEvent};
use crate::chaos::history::{Event, History};

fn events(history: &History) -> impl Iterator<Item = &StoreEvent> {
    let entries = history.entries().iter();
    entries.filter_map(|entry| match &entry.event {
        Event::Store(event) => Some(event),
        _ => None,
    })
}

/// The calls on each key or range, in the order of their responses.
pub(super) fn calls(history: &History) -> BTreeMap<&str, Vec<&Call>> {
    let mut calls = BTreeMap::<_, Vec<_>>::new();
    for event in events(history) {
        if let StoreEvent::Call(call) = event {
            calls.entry(&*call.key).or_default().push(call);
        }
    }
    calls
}

pub(super) fn contents(history: &History) -> Option<&Contents> {
    events(history).find_map(|event| match event {
        StoreEvent::Contents(contents) => Some(contents),
        _ => None,
    })
}

/// The changes of one revision that a watcher received in one response.
pub(super) struct Delivery<'a> {
    pub revision: i64,
    pub seen_us: u64,
    pub changes: &'a [Change],
}

/// What each watcher was sent, in order.
pub(super) fn watches(history: &History) -> BTreeMap<usize, Vec<Delivery<'_>>> {
    let mut watches = BTreeMap::<_, Vec<_>>::new();
    for event in events(history) {
        if let StoreEvent::Watched {
            watcher,
            seen_us,
            changes,
        } = event
        {
            let revisions = changes.chunk_by(|a, b| a.revision == b.revision);
            let deliveries = revisions.map(|changes| Delivery {
                revision: changes[0].revision,
                seen_us: *seen_us,
                changes,
            });
            watches.entry(*watcher).or_default().extend(deliveries);
        }
    }
    watches
}

/// What one revision did to one range.
pub(super) struct RangeChange {
    pub revision: i64,
    /// When the first watcher heard of it.
    pub seen_us: u64,
    pub deleted: u64,
    /// How many keys the range had afterwards.
    pub left: u64,
}

/// The history of each range, replayed from the watchers' events. The check `watches` verifies that
/// the watchers agree.
pub(super) struct Ranges<'a> {
    steps: BTreeMap<&'a str, Vec<RangeChange>>,
    /// Nothing is known of later revisions.
    pub last_revision: i64,
}

impl<'a> Ranges<'a> {
    pub fn of(history: &'a History) -> Self {
        let mut first = BTreeMap::<i64, Delivery>::new();
        for delivery in watches(history).into_values().flatten() {
            let known = first.get(&delivery.revision);
            if known.is_none_or(|known| delivery.seen_us < known.seen_us) {
                first.insert(delivery.revision, delivery);
            }
        }
        let mut live = BTreeMap::<&str, BTreeSet<&str>>::new();
        let mut steps = BTreeMap::<_, Vec<RangeChange>>::new();
        for (&revision, delivery) in &first {
            for change in delivery.changes {
                let keys = live.entry(change.range()).or_default();
                match change.value {
                    Some(_) => keys.insert(&change.key),
                    None => keys.remove(&*change.key),
                };
                let steps = steps.entry(change.range()).or_default();
                let before = steps.pop_if(|step| step.revision == revision);
                steps.push(RangeChange {
                    revision,
                    seen_us: delivery.seen_us,
                    deleted: before.map_or(0, |s| s.deleted) + u64::from(change.value.is_none()),
                    left: keys.len() as u64,
                });
            }
        }
        Self {
            steps,
            last_revision: first.keys().next_back().copied().unwrap_or(0),
        }
    }

    pub fn steps(&self, range: &str) -> &[RangeChange] {
        self.steps.get(range).map_or(&[], Vec::as_slice)
    }

    /// The range's last step up to `revision`.
    pub fn at(&self, range: &str, revision: i64) -> Option<&RangeChange> {
        let steps = self.steps(range);
        steps[..steps.partition_point(|step| step.revision <= revision)].last()
    }
}
