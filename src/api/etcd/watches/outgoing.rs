//! Watch responses that are encoded lazily. A watch without fragments must get a whole revision in one response,
//! however large, so the response holds a position in the store's history instead of the events.

use std::sync::LazyLock;

use bytes::{Buf, BufMut};
use prost::encoding::{DecodeContext, WireType};
use prost::{DecodeError, Message};
use tokio_util::task::AbortOnDropHandle;

use super::table::PendingRead;
use crate::api::blocking::BlockingPool;
use crate::api::errors::task_failed;
use crate::model::Error;
use crate::model::kv::{Event, Refusal};
use crate::wire::etcd::mvcc;
use crate::wire::etcd::pb::WatchResponse;

/// Up to this size, the rest of a revision is buffered. A larger one is read again when it is encoded.
const BUFFERED_BYTES: usize = 512 << 10;
/// Limits the threads that read large revisions, since one large deletion can affect many streams at once.
const READERS: usize = 2;

/// Runs `read` on a blocking thread. At most [`READERS`] run at once in this process.
pub(crate) async fn run_limited<T: Send + 'static>(
    read: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    static POOL: LazyLock<BlockingPool> = LazyLock::new(|| BlockingPool::new(READERS));
    // Wait in a separate task: a stream whose client has stalled is not polled, and would keep its permit.
    let task = tokio::spawn(POOL.run(read));
    AbortOnDropHandle::new(task).await.map_err(task_failed)?
}

pub(crate) struct LazyResponse {
    pub(crate) response: WatchResponse,
    /// Events that follow those of `response`.
    pub(crate) rest: Option<RestOfRevision>,
}

impl LazyResponse {
    pub(crate) fn into_response(mut self) -> WatchResponse {
        if let Some(rest) = &self.rest {
            rest.for_each(|part| self.response.events.extend(part.events));
        }
        self.response
    }
}

/// Decodes as one `WatchResponse`, because protobuf merges concatenated messages and appends their repeated fields.
impl Message for LazyResponse {
    fn encode_raw(&self, out: &mut impl BufMut) {
        self.response.encode_raw(out);
        if let Some(rest) = &self.rest {
            rest.for_each(|part| part.encode_raw(out));
        }
    }

    fn encoded_len(&self) -> usize {
        self.response.encoded_len() + self.rest.as_ref().map_or(0, |rest| rest.bytes)
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        from: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        self.response.merge_field(tag, wire_type, from, context)
    }

    fn clear(&mut self) {
        self.response.clear();
        self.rest = None;
    }
}

/// A watch's events from the middle of a revision to its end.
pub(crate) struct RestOfRevision {
    read: PendingRead,
    /// Their encoded size.
    pub(crate) bytes: usize,
}

impl RestOfRevision {
    /// Reads all the events, which may be slow. Returns them if they are small, and otherwise only their size.
    pub(crate) fn read(read: PendingRead) -> Result<(Vec<mvcc::Event>, Option<Self>), Refusal> {
        if !read.store.holds_changes_from(read.from.revision()) {
            return Err(Refusal::Compacted);
        }
        let (rest, mut bytes, mut kept) = (Self { read, bytes: 0 }, 0, Vec::new());
        rest.for_each(|part| {
            bytes += part.encoded_len();
            if bytes <= BUFFERED_BYTES {
                kept.extend(part.events);
            }
        });
        Ok(match bytes {
            ..=BUFFERED_BYTES => (kept, None),
            _ => (Vec::new(), Some(Self { bytes, ..rest })),
        })
    }

    /// Passes the events to `take` in batches, as responses with no other field set.
    fn for_each(&self, mut take: impl FnMut(WatchResponse)) {
        let PendingRead {
            store, watch, from, ..
        } = &self.read;
        let (revision, mut from) = (from.revision(), from.clone());
        while from.revision() == revision
            && let Ok((events, next)) = store.events(watch, &from)
        {
            let events = events
                .into_iter()
                .take_while(|event| event.revision() == revision);
            take(WatchResponse {
                events: events.map(Event::into).collect(),
                ..Default::default()
            });
            from = next;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    use std::time::Duration;

    use futures::FutureExt;
    use futures::future::try_join_all;

    use super::{READERS, run_limited};

    #[tokio::test]
    async fn concurrent_reads_are_limited_and_a_stalled_stream_holds_no_permit() {
        let running = Arc::new(AtomicUsize::new(0));
        let read = |_: usize| {
            let running = running.clone();
            Box::pin(run_limited(move || {
                let together = running.fetch_add(1, SeqCst) + 1;
                std::thread::sleep(Duration::from_millis(5));
                running.fetch_sub(1, SeqCst);
                together
            }))
        };
        let mut stalled = Vec::from_iter((0..4 * READERS).map(&read));
        for started in &mut stalled {
            assert!(started.now_or_never().is_none());
        }
        let others = try_join_all((0..4 * READERS).map(&read));
        let together = tokio::time::timeout(Duration::from_secs(60), others).await;
        let together = together.unwrap().unwrap();
        assert!(together.iter().all(|count| *count <= READERS));
    }
}
