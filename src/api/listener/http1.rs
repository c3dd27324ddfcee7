//! Serves HTTP/1.1, and closes the connection of a caller that stops reading.

use std::convert::Infallible;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::FutureExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep};
use tokio_util::sync::CancellationToken;
use tonic::body::Body;
use tower::BoxError;

use super::admission::{Caller, OnStall};
use crate::model::limits;

/// Serves until the connection ends. After `closing`, it takes no new requests.
pub(super) async fn serve<S: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
    stream: S,
    caller: Arc<Caller>,
    closing: &CancellationToken,
) -> Result<(), BoxError> {
    let on_stall = Arc::new(Mutex::new(OnStall::End));
    let stream = StallTimeout {
        stream,
        caller: caller.clone(),
        on_stall: on_stall.clone(),
        stall: None,
    };
    let service = service_fn(move |request: http::Request<Incoming>| {
        let (caller, on_stall) = (caller.clone(), on_stall.clone());
        async move {
            let served = caller.serve(request.map(Body::new)).await;
            *on_stall.lock() = served.1;
            Ok::<_, Infallible>(served.0)
        }
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .max_buf_size(limits::HEADER_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    let mut connection = Box::pin(connection);
    if let Some(result) = closing.run_until_cancelled(connection.as_mut()).await {
        return Ok(result?);
    }
    connection.as_mut().graceful_shutdown();
    Ok(connection.await?)
}

/// A stream whose writes fail once they have been blocked for longer than the current response allows.
struct StallTimeout<S> {
    stream: S,
    caller: Arc<Caller>,
    on_stall: Arc<Mutex<OnStall>>,
    /// While writes are blocked: a timer, and for how many seconds they will have been when it fires.
    stall: Option<(Pin<Box<Sleep>>, u64)>,
}

impl<S> StallTimeout<S> {
    fn watch<T>(
        &mut self,
        cx: &mut Context<'_>,
        write: Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if write.is_ready() {
            self.stall = None;
            return write;
        }
        let step = limits::STALL_SECONDS_IN_OVERLOAD;
        let timer = || Box::pin(sleep(Duration::from_secs(step)));
        loop {
            let (waiting, seconds) = self.stall.get_or_insert_with(|| (timer(), step));
            ready!(waiting.poll_unpin(cx));
            if self.on_stall.lock().ends(*seconds, self.caller.traffic()) {
                return Poll::Ready(Err(io::Error::other("the caller stopped reading")));
            }
            (*waiting, *seconds) = (timer(), *seconds + step);
        }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for StallTimeout<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for StallTimeout<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[io::IoSlice::new(data)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.stream).poll_write_vectored(cx, data);
        self.watch(cx, write)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flush = Pin::new(&mut self.stream).poll_flush(cx);
        self.watch(cx, flush)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
