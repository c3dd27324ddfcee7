//! The memory that one client's call holds, from its request to its answer.
//!
//! Handlers find their call in a task-local variable. A call through an embedded handle has none: its messages are
//! the host's own, and are never encoded.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::HeaderMap;
use http_body_util::{BodyStream, StreamBody};
use hyper::body::{Body as _, Frame};
use parking_lot::Mutex;
use tonic::Status;
use tonic::body::Body;

use super::{Charge, Memory, Pool};
use crate::api::blocking::aside;
use crate::model::{Error, limits};

pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(limits::MEMORY_WAIT_SECONDS);
/// The charge for a call or a stream as such covers a message of this size.
pub(super) const COVERED_BYTES: usize = 2 << 10;
/// A larger answer is encoded off the runtime's threads.
pub(super) const INLINE_BYTES: usize = 256 << 10;
/// A request is held as it came, as a command, and as an entry of the log that is being sent on.
const REQUEST_COPIES: usize = 4;

tokio::task_local! {
    static CALL: Arc<Call>;
}

pub(crate) struct Call {
    pub memory: Arc<Memory>,
    /// How long it may wait in a queue.
    wait: Duration,
    /// Whether it is a stream, whose request stays in memory for as long as it is open.
    stream: bool,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    request: Option<Charge>,
    answer: Option<Charge>,
    /// A stream of answers that takes the place of the handler's own.
    body: Option<Body>,
}

impl Call {
    /// It waits for half of its caller's deadline at most, so that it is refused or answered in time.
    pub(crate) fn new(memory: Arc<Memory>, headers: &HeaderMap, stream: bool) -> Arc<Self> {
        let wait = grpc_timeout(headers).map_or(LONGEST_WAIT, |left| LONGEST_WAIT.min(left / 2));
        let held = Mutex::default();
        Arc::new(Self {
            memory,
            wait,
            stream,
            held,
        })
    }

    pub(crate) fn current() -> Option<Arc<Self>> {
        CALL.try_with(Arc::clone).ok()
    }

    /// Runs a handler as a part of this call.
    pub(crate) fn scope<F: Future>(
        self: &Arc<Self>,
        handler: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        CALL.scope(self.clone(), handler)
    }

    pub(crate) fn is_stream(&self) -> bool {
        self.stream
    }

    pub(crate) fn holds_request(&self) -> bool {
        self.held.lock().request.is_some()
    }

    /// Whether a message of `bytes` needs more than the call holds for its requests.
    pub(crate) fn outgrows_request(&self, bytes: usize) -> bool {
        let held = || self.held.lock().request.as_ref().map_or(0, Charge::bytes);
        bytes > COVERED_BYTES && bytes * REQUEST_COPIES > held()
    }

    /// Makes room for a message of `bytes`, which has yet to be read.
    pub(crate) async fn reserve_request(self: Arc<Self>, bytes: usize) -> Result<(), Error> {
        let pool = match bytes {
            _ if self.stream => Pool::Connections,
            ..=limits::SMALL_MESSAGE_BYTES => Pool::Small,
            _ => Pool::Requests,
        };
        self.held.lock().request = None;
        let charge = self.memory.charge(pool, bytes * REQUEST_COPIES, self.wait);
        let charge = charge.await?;
        self.held.lock().request = Some(charge);
        Ok(())
    }

    pub(super) fn answer_with(&self, body: Body) {
        self.held.lock().body = Some(body);
    }

    /// The body to send, given the handler's. What it yields stays charged until it has left.
    pub(crate) async fn finish(self: Arc<Self>, mut body: Body) -> Body {
        let (charge, metered) = {
            let mut held = self.held.lock();
            (held.answer.take(), held.body.take())
        };
        if body.is_end_stream() {
            return body;
        }
        if self.stream {
            return metered.unwrap_or(body);
        }
        let memory = self.memory.clone();
        let large = charge
            .as_ref()
            .is_some_and(|charge| charge.bytes() > INLINE_BYTES);
        // tonic encodes an answer when its body is first polled.
        let encode = move || {
            let polled = Pin::new(&mut body).poll_frame(&mut Context::from_waker(Waker::noop()));
            let Poll::Ready(Some(first)) = polled else {
                return body;
            };
            let first = first.map(|frame| frame.map_data(|data| cover(&memory, charge, data)));
            prepend(first, body)
        };
        if !large {
            return encode();
        }
        let encoded = self.memory.compute(encode).await;
        encoded.unwrap_or_else(|error| prepend(Err(error.into()), Body::empty()))
    }
}

/// Charges an encoded answer at its true size.
fn cover(memory: &Arc<Memory>, reserved: Option<Charge>, data: Bytes) -> Bytes {
    match reserved {
        Some(charge) => charge.attach(data),
        None if data.len() <= COVERED_BYTES => data,
        None => memory.record(Pool::for_answer(data.len()), 0).attach(data),
    }
}

/// Makes room for an answer that will take `bytes` to build and to encode.
pub(crate) async fn reserve_answer(bytes: usize) -> Result<(), Error> {
    if bytes > COVERED_BYTES
        && let Some(call) = Call::current()
    {
        call.held.lock().answer = None;
        let charge = call
            .memory
            .charge(Pool::for_answer(bytes), bytes, call.wait);
        let charge = charge.await?;
        call.held.lock().answer = Some(charge);
    }
    Ok(())
}

/// Runs work on a large answer off the runtime's threads. The call's memory stays charged until the work ends, even
/// if the caller has gone.
pub(crate) async fn compute<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    let Some(call) = Call::current() else {
        return aside(move || Ok(work())).await;
    };
    let memory = call.memory.clone();
    let work = move || {
        let _call = call;
        work()
    };
    memory.compute(work).await
}

/// The header is up to eight digits and a unit.
pub(super) fn grpc_timeout(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get("grpc-timeout")?.to_str().ok()?;
    let (count, unit) = text.split_at(text.len().checked_sub(1)?);
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(count.parse().ok()?)
}

/// Puts a frame that was read from `rest` back in front of it.
fn prepend(first: Result<Frame<Bytes>, Status>, rest: Body) -> Body {
    let frames = stream::iter([first]).chain(BodyStream::new(rest));
    Body::new(StreamBody::new(frames))
}
