//! Calls whose messages are already encoded, so that one compiled client serves every method.

use bytes::{Buf, BufMut, Bytes};
use futures::FutureExt;
use futures::future::BoxFuture;
use http::uri::PathAndQuery;
use prost::Message;
use tonic::client::Grpc;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::{Request, Status, Streaming};

use super::dial::Channel;
use crate::model::Error;

/// One channel's route is one message, however many segments it has.
const RESPONSE_BYTES: usize = 1 << 30;

/// The responses of a streaming call.
pub(crate) type Pages<T> = futures::stream::BoxStream<'static, Result<T, Status>>;

pub(crate) fn encode(message: &impl Message) -> Bytes {
    message.encode_to_vec().into()
}

pub(crate) fn decode<M: Message + Default>(bytes: Bytes) -> Result<M, Status> {
    M::decode(bytes).map_err(|cause| Status::internal(format!("unreadable answer: {cause}")))
}

pub(crate) fn unary(
    channel: Channel,
    path: &'static str,
    request: Request<Bytes>,
) -> BoxFuture<'static, Result<Bytes, Status>> {
    async move {
        let response = ready(channel)
            .await?
            .unary(request, PathAndQuery::from_static(path), Raw)
            .await;
        Ok(response?.into_inner())
    }
    .boxed()
}

pub(crate) fn stream(
    channel: Channel,
    path: &'static str,
    request: Request<Bytes>,
) -> BoxFuture<'static, Result<Streaming<Bytes>, Status>> {
    async move {
        let response = ready(channel)
            .await?
            .server_streaming(request, PathAndQuery::from_static(path), Raw)
            .await;
        Ok(response?.into_inner())
    }
    .boxed()
}

async fn ready(channel: Channel) -> Result<Grpc<Channel>, Status> {
    let mut grpc = Grpc::new(channel).max_decoding_message_size(RESPONSE_BYTES);
    grpc.ready()
        .await
        .map_err(|cause| Error::unavailable(cause.to_string()))?;
    Ok(grpc)
}

struct Raw;

impl Codec for Raw {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, item: Bytes, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        out.put_slice(&item);
        Ok(())
    }
}

impl Decoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, from: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(from.copy_to_bytes(from.remaining())))
    }
}
