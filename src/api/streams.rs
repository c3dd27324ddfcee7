//! Turns a task that produces answers into the stream of a call.

use futures::future::BoxFuture;
use futures::{StreamExt, future, stream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;

use super::handle::task_failed;
use super::{Api, shutting_down};
use crate::model::Error;
use crate::wire::Pages;

/// A page is closed at this size, so that making one never holds a thread for long.
const PAGE_BYTES: usize = 64 << 10;

/// Where a stream's task puts its answers. It holds one, so a slow caller slows only its own task.
pub(super) struct Out<T>(mpsc::Sender<T>);

pub(super) type Items<'a, I> = Box<dyn Iterator<Item = I> + Send + 'a>;

impl<T> Out<T> {
    pub(super) async fn send(&self, answer: T) -> Result<(), Error> {
        self.0
            .send(answer)
            .await
            .map_err(|_| Error::unavailable("the caller has gone"))
    }

    /// Sends `items` in one page or more. `page` is told whether more follow.
    pub(super) async fn pages<I: prost::Message>(
        &self,
        items: Items<'_, I>,
        page: impl Fn(Vec<I>, bool) -> T,
    ) -> Result<(), Error> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        for item in items {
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
    pub(super) fn stream<T: Send + 'static>(
        &self,
        work: impl FnOnce(Api, Out<T>) -> BoxFuture<'static, Result<(), Error>>,
    ) -> Pages<T> {
        let (out, answers) = mpsc::channel(1);
        let work = self
            .stop
            .clone()
            .run_until_cancelled_owned(work(self.clone(), Out(out)));
        let end = stream::once(AbortOnDropHandle::new(tokio::spawn(work))).filter_map(|ended| {
            let result = ended
                .map_err(task_failed)
                .and_then(|done| done.unwrap_or_else(|| Err(shutting_down())));
            future::ready(result.err().map(|error| Err(error.into())))
        });
        ReceiverStream::new(answers).map(Ok).chain(end).boxed()
    }
}
