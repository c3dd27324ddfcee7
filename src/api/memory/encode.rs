//! Encodes a stream's responses, reserving memory before each large one.
//!
//! tonic's encoder can't wait, and keeps a buffer the size of a stream's largest message for as long as the stream is
//! idle. A thousand watchers of one large value would hold a thousand copies.

use std::pin::Pin;
use std::sync::Arc;

use bytes::{BufMut, Bytes};
use futures::stream::{self, Peekable};
use futures::{FutureExt, StreamExt};
use http::HeaderMap;
use http_body_util::StreamBody;
use hyper::body::Frame;
use prost::Message;
use tonic::Status;
use tonic::body::Body;

use super::call::{COVERED_BYTES, INLINE_BYTES, MAX_WAIT};
use super::{Call, Memory, Pool};
use crate::model::Error;
use crate::model::limits::SMALL_MESSAGE_BYTES;
use crate::wire::Pages;

/// A flag for compression, and the message's length.
const PREFIX_BYTES: usize = 5;
/// The `h2` crate treats many unread frames below this size as an attack, and closes the connection.
const SMALLEST_FRAME_BYTES: usize = 256;
/// No message has a field of this number, so every reader skips it.
const PADDING_FIELD: u32 = 2047;

/// Makes the current call send `responses` within the memory budget. The handler must return the result as its stream.
pub(crate) fn metered<T: Message + 'static>(responses: Pages<T>) -> Pages<T> {
    let Some(call) = Call::current() else {
        return responses;
    };
    let start = Some((call.memory.clone(), responses.peekable()));
    let frames = stream::unfold(start, |open| async move {
        let (memory, mut responses) = open?;
        let end = match responses.next().await {
            Some(Ok(first)) => match encode(&memory, first, &mut responses).await {
                Ok(data) => return Some((Ok(Frame::data(data)), Some((memory, responses)))),
                Err(error) => error.into(),
            },
            Some(Err(status)) => status,
            None => Status::ok(""),
        };
        let mut trailers = HeaderMap::new();
        let written = end.add_header(&mut trailers);
        Some((written.map(|()| Frame::trailers(trailers)), None))
    });
    call.set_body(Body::new(StreamBody::new(frames.boxed())));
    stream::empty().boxed()
}

/// Encodes `first`. If it is small, any small responses that are ready go into the same frame.
async fn encode<T: Message + 'static>(
    memory: &Arc<Memory>,
    first: T,
    rest: &mut Peekable<Pages<T>>,
) -> Result<Bytes, Error> {
    let bytes = first.encoded_len();
    if bytes > SMALL_MESSAGE_BYTES {
        let pool = Pool::for_response(bytes);
        let charge = memory.queue(pool, memory.clamp(pool, bytes), MAX_WAIT);
        let charge = charge.await?;
        let encode = move || charge.attach(append(Vec::new(), &first, bytes).into());
        return match bytes {
            ..=INLINE_BYTES => Ok(encode()),
            _ => memory.compute(encode).await,
        };
    }
    let (mut data, mut last) = (append(Vec::new(), &first, bytes), 0);
    loop {
        let room = SMALL_MESSAGE_BYTES.saturating_sub(data.len());
        let fits =
            |next: &Result<T, Status>| next.as_ref().is_ok_and(|next| next.encoded_len() < room);
        let Some(Some(Ok(next))) = Pin::new(&mut *rest).next_if(fits).now_or_never() else {
            break;
        };
        last = data.len();
        data = append(data, &next, next.encoded_len());
    }
    pad(&mut data, last);
    Ok(match data.len() {
        ..=COVERED_BYTES => data.into(),
        _ => memory.record(Pool::Connections, 0).attach(data.into()),
    })
}

fn append(mut data: Vec<u8>, message: &impl Message, bytes: usize) -> Vec<u8> {
    data.reserve(PREFIX_BYTES + bytes);
    data.put_u8(0);
    data.put_u32(bytes as u32);
    message.encode_raw(&mut data);
    data
}

/// Pads a short frame by adding an unknown field to its last message, which starts at `last`.
fn pad(data: &mut Vec<u8>, last: usize) {
    if data.len() < SMALLEST_FRAME_BYTES {
        let padding = vec![0; SMALLEST_FRAME_BYTES - data.len()];
        prost::encoding::bytes::encode(PADDING_FIELD, &padding, data);
        let length = (data.len() - last - PREFIX_BYTES) as u32;
        data[last + 1..last + PREFIX_BYTES].copy_from_slice(&length.to_be_bytes());
    }
}
