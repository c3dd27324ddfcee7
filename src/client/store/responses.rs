//! Buffers the responses to one watch until the caller reads them.
//!
//! Unread data counts against flow-control limits that all streams of a connection share, and past them the connection
//! stalls or is closed. So a task drains each watch's stream, and closes it when the caller has fallen far behind. The
//! watch then resumes from where it was.

use std::sync::Arc;
use std::time::Duration;

use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::client::call::ResponseStream;
use crate::model::Error;
use crate::wire::etcd::mvcc;
use crate::wire::etcd::pb::WatchResponse;

/// A member sends a response every second, so a stream that is idle for this long is broken.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const READ_AHEAD_BYTES: usize = 4 << 20;
/// How long a stream is kept while there is no room to read ahead.
const FULL_BUFFER_TIMEOUT: Duration = Duration::from_secs(1);

/// A response, and its share of the bytes that may be read ahead.
type Queued = Result<(WatchResponse, OwnedSemaphorePermit), Error>;

pub(super) enum Responses {
    /// From a member of this process, which makes each response when it is asked for.
    Direct(ResponseStream<WatchResponse>),
    ReadAhead {
        queue: mpsc::UnboundedReceiver<Queued>,
        _task: AbortOnDropHandle<()>,
    },
}

impl Responses {
    pub(super) fn read_ahead(responses: ResponseStream<WatchResponse>) -> Self {
        let (sender, queue) = mpsc::unbounded_channel();
        let _task = AbortOnDropHandle::new(tokio::spawn(fill(responses, sender)));
        Self::ReadAhead { queue, _task }
    }

    /// `None` if the stream was closed because it was not being read. It is cancel safe.
    pub(super) async fn next(&mut self) -> Result<Option<WatchResponse>, Error> {
        match self {
            Self::Direct(responses) => receive(responses).await.map(Some),
            Self::ReadAhead { queue, .. } => {
                let queued = queue.recv().await.transpose()?;
                Ok(queued.map(|(response, _)| response))
            }
        }
    }
}

async fn receive(responses: &mut ResponseStream<WatchResponse>) -> Result<WatchResponse, Error> {
    let response = responses.next(IDLE_TIMEOUT).await?;
    response.ok_or_else(|| Error::unavailable("the member ended the watch"))
}

async fn fill(mut responses: ResponseStream<WatchResponse>, queue: mpsc::UnboundedSender<Queued>) {
    let room = Arc::new(Semaphore::new(READ_AHEAD_BYTES));
    let mut after_fragment = false;
    loop {
        let response = match receive(&mut responses).await {
            Ok(response) => response,
            Err(error) => return drop(queue.send(Err(error))),
        };
        // Progress notices alone never fill the queue, so a quiet watch keeps its stream.
        let notice = response.events.is_empty()
            && !(response.created || response.canceled || after_fragment);
        if notice && room.available_permits() < READ_AHEAD_BYTES / 2 {
            continue;
        }
        after_fragment = response.fragment;
        let bytes = size_of::<Queued>()
            + response.encoded_len()
            + response.events.len() * size_of::<mvcc::Event>();
        let share = room
            .clone()
            .acquire_many_owned(bytes.min(READ_AHEAD_BYTES) as u32);
        let Ok(Ok(share)) = timeout(FULL_BUFFER_TIMEOUT, share).await else {
            return;
        };
        _ = queue.send(Ok((response, share)));
    }
}
