//! Turns a task that produces responses into the stream of a call.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{StreamExt, future, stream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;

use super::errors::task_failed;
use super::memory::{Call, Charge, Memory, Pool, metered};
use super::{Api, shutting_down};
use crate::model::{Error, limits};
use crate::wire::Pages;

/// A page is closed at this size, so that making one never holds a thread for long.
const PAGE_BYTES: usize = 64 << 10;
/// The memory reserved for the pages of a listing that have not been encoded.
const LISTING_BYTES: usize = 1 << 20;

/// Sends a stream's responses. It buffers one, so a slow caller slows only its own task.
pub(super) struct ResponseSender<T> {
    responses: mpsc::Sender<T>,
    /// `None` unless the caller is a client on the port.
    memory: Option<Arc<Memory>>,
}

pub(super) type Items<'a, I> = Box<dyn Iterator<Item = I> + Send + 'a>;

impl<T> ResponseSender<T> {
    pub(super) async fn send(&self, response: T) -> Result<(), Error> {
        self.responses
            .send(response)
            .await
            .map_err(|_| Error::unavailable("the caller has gone"))
    }

    /// Reserves `bytes` for building responses, or all of `pool` if that is less.
    pub(super) async fn reserve(&self, pool: Pool, bytes: usize) -> Result<Option<Charge>, Error> {
        let Some(memory) = &self.memory else {
            return Ok(None);
        };
        let wait = Duration::from_secs(limits::MEMORY_WAIT_SECONDS);
        let mut charge = memory.charge(pool, memory.clamp(pool, bytes), wait).await?;
        charge.resize(bytes);
        Ok(Some(charge))
    }

    /// Sends `items` in one page or more. `page` is told whether more follow.
    pub(super) async fn pages<I: prost::Message>(
        &self,
        items: Items<'_, I>,
        page: impl Fn(Vec<I>, bool) -> T,
    ) -> Result<(), Error> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        let mut charge = None;
        for item in items {
            if bytes > limits::SMALL_MESSAGE_BYTES && charge.is_none() {
                charge = self.reserve(Pool::Listings, LISTING_BYTES).await?;
            }
            if bytes >= PAGE_BYTES {
                self.send(page(std::mem::take(&mut batch), true)).await?;
                tokio::task::yield_now().await;
                bytes = 0;
            }
            bytes += item.encoded_len();
            batch.push(item);
        }
        self.send(page(batch, false)).await
    }
}

impl Api {
    /// Runs `work` until it returns or the caller leaves. The stream ends cleanly only if `work`
    /// succeeds, so a listing that is cut short never looks whole.
    pub(super) fn stream<T: prost::Message + 'static>(
        &self,
        work: impl FnOnce(Api, ResponseSender<T>) -> BoxFuture<'static, Result<(), Error>>,
    ) -> Pages<T> {
        let (out, responses) = mpsc::channel(1);
        let out = ResponseSender {
            responses: out,
            memory: Call::current().map(|call| call.memory.clone()),
        };
        let work = self
            .stop
            .clone()
            .run_until_cancelled_owned(work(self.clone(), out));
        let end = stream::once(AbortOnDropHandle::new(tokio::spawn(work))).filter_map(|ended| {
            let result = ended
                .map_err(task_failed)
                .and_then(|done| done.unwrap_or_else(|| Err(shutting_down())));
            future::ready(result.err().map(|error| Err(error.into())))
        });
        metered(ReceiverStream::new(responses).map(Ok).chain(end).boxed())
    }
}
