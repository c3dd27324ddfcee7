//! Follows the applied state on behalf of all of a member's watches.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::table::{Serial, Table, Turn};
use crate::api::errors::task_failed;
use crate::api::memory::{Call, Charge, LONGEST_WAIT, Memory, Pool};
use crate::consensus::{Consensus, Leadership};
use crate::model::kv::{Event, Refusal, Revision, Watch};
use crate::model::{Error, limits};
use crate::state::kv::{Cursor, Store};

/// The most that a batch of events takes before it is encoded, with what is kept of the rest of its revision.
const BATCH_MEMORY_BYTES: usize = 4 << 20;

/// Clones share their state.
#[derive(Clone)]
pub(crate) struct Hub(Arc<Shared>);

struct Shared {
    consensus: Consensus,
    leadership: watch::Receiver<Leadership>,
    stop: CancellationToken,
    /// The store is read only under this lock, so the table never sees it go backwards.
    table: Mutex<Table>,
    watch_added: Notify,
    out_of_touch_since: Mutex<Option<Instant>>,
}

impl Shared {
    fn store(&self) -> Store {
        self.consensus.read(|state, _| state.kv.clone())
    }
}

impl Hub {
    pub(crate) fn new(consensus: Consensus, stop: CancellationToken) -> Self {
        let leadership = consensus.leadership();
        Self(Arc::new(Shared {
            consensus,
            leadership,
            stop,
            table: Mutex::default(),
            watch_added: Notify::new(),
            out_of_touch_since: Mutex::default(),
        }))
    }

    /// Wakes the feeds that have events or must fail. Returns when the member stops.
    pub(crate) async fn run(&self) {
        let shared = &*self.0;
        let (mut applied, mut leadership) = (shared.consensus.applied(), shared.leadership.clone());
        while !shared.stop.is_cancelled() {
            if leadership.borrow().has_quorum {
                shared.out_of_touch_since.lock().take();
            } else {
                shared
                    .out_of_touch_since
                    .lock()
                    .get_or_insert_with(Instant::now);
            }
            let idle = {
                let mut table = shared.table.lock();
                table.advance(&shared.store());
                table.is_idle()
            };
            tokio::select! {
                // While nobody watches, writes don't even wake this task.
                Ok(()) = applied.changed(), if !idle => {}
                () = shared.watch_added.notified(), if idle => {}
                Ok(()) = leadership.changed() => shared.table.lock().wake_all(),
                () = shared.stop.cancelled() => {}
            }
        }
        shared.table.lock().wake_all();
    }

    /// For how long this member has been out of touch with a quorum.
    pub(crate) fn time_out_of_touch(&self) -> Duration {
        self.0
            .out_of_touch_since
            .lock()
            .map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// How many watches are open.
    pub(crate) fn watches(&self) -> usize {
        self.0.table.lock().len()
    }

    pub(crate) fn feed(&self) -> Feed {
        let wake = Arc::new(Notify::new());
        let serial = self.0.table.lock().open_feed(wake.clone());
        Feed {
            shared: self.0.clone(),
            serial,
            wake,
            watchers: HashSet::new(),
            busy: false,
            memory: Call::current().map(|call| call.memory.clone()),
            reserved: None,
            delivered: None,
        }
    }
}

/// The watches of one stream.
pub(crate) struct Feed {
    shared: Arc<Shared>,
    serial: Serial,
    wake: Arc<Notify>,
    watchers: HashSet<Serial>,
    /// The last turn read a full batch, so other tasks run before the next.
    busy: bool,
    /// `None` for an embedded handle.
    memory: Option<Arc<Memory>>,
    /// Memory that has been waited for, for the next large batch.
    reserved: Option<Charge>,
    /// The memory of the last delivery, which has been sent by the time that the next is asked for.
    delivered: Option<Charge>,
}

/// The state in which a watch was added.
pub(crate) struct Added {
    /// `None` if its start had been compacted, so that it was not added after all.
    pub(crate) watcher: Option<Serial>,
    pub(crate) revision: Revision,
    pub(crate) compacted: Revision,
}

pub(crate) enum Delivery {
    Events {
        watcher: Serial,
        revision: Revision,
        events: Vec<Event>,
        /// Whether they end a revision. If not, the next delivery is this watch's too.
        whole: bool,
    },
    /// The watch has missed events, and has been removed.
    Compacted {
        watcher: Serial,
        compacted: Revision,
    },
    /// Every watch has had all of its events up to this revision, and none beyond.
    CaughtUp(Revision),
    /// The next batch is large, and is read again after [`Feed::wait_for_memory`].
    NeedsMemory,
}

impl Feed {
    pub(crate) fn add(&mut self, watch: Watch) -> Result<Added, Refusal> {
        let mut table = self.shared.table.lock();
        let store = self.shared.store();
        let (revision, compacted) = (store.revision(), store.compacted());
        let start = watch.start.unwrap_or(revision + 1);
        let mut watcher = None;
        if start >= compacted {
            let serial = table.add(self.serial, watch, start.max(1), store)?;
            self.watchers.insert(serial);
            self.shared.watch_added.notify_one();
            watcher = Some(serial);
        }
        Ok(Added {
            watcher,
            revision,
            compacted,
        })
    }

    pub(crate) fn remove(&mut self, watcher: Serial) {
        self.watchers.remove(&watcher);
        self.shared.table.lock().remove(watcher);
    }

    /// After a delivery that was not whole, leaves the rest of its revision to the caller.
    pub(crate) fn skip_rest_of_revision(&mut self) -> Option<Turn> {
        let mut table = self.shared.table.lock();
        let turn = table.take_turn(self.serial)?;
        table.mark(turn.watcher, Cursor::at(turn.from.revision() + 1));
        Some(turn)
    }

    pub(crate) async fn wait_for_memory(&mut self) -> Result<(), Error> {
        let Some(memory) = self.memory.clone() else {
            return Ok(());
        };
        // A task of its own, because a stream whose reader has stalled is not polled, and would hold up the queue.
        let wait = tokio::spawn(async move {
            let bytes = memory.clamp(Pool::Watches, BATCH_MEMORY_BYTES);
            memory.queue(Pool::Watches, bytes, LONGEST_WAIT).await
        });
        self.reserved = Some(AbortOnDropHandle::new(wait).await.map_err(task_failed)??);
        Ok(())
    }

    /// Whether the batch may be kept. Its values are shared with the store, so only its events and keys count.
    fn admit(&mut self, events: &[Event], whole: bool) -> bool {
        let size = |event: &Event| size_of::<Event>() + 2 * event.entry.key.len();
        let bytes = if whole || events.is_empty() {
            events.iter().map(size).sum()
        } else {
            BATCH_MEMORY_BYTES
        };
        let Some(memory) = self
            .memory
            .as_ref()
            .filter(|_| bytes > limits::SMALL_MESSAGE_BYTES)
        else {
            return true;
        };
        let now = || memory.try_charge_in_turn(Pool::Watches, bytes);
        self.delivered = self.reserved.take().or_else(now);
        self.delivered
            .as_mut()
            .map(|charge| charge.resize(bytes))
            .is_some()
    }

    /// Waits for the next delivery. `CaughtUp` comes only if asked for. It is cancel safe.
    pub(crate) async fn next(&mut self, tell_caught_up: bool) -> Result<Delivery, Error> {
        loop {
            self.delivered = None;
            tokio::task::consume_budget().await;
            if std::mem::take(&mut self.busy) {
                tokio::task::yield_now().await;
            }
            if self.shared.stop.is_cancelled() {
                return Err(crate::api::shutting_down());
            }
            if !self.shared.leadership.borrow().has_quorum {
                return Err(Error::unavailable(
                    "this member is out of touch with the quorum: watch through another",
                ));
            }
            match self.poll(tell_caught_up) {
                Ok(Some(delivery)) => return Ok(delivery),
                Ok(None) => {}
                Err(Idle) => {
                    self.reserved = None;
                    self.wake.notified().await;
                }
            }
        }
    }

    fn poll(&mut self, tell_caught_up: bool) -> Result<Option<Delivery>, Idle> {
        let mut table = self.shared.table.lock();
        if tell_caught_up && table.is_caught_up(self.serial) {
            let store = self.shared.store();
            table.advance(&store);
            if table.is_caught_up(self.serial) {
                return Ok(Some(Delivery::CaughtUp(store.revision())));
            }
        }
        let turn = table.take_turn(self.serial).ok_or(Idle)?;
        drop(table);

        let (watcher, revision) = (turn.watcher, turn.store.revision());
        let Ok((events, next)) = turn.store.events(&turn.watch, &turn.from) else {
            self.remove(watcher);
            return Ok(Some(Delivery::Compacted {
                watcher,
                compacted: turn.store.compacted(),
            }));
        };
        let whole = !next.is_inside_revision();
        if !self.admit(&events, whole) {
            self.shared.table.lock().mark(watcher, turn.from);
            return Ok(Some(Delivery::NeedsMemory));
        }
        self.busy = next.revision() <= revision;
        if self.busy {
            self.shared.table.lock().mark(watcher, next);
        }
        let ends_revision = whole && turn.from.is_inside_revision();
        Ok(
            (ends_revision || !events.is_empty()).then_some(Delivery::Events {
                watcher,
                revision,
                events,
                whole,
            }),
        )
    }
}

/// No watch of the feed has anything to read.
struct Idle;

impl Drop for Feed {
    fn drop(&mut self) {
        self.shared
            .table
            .lock()
            .close_feed(self.serial, self.watchers.drain());
    }
}
