//! Which watches have events waiting.
//!
//! No event is queued here. A watch that has some is marked with the place to read from, and
//! reads them from the store's history when its stream has room. So a slow one costs no memory, and
//! one that has nothing to hear costs no work and cannot fall behind compaction.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use tokio::sync::Notify;

use crate::model::kv::{Refusal, Revision, Watch, limits};
use crate::state::kv::{Cursor, Store};

/// The most changes that are matched with watches at one time. Each watch reads the rest for itself.
const MATCHED_CHANGES: usize = 16_384;

/// Names a feed, or a watch, within the member. Never used twice.
pub(crate) type Serial = u64;

#[derive(Default)]
pub(super) struct Table {
    /// The state that the marks are up to date with. `None` while there is no watch.
    store: Option<Arc<Store>>,
    feeds: HashMap<Serial, Queue>,
    watchers: HashMap<Serial, Watcher>,
    /// Watches by the bytes that all of their keys begin with.
    by_stem: HashMap<Box<[u8]>, HashSet<Serial>>,
    /// How many stems there are of each length: the only prefixes of a key worth looking up.
    stem_lengths: BTreeMap<usize, usize>,
    last_serial: Serial,
}

/// The marked watches of one feed, in the order of their turns.
struct Queue {
    marked: VecDeque<Serial>,
    wake: Arc<Notify>,
}

struct Watcher {
    feed: Serial,
    watch: Arc<Watch>,
    start: Revision,
    /// Where to read from, if there may be events.
    mark: Option<Cursor>,
}

/// A watch's turn to read.
pub(crate) struct Turn {
    pub(crate) watcher: Serial,
    pub(crate) watch: Arc<Watch>,
    pub(crate) from: Cursor,
    pub(crate) store: Arc<Store>,
}

impl Table {
    pub(super) fn len(&self) -> usize {
        self.watchers.len()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.store.is_none()
    }

    /// `wake` is notified whenever one of the feed's watches is marked.
    pub(super) fn open_feed(&mut self, wake: Arc<Notify>) -> Serial {
        self.last_serial += 1;
        let marked = VecDeque::new();
        self.feeds.insert(self.last_serial, Queue { marked, wake });
        self.last_serial
    }

    pub(super) fn close_feed(&mut self, feed: Serial, watchers: impl Iterator<Item = Serial>) {
        self.feeds.remove(&feed);
        watchers.for_each(|watcher| self.remove(watcher));
    }

    /// Adds a watch that begins at `start`. `store` is the member's newest state.
    pub(super) fn add(
        &mut self,
        feed: Serial,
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
        let stem = watch.range.common_prefix();
        self.by_stem
            .entry(stem.into())
            .or_default()
            .insert(self.last_serial);
        *self.stem_lengths.entry(stem.len()).or_default() += 1;
        let watcher = Watcher {
            feed,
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
        let stem = watcher.watch.range.common_prefix();
        if let Some(sharing) = self.by_stem.get_mut(stem) {
            sharing.remove(&serial);
            if sharing.is_empty() {
                self.by_stem.remove(stem);
            }
        }
        if let Some(count) = self.stem_lengths.get_mut(&stem.len()) {
            *count -= 1;
            if *count == 0 {
                self.stem_lengths.remove(&stem.len());
            }
        }
        if let (Some(_), Some(queue)) = (watcher.mark, self.feeds.get_mut(&watcher.feed)) {
            queue.marked.retain(|marked| *marked != serial);
        }
        if self.watchers.is_empty() {
            self.store = None;
        }
    }

    /// Marks the watches that the changes up to `store` concern.
    pub(super) fn advance(&mut self, store: &Store) {
        let Some(known) = &mut self.store else { return };
        let from = known.revision() + 1;
        *known = Arc::new(store.clone());
        if !store.holds_changes_from(from) {
            // Nobody can tell what was in the gap. Each watch finds that out when it reads.
            return self.mark_where(from, |_| true);
        }
        for (revision, range) in store.pending_from(from) {
            self.mark_where(revision, |watch| {
                watch.deletes && watch.range.overlaps(range)
            });
        }
        let mut concerned = Vec::new();
        for (matched, (revision, key, deletion)) in store.changes_from(from).enumerate() {
            if matched == MATCHED_CHANGES {
                return self.mark_where(revision, |_| true);
            }
            let lengths = self.stem_lengths.range(..=key.len());
            for serial in lengths
                .filter_map(|(length, _)| self.by_stem.get(&key[..*length]))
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
                    concerned.push(*serial);
                }
            }
            concerned
                .drain(..)
                .for_each(|serial| self.mark(serial, Cursor::at(revision)));
        }
    }

    fn mark_where(&mut self, revision: Revision, concerned: impl Fn(&Watch) -> bool) {
        let watchers = self
            .watchers
            .iter()
            .filter(|(_, watcher)| concerned(&watcher.watch));
        let starts = Vec::from_iter(watchers.map(|(serial, watcher)| (*serial, watcher.start)));
        for (serial, start) in starts {
            self.mark(serial, Cursor::at(revision.max(start)));
        }
    }

    /// Has a watch read from `from`, or from its present mark if that is earlier. One that is
    /// inside a revision has its feed's next turn, so that no other comes between its fragments.
    pub(super) fn mark(&mut self, serial: Serial, from: Cursor) {
        let Some(watcher) = self.watchers.get_mut(&serial) else {
            return;
        };
        if let Some(queue) = self.feeds.get_mut(&watcher.feed) {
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

    /// Unmarks the feed's next watch. If that does not read to the end of the turn's store, it
    /// must be marked again.
    pub(super) fn take_turn(&mut self, feed: Serial) -> Option<Turn> {
        let serial = self.feeds.get_mut(&feed)?.marked.pop_front()?;
        let watcher = self.watchers.get_mut(&serial)?;
        let (watch, from) = (watcher.watch.clone(), watcher.mark.take()?);
        Some(Turn {
            watcher: serial,
            watch,
            from,
            store: self.store.clone()?,
        })
    }

    pub(super) fn is_caught_up(&self, feed: Serial) -> bool {
        self.feeds
            .get(&feed)
            .is_none_or(|queue| queue.marked.is_empty())
    }

    pub(super) fn wake_all(&self) {
        self.feeds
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
        store.apply(position, 0, command, placement).unwrap();
    }

    fn put(store: &mut Store, key: &str) {
        let command = Command::Put(Put::new(key, ""));
        apply(store, command, &Placement::default());
    }

    fn turns(table: &mut Table, feed: Serial) -> Vec<(Serial, Revision)> {
        let mut turns = Vec::from_iter(
            std::iter::from_fn(|| table.take_turn(feed)).map(|t| (t.watcher, t.from.revision())),
        );
        turns.sort_unstable();
        turns
    }

    #[test]
    fn only_watches_that_a_change_concerns_get_a_turn_and_from_that_change() {
        let (mut table, mut store) = (Table::default(), Store::default());
        let feed = table.open_feed(Arc::default());
        let mut add = |watch, start| table.add(feed, watch, start, store.clone()).unwrap();
        let exact = add(Watch::new("ab"), 2);
        let prefix = add(Watch::prefix("a").without_deletes(), 2);
        let open = add(Watch::new(KeyRange::starting_at("b")), 2);
        let later = add(Watch::prefix(""), 4);
        let deaf = [
            add(Watch::new("a"), 2),
            add(Watch::prefix("").without_puts(), 2),
        ];
        for key in ["aa", "ab", "c", "ab"] {
            put(&mut store, key);
        }
        table.advance(&store);
        assert_eq!(
            turns(&mut table, feed),
            [(exact, 3), (prefix, 2), (open, 4), (later, 4)]
        );
        table.advance(&store);
        assert!(table.is_caught_up(feed));

        table.close_feed(feed, [exact, prefix, open, later].into_iter().chain(deaf));
        assert!(table.is_idle() && table.by_stem.is_empty() && table.stem_lengths.is_empty());
    }

    #[test]
    fn a_large_deletion_concerns_the_watches_over_its_range_and_keeps_their_turn() {
        let (mut table, mut store) = (Table::default(), Store::default());
        (0..1000).for_each(|n| put(&mut store, &format!("k/{n}")));
        let (feed, start) = (table.open_feed(Arc::default()), store.revision() + 1);
        let mut add = |watch| table.add(feed, watch, start, store.clone()).unwrap();
        let [wide, other, _] = ["k/", "other", "quiet"].map(|prefix| add(Watch::prefix(prefix)));
        let delete = Command::Delete(Delete::new(KeyRange::prefix("k/")));
        let placement = Placement::new(ClusterVersion::LATEST);
        apply(&mut store, delete, &placement);
        let put = Command::Put(Put::new("other", ""));
        apply(&mut store, put, &placement);
        assert!(store.keys_to_tear_down() > 0);
        table.advance(&store);

        let turn = table.take_turn(feed).unwrap();
        let (_, next) = turn.store.events(&turn.watch, &turn.from).unwrap();
        assert!(turn.watcher == wide && next.is_inside_revision());
        table.mark(wide, next.clone());
        assert_eq!(table.take_turn(feed).unwrap().from, next);
        assert_eq!(turns(&mut table, feed), [(other, start + 1)]);
    }

    #[test]
    fn a_leap_over_compacted_history_fails_the_watch() {
        let (mut table, mut store) = (Table::default(), Store::default());
        let feed = table.open_feed(Arc::default());
        table
            .add(feed, Watch::new("quiet"), 2, store.clone())
            .unwrap();
        (0..400).for_each(|_| put(&mut store, "busy"));
        let compact = Command::Compact(store.revision());
        apply(&mut store, compact, &Placement::default());
        table.advance(&store);
        let turn = table.take_turn(feed).unwrap();
        assert_eq!(
            turn.store.events(&turn.watch, &turn.from),
            Err(Refusal::Compacted)
        );
    }
}
