//! Writes a gRPC response as JSON: one document, or for a stream one a line.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io::Write;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures::{StreamExt, TryStreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, StatusCode};
use http_body_util::{BodyStream, Full, StreamBody};
use hyper::body::Frame;
use prost::Message;
use prost::encoding::{self, DecodeContext};
use prost_reflect::{DynamicMessage, Kind, MessageDescriptor, MethodDescriptor, SerializeOptions};
use serde_json::{Value, json};
use tonic::body::Body;
use tonic::{Code, Status};
use tower::BoxError;

use crate::api::listener::services::Response;
use crate::api::memory::{Memory, convert_response};
use crate::model::limits;

/// Waits for the first message, since an error before it decides the HTTP status.
pub(in crate::api::listener) async fn to_json(
    response: Response,
    method: MethodDescriptor,
    memory: Arc<Memory>,
) -> Response {
    let (head, body) = response.into_parts();
    let (output, streaming) = (method.output(), method.is_server_streaming());
    let frames = stream::iter([Ok(Frame::trailers(head.headers))]).chain(BodyStream::new(body));
    let messages = frames.flat_map(|frame| {
        stream::iter(match frame.map(Frame::<Bytes>::into_data) {
            Ok(Ok(data)) => split(data),
            Ok(Err(other)) => Vec::from_iter(other.trailers_ref().and_then(failure).map(Err)),
            Err(status) => vec![Err(status)],
        })
    });
    let documents = messages.and_then(move |message| {
        let (output, memory) = (output.clone(), memory.clone());
        let convert = move |message| document(&output, message, streaming);
        async move { convert_response(&memory, message, convert).await }
    });
    let mut documents = documents.boxed();
    match documents.next().await {
        Some(Err(status)) if streaming => {
            let body = Body::new(Full::new(error_line(&status)));
            json_response(http_status(status.code()), body)
        }
        Some(Err(status)) => error_response(http_status(status.code()), &status),
        Some(Ok(only)) if !streaming => json_response(StatusCode::OK, Body::new(Full::new(only))),
        // Each line is a chunk of its own, because some clients parse chunks and not lines.
        first => {
            let lines = stream::iter(first).chain(documents).map(|line| {
                let line = line.unwrap_or_else(|status| error_line(&status));
                Ok::<_, Infallible>(Frame::data(line))
            });
            json_response(StatusCode::OK, Body::new(StreamBody::new(lines)))
        }
    }
}

pub(in crate::api::listener) fn error_response(code: StatusCode, status: &Status) -> Response {
    let text = Bytes::from(error(status).to_string());
    json_response(code, Body::new(Full::new(text)))
}

fn json_response(status: StatusCode, body: Body) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let json = HeaderValue::from_static("application/json");
    response.headers_mut().insert(CONTENT_TYPE, json);
    response
}

fn error(status: &Status) -> Value {
    json!({"code": status.code() as i32, "message": status.message()})
}

fn error_line(status: &Status) -> Bytes {
    format!("{}\n", json!({"error": error(status)})).into()
}

fn failure(headers: &HeaderMap) -> Option<Status> {
    Status::from_header_map(headers).filter(|status| status.code() != Code::Ok)
}

/// The messages of a frame. A member's encoders never split one over frames.
fn split(mut data: Bytes) -> Vec<Result<Bytes, Status>> {
    let mut messages = Vec::new();
    while data.try_get_u8().is_ok() {
        match data.try_get_u32().map(|length| length as usize) {
            Ok(length) if length <= data.len() => messages.push(Ok(data.split_to(length))),
            _ => return vec![Err(Status::internal("a response is cut short"))],
        }
    }
    messages
}

fn document(output: &MessageDescriptor, message: Bytes, line: bool) -> Result<Vec<u8>, Status> {
    let (before, after) = match line {
        true => ("{\"result\":", "}\n"),
        false => ("", ""),
    };
    let mut out = Vec::from(before);
    write(&mut out, output, message).map_err(|cause| Status::internal(cause.to_string()))?;
    out.extend(after.as_bytes());
    out.shrink_to_fit();
    Ok(out)
}

/// A large message is written one nested message at a time. Decoded whole, it would take many times its size.
fn write(out: &mut Vec<u8>, kind: &MessageDescriptor, mut data: Bytes) -> Result<(), BoxError> {
    let large = data.len() > limits::SMALL_MESSAGE_BYTES;
    let (mut message, mut nested) = (DynamicMessage::new(kind.clone()), BTreeMap::new());
    while data.has_remaining() {
        let (tag, wire) = encoding::decode_key(&mut data)?;
        match kind.get_field(tag).map(|field| (field.kind(), field)) {
            Some((Kind::Message(inner), field)) if large => {
                let mut item = Bytes::new();
                encoding::bytes::merge(wire, &mut item, &mut data, DecodeContext::default())?;
                let (.., items) = nested.entry(tag).or_insert((field, inner, Vec::new()));
                items.push(item);
            }
            _ => message.merge_field(tag, wire, &mut data, DecodeContext::default())?,
        }
    }
    let options = SerializeOptions::new().use_proto_field_name(true);
    message.serialize_with_options(&mut serde_json::Serializer::new(&mut *out), &options)?;
    for (field, inner, items) in nested.into_values() {
        // Reopens the object.
        out.pop();
        let comma = if out.ends_with(b"{") { "" } else { "," };
        let (open, close) = if field.is_list() {
            ("[", "]")
        } else {
            ("", "")
        };
        write!(out, "{comma}\"{}\":{open}", field.name())?;
        for (at, item) in items.into_iter().enumerate() {
            out.extend((at > 0).then_some(b','));
            write(out, &inner, item)?;
        }
        write!(out, "{close}}}")?;
    }
    Ok(())
}

fn http_status(code: Code) -> StatusCode {
    match code {
        Code::Ok => StatusCode::OK,
        Code::InvalidArgument | Code::FailedPrecondition | Code::OutOfRange => {
            StatusCode::BAD_REQUEST
        }
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::AlreadyExists | Code::Aborted => StatusCode::CONFLICT,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        Code::Unimplemented => StatusCode::NOT_IMPLEMENTED,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        Code::DeadlineExceeded => StatusCode::GATEWAY_TIMEOUT,
        Code::Cancelled | Code::Unknown | Code::Internal | Code::DataLoss => {
            StatusCode::INTERNAL_SERVER_ERROR
        }
    }
}
