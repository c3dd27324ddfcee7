//! The dispatcher's handle, and the delivery task behind it. They share only a lock-free queue and atomics.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use arc_swap::ArcSwap;
use bytes::Bytes;
use tokio::sync::{Notify, mpsc};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::consumer::ConsumerTask;
use super::core::{ConsumerId, Core, Effect, Report};
use super::options::{DispatcherOptions, DispatcherStats};
use super::positions::Positions;
use super::source::Source;
use super::subscription::{DispatchError, Notice, Subscription};

/// How many notices delivery handles before it delivers records again.
const NOTICE_BATCH: usize = 1024;

/// Reads one stream for many channels. Clones share it; dropping the last one ends every subscription.
///
/// ```
/// # use shardwright::worker::dispatch::{Dispatcher, Entry, FileLog};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let dir = tempfile::tempdir()?;
/// let log = FileLog::new(dir.path().join("stream.log"));
/// log.writer()?.append(&[Entry::message("books/0", "a"), Entry::message("books/1", "b"), Entry::Tick(7)])?;
///
/// let dispatcher = Dispatcher::new(log);
/// let mut channel = dispatcher.register("books/1", 0)?;
/// assert_eq!(channel.recv().await?.entry, Entry::message("books/1", "b"));
/// assert_eq!(channel.recv().await?.entry, Entry::Tick(7));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Dispatcher {
    options: DispatcherOptions,
    counters: Arc<Counters>,
    notices: mpsc::UnboundedSender<Notice>,
    _delivery: Arc<AbortOnDropHandle<()>>,
}

#[derive(Debug, Default)]
struct Counters {
    next_id: AtomicU64,
    /// Subscriptions whose `Deregister` delivery has yet to see. Bounding this bounds the queue of notices.
    channels: AtomicUsize,
    stats: ArcSwap<DispatcherStats>,
}

impl Dispatcher {
    /// Starts a dispatcher with the default options. It opens no consumer until a channel registers.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn new(source: impl Source) -> Self {
        Self::with_options(source, DispatcherOptions::default())
    }

    /// Like [`Self::new`], with other options.
    pub fn with_options(source: impl Source, mut options: DispatcherOptions) -> Self {
        const LONGEST_WAIT: Duration = Duration::from_secs(365 * 24 * 3600);
        options.queue = options.queue.max(1);
        options.max_consumers = options.max_consumers.max(2);
        options.patience = options.patience.min(LONGEST_WAIT);
        options.gather = options.gather.min(LONGEST_WAIT);
        let (notices, inbox) = mpsc::unbounded_channel();
        let counters = Arc::new(Counters::default());
        let core = Core::new(options.clone());
        let delivery = tokio::spawn(deliver(Arc::new(source), core, inbox, counters.clone()));
        Self {
            options,
            counters,
            notices,
            _delivery: Arc::new(AbortOnDropHandle::new(delivery)),
        }
    }

    /// Subscribes to a channel's messages and all ticks after `position`: 0 for the whole stream, or the
    /// [`end`](super::Record::end) of the last record handled. A channel may be registered more than once.
    ///
    /// It returns at once, whatever delivery and the source are doing.
    pub fn register(
        &self,
        channel: impl Into<Bytes>,
        position: u64,
    ) -> Result<Subscription, DispatchError> {
        self.subscribe(channel.into(), position, None)
    }

    /// Subscribes a channel of an elastic collection. It gets the [keyed](super::Entry::keyed) messages for `root` whose
    /// keys it holds, each from that key's position. It also gets the root's other messages and all ticks, from the
    /// [lowest](Positions::lowest) position.
    pub fn register_keys(
        &self,
        root: impl Into<Bytes>,
        from: &Positions,
    ) -> Result<Subscription, DispatchError> {
        self.subscribe(root.into(), from.lowest(), Some(Box::new(from.clone())))
    }

    fn subscribe(
        &self,
        channel: Bytes,
        position: u64,
        keys: Option<Box<Positions>>,
    ) -> Result<Subscription, DispatchError> {
        let limit = self.options.max_channels;
        let admit = |channels| (channels < limit).then_some(channels + 1);
        self.counters
            .channels
            .fetch_update(Relaxed, Relaxed, admit)
            .map_err(|_| DispatchError::Full(limit))?;
        let id = self.counters.next_id.fetch_add(1, Relaxed);
        let (subscription, outlet) =
            Subscription::new(id, self.options.queue, self.notices.clone());
        let notice = Notice::Register {
            id,
            channel,
            position,
            keys,
            outlet,
        };
        self.notices
            .send(notice)
            .map_err(|_| DispatchError::Stopped)?;
        Ok(subscription)
    }

    /// The statistics as of delivery's last step, which a registration may not have reached yet.
    pub fn stats(&self) -> DispatcherStats {
        **self.counters.stats.load()
    }
}

async fn deliver<S: Source>(
    source: Arc<S>,
    mut core: Core,
    mut inbox: mpsc::UnboundedReceiver<Notice>,
    counters: Arc<Counters>,
) {
    let start = Instant::now();
    let (reports, mut reported) = mpsc::channel(16);
    let mut tasks = JoinSet::new();
    let mut consumers: HashMap<ConsumerId, (AbortHandle, Arc<Notify>)> = HashMap::new();
    let mut notices = Vec::new();
    loop {
        let deadline = core.deadline();
        tokio::select! {
            1.. = inbox.recv_many(&mut notices, NOTICE_BATCH) => {
                let now = start.elapsed();
                let left = notices.iter().filter(|notice| matches!(notice, Notice::Deregister(_))).count();
                counters.channels.fetch_sub(left, Relaxed);
                notices.drain(..).for_each(|notice| core.on_notice(notice, now));
            }
            Some((id, report)) = reported.recv() => core.on_report(id, report, start.elapsed()),
            Some(ended) = tasks.join_next() => {
                let panic = ended.err().filter(|error| error.is_panic());
                if let Some(panic) = panic
                    && let Some((id, _)) = consumers.iter().find(|(_, (task, _))| task.id() == panic.id())
                {
                    core.on_report(*id, Report::Unreadable(panic.to_string()), start.elapsed());
                }
            }
            () = tokio::time::sleep_until(start + deadline.unwrap_or_default()), if deadline.is_some() => {}
        }
        for effect in core.advance(start.elapsed()) {
            match effect {
                Effect::Seek(id, position) => {
                    let wanted = Arc::new(Notify::new());
                    let (source, reports) = (source.clone(), reports.clone());
                    let task = ConsumerTask {
                        id,
                        source,
                        position,
                        wanted: wanted.clone(),
                        reports,
                    };
                    consumers.insert(id, (tasks.spawn(task.run()), wanted));
                }
                Effect::Read(id) => consumers
                    .get(&id)
                    .into_iter()
                    .for_each(|(_, wanted)| wanted.notify_one()),
                Effect::Close(id) => consumers
                    .remove(&id)
                    .into_iter()
                    .for_each(|(task, _)| task.abort()),
            }
        }
        counters.stats.store(Arc::new(core.stats()));
    }
}
