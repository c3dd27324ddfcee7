//! Which watches have events waiting.
//!
//! Events are not queued. A watch that has some is marked with a position, and reads them from the store's history when
//! its stream has room. So a slow watch costs no memory, and an idle one costs no work and cannot fall behind
//! compaction.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use tokio::sync::Notify;

use crate::model::kv::{Refusal, Revision, Watch, limits};
use crate::state::kv::{Cursor, Store};

/// The most changes that one `advance` matches against watches. Past that, all watches are marked, and filter the rest
/// themselves.
const MATCHED_CHANGES: usize = 16_384;

/// Identifies a subscription or a watch within this member. Never reused.
pub(crate) type Serial = u64;

#[derive(Default)]
pub(super) struct WatchTable {
    /// The state that the marks are up to date with. `None` while there is no watch.
    store: Option<Arc<Store>>,
    subscriptions: HashMap<Serial, MarkedWatches>,
    watchers: HashMap<Serial, Watcher>,
    /// Watches by the common prefix of their key range.
    by_prefix: HashMap<Box<[u8]>, HashSet<Serial>>,
    /// How many of those prefixes have each length. A changed key is looked up only at these lengths.
    prefix_lengths: BTreeMap<usize, usize>,
    last_serial: Serial,
}

/// The marked watches of one subscription, in the order in which they will read.
struct MarkedWatches {
    marked: VecDeque<Serial>,
    wake: Arc<Notify>,
}

struct Watcher {
    subscription: Serial,
    watch: Arc<Watch>,
    start: Revision,
    /// Where to read from, if there may be events.
    mark: Option<Cursor>,
}

/// A read that a watch has to make in the store's history.
pub(crate) struct PendingRead {
    pub(crate) watcher: Serial,
    pub(crate) watch: Arc<Watch>,
    pub(crate) from: Cursor,
    pub(crate) store: Arc<Store>,
}

impl WatchTable {
    pub(super) fn len(&self) -> usize {
        self.watchers.len()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.store.is_none()
    }

    /// `wake` is notified whenever one of the subscription's watches is marked.
    pub(super) fn subscribe(&mut self, wake: Arc<Notify>) -> Serial {
        self.last_serial += 1;
        let marked = VecDeque::new();
        self.subscriptions
            .insert(self.last_serial, MarkedWatches { marked, wake });
        self.last_serial
    }

    pub(super) fn unsubscribe(
        &mut self,
        subscription: Serial,
        watchers: impl Iterator<Item = Serial>,
    ) {
        self.subscriptions.remove(&subscription);
        watchers.for_each(|watcher| self.remove(watcher));
    }

    /// Adds a watch that begins at `start`. `store` is the member's newest state.
    pub(super) fn add(
        &mut self,
        subscription: Serial,
        watch: Watch,
        start: Revision,
        store: Store,
    ) -> Result<Serial, Refusal> {
        if self.watchers.len() >= limits::WATCHES {
            return Err(Refusal::TooManyWatches);
        }
        let behind = start <= store.revision();
        self.advance(&store);
        self.store = Some(Arc::new(store));
        self.last_serial += 1;
        let prefix = watch.range.common_prefix();
        self.by_prefix
            .entry(prefix.into())
            .or_default()
            .insert(self.last_serial);
        *self.prefix_lengths.entry(prefix.len()).or_default() += 1;
        let watcher = Watcher {
            subscription,
            watch: Arc::new(watch),
            start,
            mark: None,
        };
        self.watchers.insert(self.last_serial, watcher);
        if behind {
            self.mark(self.last_serial, Cursor::at(start));
        }
        Ok(self.last_serial)
    }

    pub(super) fn remove(&mut self, serial: Serial) {
        let Some(watcher) = self.watchers.remove(&serial) else {
            return;
        };
        let prefix = watcher.watch.range.common_prefix();
        if let Some(sharing) = self.by_prefix.get_mut(prefix) {
            sharing.remove(&serial);
            if sharing.is_empty() {
                self.by_prefix.remove(prefix);
            }
        }
        if let Some(count) = self.prefix_lengths.get_mut(&prefix.len()) {
            *count -= 1;
            if *count == 0 {
                self.prefix_lengths.remove(&prefix.len());
            }
        }
        if let (Some(_), Some(queue)) = (
            watcher.mark,
            self.subscriptions.get_mut(&watcher.subscription),
        ) {
            queue.marked.retain(|marked| *marked != serial);
        }
        if self.watchers.is_empty() {
            self.store = None;
        }
    }

    /// Marks the watches that are affected by the changes up to `store`.
    pub(super) fn advance(&mut self, store: &Store) {
        let Some(known) = &mut self.store else { return };
        let from = known.revision() + 1;
        *known = Arc::new(store.clone());
        if !store.holds_changes_from(from) {
            // The changes have been compacted. Mark every watch, so that its next read reports that.
            return self.mark_where(from, |_| true);
        }
        for (revision, range) in store.pending_from(from) {
            self.mark_where(revision, |watch| {
                watch.deletes && watch.range.overlaps(range)
            });
        }
        let mut affected = Vec::new();
        for (matched, (revision, key, deletion)) in store.changes_from(from).enumerate() {
            if matched == MATCHED_CHANGES {
                return self.mark_where(revision, |_| true);
            }
            let lengths = self.prefix_lengths.range(..=key.len());
            for serial in lengths
                .filter_map(|(length, _)| self.by_prefix.get(&key[..*length]))
                .flatten()
            {
                let watcher = &self.watchers[serial];
                if watcher
                    .mark
                    .as_ref()
                    .is_none_or(|mark| mark.revision() > revision)
                    && watcher.start <= revision
                    && watcher.watch.wants(key, deletion)
                {
                    affected.push(*serial);
                }
            }
            affected
                .drain(..)
                .for_each(|serial| self.mark(serial, Cursor::at(revision)));
        }
    }

    fn mark_where(&mut self, revision: Revision, affected: impl Fn(&Watch) -> bool) {
        let watchers = self
            .watchers
            .iter()
            .filter(|(_, watcher)| affected(&watcher.watch));
        let starts = Vec::from_iter(watchers.map(|(serial, watcher)| (*serial, watcher.start)));
        for (serial, start) in starts {
            self.mark(serial, Cursor::at(revision.max(start)));
        }
    }

    /// Marks a watch to read from `from`, unless its mark is earlier. A watch in the middle of a revision goes to the
    /// front of the queue, so that no other response comes between its fragments.
    pub(super) fn mark(&mut self, serial: Serial, from: Cursor) {
        let Some(watcher) = self.watchers.get_mut(&serial) else {
            return;
        };
        if let Some(queue) = self.subscriptions.get_mut(&watcher.subscription) {
            if from.is_inside_revision() {
                queue.marked.retain(|marked| *marked != serial);
                queue.marked.push_front(serial);
            } else if watcher.mark.is_none() {
                queue.marked.push_back(serial);
                queue.wake.notify_one();
            }
        }
        watcher.mark = watcher.mark.take().into_iter().chain([from]).min();
    }

    /// Unmarks the subscription's next watch and returns its read. The caller must mark it again if the read stops
    /// before the end of the store.
    pub(super) fn next_read(&mut self, subscription: Serial) -> Option<PendingRead> {
        let serial = self
            .subscriptions
            .get_mut(&subscription)?
            .marked
            .pop_front()?;
        let watcher = self.watchers.get_mut(&serial)?;
        let (watch, from) = (watcher.watch.clone(), watcher.mark.take()?);
        Some(PendingRead {
            watcher: serial,
            watch,
            from,
            store: self.store.clone()?,
        })
    }

    pub(super) fn is_caught_up(&self, subscription: Serial) -> bool {
        self.subscriptions
            .get(&subscription)
            .is_none_or(|queue| queue.marked.is_empty())
    }

    pub(super) fn wake_all(&self) {
        self.subscriptions
            .values()
            .for_each(|queue| queue.wake.notify_one());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ClusterVersion;
    use crate::model::kv::{Command, Delete, KeyRange, Put};
    use crate::state::{Placement, Position};

    fn apply(store: &mut Store, command: Command, placement: &Placement) {
        let position = Position { index: 1, term: 1 };
        store.apply(position, 0, command, None, placement).unwrap();
    }

    fn put(store: &mut Store, key: &str) {
        let command = Command::Put(Put::new(key, ""));
        apply(store, command, &Placement::default());
    }

    fn reads(table: &mut WatchTable, subscription: Serial) -> Vec<(Serial, Revision)> {
        let mut reads = Vec::from_iter(
            std::iter::from_fn(|| table.next_read(subscription))
                .map(|t| (t.watcher, t.from.revision())),
        );
        reads.sort_unstable();
        reads
    }

    #[test]
    fn only_affected_watches_are_marked_and_from_their_first_change() {
        let (mut table, mut store) = (WatchTable::default(), Store::default());
        let subscription = table.subscribe(Arc::default());
        let mut add = |watch, start| {
            table
                .add(subscription, watch, start, store.clone())
                .unwrap()
        };
        let exact = add(Watch::new("ab"), 2);
        let prefix = add(Watch::prefix("a").without_deletes(), 2);
        let open = add(Watch::new(KeyRange::starting_at("b")), 2);
        let later = add(Watch::prefix(""), 4);
        let unaffected = [
            add(Watch::new("a"), 2),
            add(Watch::prefix("").without_puts(), 2),
        ];
        for key in ["aa", "ab", "c", "ab"] {
            put(&mut store, key);
        }
        table.advance(&store);
        assert_eq!(
            reads(&mut table, subscription),
            [(exact, 3), (prefix, 2), (open, 4), (later, 4)]
        );
        table.advance(&store);
        assert!(table.is_caught_up(subscription));

        table.unsubscribe(
            subscription,
            [exact, prefix, open, later].into_iter().chain(unaffected),
        );
        assert!(table.is_idle() && table.by_prefix.is_empty() && table.prefix_lengths.is_empty());
    }

    #[test]
    fn a_large_deletion_marks_overlapping_watches_and_keeps_them_first_in_the_queue() {
        let (mut table, mut store) = (WatchTable::default(), Store::default());
        (0..1000).for_each(|n| put(&mut store, &format!("k/{n}")));
        let (subscription, start) = (table.subscribe(Arc::default()), store.revision() + 1);
        let mut add = |watch| {
            table
                .add(subscription, watch, start, store.clone())
                .unwrap()
        };
        let [wide, other, _] = ["k/", "other", "quiet"].map(|prefix| add(Watch::prefix(prefix)));
        let delete = Command::Delete(Delete::new(KeyRange::prefix("k/")));
        let placement = Placement::new(ClusterVersion::LATEST);
        apply(&mut store, delete, &placement);
        let put = Command::Put(Put::new("other", ""));
        apply(&mut store, put, &placement);
        assert!(store.keys_to_tear_down() > 0);
        table.advance(&store);

        let read = table.next_read(subscription).unwrap();
        let (_, next) = read.store.events(&read.watch, &read.from).unwrap();
        assert!(read.watcher == wide && next.is_inside_revision());
        table.mark(wide, next.clone());
        assert_eq!(table.next_read(subscription).unwrap().from, next);
        assert_eq!(reads(&mut table, subscription), [(other, start + 1)]);
    }

    #[test]
    fn advancing_past_compacted_history_fails_the_watch() {
        let (mut table, mut store) = (WatchTable::default(), Store::default());
        let subscription = table.subscribe(Arc::default());
        table
            .add(subscription, Watch::new("quiet"), 2, store.clone())
            .unwrap();
        (0..400).for_each(|_| put(&mut store, "busy"));
        let compact = Command::Compact(store.revision());
        apply(&mut store, compact, &Placement::default());
        table.advance(&store);
        let read = table.next_read(subscription).unwrap();
        assert_eq!(
            read.store.events(&read.watch, &read.from),
            Err(Refusal::Compacted)
        );
    }
}
