//! What the dispatcher needs from a stream: seek to a position, and read on from there.

use std::io;

use bytes::Bytes;

/// What a producer wrote to a stream.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Entry {
    /// Data for one channel. [`Entry::message`] makes one.
    #[non_exhaustive]
    Message {
        /// The channel's name on this stream, as given to [`Dispatcher::register`](super::Dispatcher::register).
        channel: Bytes,
        /// The data, which the dispatcher doesn't look at.
        payload: Bytes,
        /// The key that it is about, if [`Entry::keyed`] made it.
        key: Option<Bytes>,
    },
    /// A time tick, which every channel receives. Its unit is the producer's choice.
    Tick(u64),
}

impl Entry {
    /// A message for `channel`.
    pub fn message(channel: impl Into<Bytes>, payload: impl Into<Bytes>) -> Self {
        Self::Message {
            channel: channel.into(),
            payload: payload.into(),
            key: None,
        }
    }

    /// A message about `key`. In an elastic collection, `channel` names the key's
    /// [root](crate::client::channel_of), which never changes, and
    /// [`Dispatcher::register_keys`](super::Dispatcher::register_keys) gives it to the channel that holds the key.
    pub fn keyed(
        channel: impl Into<Bytes>,
        key: impl Into<Bytes>,
        payload: impl Into<Bytes>,
    ) -> Self {
        Self::Message {
            channel: channel.into(),
            payload: payload.into(),
            key: Some(key.into()),
        }
    }
}

/// An entry and its place in the stream.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// The position just after this record, and so the one to keep in a checkpoint. It rises from each record to
    /// the next, by any amount.
    pub end: u64,
    /// What was written.
    pub entry: Entry,
}

impl Record {
    /// A record after which reading goes on at `end`. For Kafka, that is its offset plus one.
    pub fn new(end: u64, entry: Entry) -> Self {
        Self { end, entry }
    }
}

/// A stream that can be read from any position, by several consumers at once.
///
/// An error of the kind [`InvalidInput`](io::ErrorKind::InvalidInput) or [`InvalidData`](io::ErrorKind::InvalidData),
/// here or from [`Consumer::read`], means that the position can never be read, and ends the subscriptions that need
/// it. After any other, the dispatcher backs off and seeks again.
pub trait Source: Send + Sync + 'static {
    /// An open reader of this stream.
    type Consumer: Consumer;

    /// Opens a consumer of the records whose [`end`](Record::end) is above `position`. It may also yield earlier
    /// ones, which the dispatcher skips.
    fn seek(&self, position: u64) -> impl Future<Output = io::Result<Self::Consumer>> + Send;
}

/// An open reader of a [`Source`]. The dispatcher closes it by dropping it, possibly in the middle of a read.
pub trait Consumer: Send + 'static {
    /// The next records, in order. At the end of the stream it waits for more.
    fn read(&mut self) -> impl Future<Output = io::Result<Vec<Record>>> + Send;
}
