//! One channel's queue: the end that users read, and the end that delivery fills. They share only atomics.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use bytes::Bytes;
use tokio::sync::mpsc;

use super::positions::Positions;
use super::source::Record;

/// Why a channel could not be registered, or why its subscription ended.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DispatchError {
    /// The dispatcher has as many subscriptions as its options allow.
    #[error("the dispatcher already has {0} channels; drop a subscription or raise max_channels")]
    Full(usize),
    /// The source can't be read from this channel's position.
    #[error(
        "the stream can't be read at position {position}: {cause}; register from a position that it holds"
    )]
    #[non_exhaustive]
    Unreadable {
        /// Where reading failed.
        position: u64,
        /// The source's error message.
        cause: String,
    },
    /// The dispatcher was dropped, or its runtime stopped.
    #[error("the dispatcher has stopped; register with a running one")]
    Stopped,
}

pub(super) type SubscriberId = u64;

/// What subscribers tell the delivery task. Each has only a few queued, and their number is bounded.
pub(super) enum Notice {
    Register {
        id: SubscriberId,
        channel: Bytes,
        position: u64,
        keys: Option<Box<Positions>>,
        outlet: Outlet,
    },
    Room(SubscriberId),
    Deregister(SubscriberId),
}

/// The bound on a queue. It is kept here because tokio's bounded channel takes a lock, and its unbounded one doesn't.
#[derive(Debug)]
struct QueueLevel {
    capacity: usize,
    queued: AtomicUsize,
    /// Delivery found the queue full, and wants a [`Notice::Room`] once it is half empty.
    awaited: AtomicBool,
}

/// One channel's messages and the stream's ticks, in order. Dropping it deregisters the channel, and never waits.
#[derive(Debug)]
pub struct Subscription {
    id: SubscriberId,
    records: mpsc::UnboundedReceiver<Result<Record, DispatchError>>,
    level: Arc<QueueLevel>,
    notices: mpsc::UnboundedSender<Notice>,
}

impl Subscription {
    pub(super) fn new(
        id: SubscriberId,
        capacity: usize,
        notices: mpsc::UnboundedSender<Notice>,
    ) -> (Self, Outlet) {
        let (sender, records) = mpsc::unbounded_channel();
        let level = Arc::new(QueueLevel {
            capacity,
            queued: AtomicUsize::new(0),
            awaited: AtomicBool::new(false),
        });
        let subscription = Self {
            id,
            records,
            level: level.clone(),
            notices,
        };
        (subscription, Outlet { sender, level })
    }

    /// Waits for the next record. An error ends the subscription. Cancelling the call loses nothing.
    pub async fn recv(&mut self) -> Result<Record, DispatchError> {
        let record = self.records.recv().await.ok_or(DispatchError::Stopped)?;
        Ok(self.count_taken(record?))
    }

    /// The next record, if one is queued.
    pub fn try_recv(&mut self) -> Result<Option<Record>, DispatchError> {
        match self.records.try_recv() {
            Ok(record) => Ok(Some(self.count_taken(record?))),
            Err(mpsc::error::TryRecvError::Empty) => Ok(None),
            Err(mpsc::error::TryRecvError::Disconnected) => Err(DispatchError::Stopped),
        }
    }

    fn count_taken(&self, record: Record) -> Record {
        let left = self.level.queued.fetch_sub(1, SeqCst) - 1;
        if left <= self.level.capacity / 2 && self.level.awaited.swap(false, SeqCst) {
            // A stopped dispatcher shows in the next `recv`.
            let _ = self.notices.send(Notice::Room(self.id));
        }
        record
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let _ = self.notices.send(Notice::Deregister(self.id));
    }
}

/// Delivery's end of a queue.
pub(super) struct Outlet {
    sender: mpsc::UnboundedSender<Result<Record, DispatchError>>,
    level: Arc<QueueLevel>,
}

impl Outlet {
    pub fn is_empty(&self) -> bool {
        self.level.queued.load(SeqCst) == 0
    }

    /// If there is no room, a [`Notice::Room`] will follow when there is.
    pub fn has_room(&self) -> bool {
        let has_room = || self.level.queued.load(SeqCst) < self.level.capacity;
        has_room() || {
            self.level.awaited.store(true, SeqCst);
            // The reader may have emptied the queue just before the flag was set.
            has_room()
        }
    }

    pub fn push(&self, record: Record) {
        self.level.queued.fetch_add(1, SeqCst);
        // A dropped subscription has its `Deregister` on the way.
        let _ = self.sender.send(Ok(record));
    }

    pub fn fail(self, error: DispatchError) {
        let _ = self.sender.send(Err(error));
    }
}
