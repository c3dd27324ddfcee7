//! Follows the applied state for all of a member's watches, and gives each stream its events.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::table::{PendingRead, Serial, WatchTable};
use crate::api::errors::task_failed;
use crate::api::memory::{Call, Charge, MAX_WAIT, Memory, Pool};
use crate::consensus::{Consensus, Leadership};
use crate::model::kv::{Event, Refusal, Revision, Watch};
use crate::model::{Error, limits};
use crate::state::kv::{Cursor, Store};

/// The most memory that a batch of events needs before encoding, including the buffered rest of its revision.
const BATCH_MEMORY_BYTES: usize = 4 << 20;

/// Clones share their state.
#[derive(Clone)]
pub(crate) struct WatchHub(Arc<WatchHubInner>);

struct WatchHubInner {
    consensus: Consensus,
    leadership: watch::Receiver<Leadership>,
    stop: CancellationToken,
    /// The store is read only under this lock, so the table never sees it go backwards.
    table: Mutex<WatchTable>,
    watch_added: Notify,
    had_quorum: AtomicBool,
}

impl WatchHubInner {
    fn store(&self) -> Store {
        self.consensus.read(|state, _| state.kv.clone())
    }
}

impl WatchHub {
    pub(crate) fn new(consensus: Consensus, stop: CancellationToken) -> Self {
        let leadership = consensus.leadership();
        Self(Arc::new(WatchHubInner {
            consensus,
            leadership,
            stop,
            table: Mutex::default(),
            watch_added: Notify::new(),
            had_quorum: AtomicBool::new(false),
        }))
    }

    /// Wakes the subscriptions that have events or must fail. Returns when the member stops.
    pub(crate) async fn run(&self) {
        let shared = &*self.0;
        let (mut applied, mut leadership) = (shared.consensus.applied(), shared.leadership.clone());
        while !shared.stop.is_cancelled() {
            if leadership.borrow().has_quorum {
                shared.had_quorum.store(true, Relaxed);
            }
            let idle = {
                let mut table = shared.table.lock();
                table.advance(&shared.store());
                table.is_idle()
            };
            tokio::select! {
                // Without watches, writes don't wake this task.
                Ok(()) = applied.changed(), if !idle => {}
                () = shared.watch_added.notified(), if idle => {}
                Ok(()) = leadership.changed() => shared.table.lock().wake_all(),
                () = shared.stop.cancelled() => {}
            }
        }
        shared.table.lock().wake_all();
    }

    /// Whether this member has had a quorum and has none now. One that is still starting has not lost it.
    pub(crate) fn has_lost_quorum(&self) -> bool {
        self.0.had_quorum.load(Relaxed) && !self.0.leadership.borrow().has_quorum
    }

    /// How many watches are open.
    pub(crate) fn watches(&self) -> usize {
        self.0.table.lock().len()
    }

    /// With `needs_quorum`, the subscription fails when this member has none.
    pub(crate) fn subscribe(&self, needs_quorum: bool) -> Subscription {
        let wake = Arc::new(Notify::new());
        let serial = self.0.table.lock().subscribe(wake.clone());
        Subscription {
            shared: self.0.clone(),
            serial,
            wake,
            watchers: HashSet::new(),
            needs_quorum,
            should_yield: false,
            memory: Call::current().map(|call| call.memory.clone()),
            reserved: None,
            delivered: None,
        }
    }
}

/// The watches of one stream.
pub(crate) struct Subscription {
    shared: Arc<WatchHubInner>,
    serial: Serial,
    wake: Arc<Notify>,
    watchers: HashSet<Serial>,
    needs_quorum: bool,
    /// The last read returned a full batch, so yield to other tasks before the next.
    should_yield: bool,
    /// `None` for an embedded handle.
    memory: Option<Arc<Memory>>,
    /// Memory reserved for the next large batch.
    reserved: Option<Charge>,
    /// The memory of the last delivery. It is freed when the next is requested, since by then it has been sent.
    delivered: Option<Charge>,
}

/// The result of adding a watch, with the store's revisions at that moment.
pub(crate) struct AddedWatch {
    /// `None` if the start revision has been compacted, in which case no watch was added.
    pub(crate) watcher: Option<Serial>,
    pub(crate) revision: Revision,
    pub(crate) compacted: Revision,
}

pub(crate) enum Delivery {
    Events {
        watcher: Serial,
        revision: Revision,
        events: Vec<Event>,
        /// Whether the events complete their revision. If not, the next delivery is for the same watch.
        whole: bool,
    },
    /// The watch has missed events, and has been removed.
    Compacted {
        watcher: Serial,
        compacted: Revision,
    },
    /// Every watch has received all events up to this revision, and no later ones.
    CaughtUp(Revision),
    /// The next batch is large, and is read again after [`Subscription::wait_for_memory`].
    NeedsMemory,
}

impl Subscription {
    pub(crate) fn add(&mut self, watch: Watch) -> Result<AddedWatch, Refusal> {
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
        Ok(AddedWatch {
            watcher,
            revision,
            compacted,
        })
    }

    pub(crate) fn remove(&mut self, watcher: Serial) {
        self.watchers.remove(&watcher);
        self.shared.table.lock().remove(watcher);
    }

    /// After a partial delivery, moves the watch past that revision. The caller must read the rest of it.
    pub(crate) fn skip_rest_of_revision(&mut self) -> Option<PendingRead> {
        let mut table = self.shared.table.lock();
        let read = table.next_read(self.serial)?;
        table.mark(read.watcher, Cursor::at(read.from.revision() + 1));
        Some(read)
    }

    pub(crate) async fn wait_for_memory(&mut self) -> Result<(), Error> {
        let Some(memory) = self.memory.clone() else {
            return Ok(());
        };
        // Wait in a separate task: a stream whose client has stalled is not polled, and would block the memory queue.
        let wait = tokio::spawn(async move {
            let bytes = memory.clamp(Pool::Watches, BATCH_MEMORY_BYTES);
            memory.queue(Pool::Watches, bytes, MAX_WAIT).await
        });
        self.reserved = Some(AbortOnDropHandle::new(wait).await.map_err(task_failed)??);
        Ok(())
    }

    /// Charges memory for a batch, or returns false if there is none. Values are shared with the store, so only the
    /// events and their keys count.
    fn try_charge_batch(&mut self, events: &[Event], whole: bool) -> bool {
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
        let now = || memory.try_charge_fair(Pool::Watches, bytes);
        self.delivered = self.reserved.take().or_else(now);
        self.delivered
            .as_mut()
            .map(|charge| charge.resize(bytes))
            .is_some()
    }

    /// Waits for the next delivery. `CaughtUp` comes only if asked for. It is cancel safe.
    pub(crate) async fn next(&mut self, report_caught_up: bool) -> Result<Delivery, Error> {
        loop {
            self.delivered = None;
            tokio::task::consume_budget().await;
            if std::mem::take(&mut self.should_yield) {
                tokio::task::yield_now().await;
            }
            if self.shared.stop.is_cancelled() {
                return Err(crate::api::shutting_down());
            }
            if self.needs_quorum && !self.shared.leadership.borrow().has_quorum {
                return Err(Error::unavailable(
                    "this member cannot reach a quorum: watch through another member",
                ));
            }
            match self.poll(report_caught_up) {
                Ok(Some(delivery)) => return Ok(delivery),
                Ok(None) => {}
                Err(NothingToRead) => {
                    self.reserved = None;
                    self.wake.notified().await;
                }
            }
        }
    }

    /// Waits for the next events. `None` if a watch has missed some to compaction.
    pub(crate) async fn next_events(&mut self) -> Result<Option<Vec<Event>>, Error> {
        loop {
            match self.next(false).await? {
                Delivery::Events { events, .. } => return Ok(Some(events)),
                Delivery::Compacted { .. } => return Ok(None),
                Delivery::NeedsMemory => self.wait_for_memory().await?,
                Delivery::CaughtUp(_) => {}
            }
        }
    }

    fn poll(&mut self, report_caught_up: bool) -> Result<Option<Delivery>, NothingToRead> {
        let mut table = self.shared.table.lock();
        if report_caught_up && table.is_caught_up(self.serial) {
            let store = self.shared.store();
            table.advance(&store);
            if table.is_caught_up(self.serial) {
                return Ok(Some(Delivery::CaughtUp(store.revision())));
            }
        }
        let read = table.next_read(self.serial).ok_or(NothingToRead)?;
        drop(table);

        let (watcher, revision) = (read.watcher, read.store.revision());
        let Ok((events, next)) = read.store.events(&read.watch, &read.from) else {
            self.remove(watcher);
            return Ok(Some(Delivery::Compacted {
                watcher,
                compacted: read.store.compacted(),
            }));
        };
        let whole = !next.is_inside_revision();
        if !self.try_charge_batch(&events, whole) {
            self.shared.table.lock().mark(watcher, read.from);
            return Ok(Some(Delivery::NeedsMemory));
        }
        self.should_yield = next.revision() <= revision;
        if self.should_yield {
            self.shared.table.lock().mark(watcher, next);
        }
        let ends_revision = whole && read.from.is_inside_revision();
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

/// No watch of the subscription has events to read.
struct NothingToRead;

impl Drop for Subscription {
    fn drop(&mut self) {
        self.shared
            .table
            .lock()
            .unsubscribe(self.serial, self.watchers.drain());
    }
}
