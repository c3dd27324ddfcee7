//! Responses on their way out. A watch that takes no fragments gets a revision in one response,
//! however large, so such a response holds a place in history, and not a million events.

use std::sync::LazyLock;

use bytes::{Buf, BufMut};
use prost::encoding::{DecodeContext, WireType};
use prost::{DecodeError, Message};
use tokio_util::task::AbortOnDropHandle;

use super::table::Turn;
use crate::api::blocking::BlockingPool;
use crate::api::errors::task_failed;
use crate::model::Error;
use crate::model::kv::{Event, Refusal};
use crate::wire::etcd::mvcc;
use crate::wire::etcd::pb::WatchResponse;

/// The rest of a revision is kept, and not read twice, while it is no larger than this.
const KEPT_BYTES: usize = 512 << 10;
/// One large deletion concerns many streams at once, and each would take a thread to read it.
const READERS: usize = 2;

/// Runs `read` off the runtime's threads, once fewer than [`READERS`] others run in this process.
pub(crate) async fn in_turn<T: Send + 'static>(
    read: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    static POOL: LazyLock<BlockingPool> = LazyLock::new(|| BlockingPool::new(READERS));
    // A task of its own, because a stream whose reader has stalled is not polled, and would keep its turn.
    let task = tokio::spawn(POOL.run(read));
    AbortOnDropHandle::new(task).await.map_err(task_failed)?
}

pub(crate) struct Outgoing {
    pub(crate) response: WatchResponse,
    /// Events that follow those of `response`.
    pub(crate) rest: Option<RestOfRevision>,
}

impl Outgoing {
    pub(crate) fn into_response(mut self) -> WatchResponse {
        if let Some(rest) = &self.rest {
            rest.for_each(|part| self.response.events.extend(part.events));
        }
        self.response
    }
}

/// It is encoded as one `WatchResponse`: protobuf reads messages in a row as one, and joins their lists.
impl Message for Outgoing {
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
    turn: Turn,
    /// Their encoded size.
    pub(crate) bytes: usize,
}

impl RestOfRevision {
    /// Reads them all, which may take long, and gives either them or their size.
    pub(crate) fn read(turn: Turn) -> Result<(Vec<mvcc::Event>, Option<Self>), Refusal> {
        if !turn.store.holds_changes_from(turn.from.revision()) {
            return Err(Refusal::Compacted);
        }
        let (rest, mut bytes, mut kept) = (Self { turn, bytes: 0 }, 0, Vec::new());
        rest.for_each(|part| {
            bytes += part.encoded_len();
            if bytes <= KEPT_BYTES {
                kept.extend(part.events);
            }
        });
        Ok(match bytes {
            ..=KEPT_BYTES => (kept, None),
            _ => (Vec::new(), Some(Self { bytes, ..rest })),
        })
    }

    /// Hands them over a batch at a time, in responses that hold nothing else.
    fn for_each(&self, mut take: impl FnMut(WatchResponse)) {
        let Turn {
            store, watch, from, ..
        } = &self.turn;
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

    use super::{READERS, in_turn};

    #[tokio::test]
    async fn few_revisions_are_read_at_once_and_a_stalled_stream_keeps_no_turn() {
        let running = Arc::new(AtomicUsize::new(0));
        let read = |_: usize| {
            let running = running.clone();
            Box::pin(in_turn(move || {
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
