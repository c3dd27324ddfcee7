//! What every request passes: who calls, whether they may, and whether there is room.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Instant;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, Version};
use hyper::body::{Frame, SizeHint};
use tonic::body::Body;

use super::lobby::Lobby;
use super::quota::{Permit, Quota};
use super::refusal::Refusal;
use super::request_body::RequestBody;
use super::services::{Request, Response, Route, Services};
use super::traffic::Traffic;
use crate::api::memory::{Call, Charge, Pool};
use crate::api::security::rules::Lane;
use crate::api::security::{CredentialStore, Need, ReadOnly, Role};

/// Where etcd's clients put their token.
static ETCD_TOKEN: HeaderName = HeaderName::from_static("token");

/// What a connection, a call and a stream take of memory, apart from messages of more than a few KiB.
const CONNECTION_BYTES: usize = 26 << 10;
const CALL_BYTES: usize = 16 << 10;
const STREAM_BYTES: usize = 12 << 10;

pub(super) struct Gate {
    pub services: Services,
    pub guard: CredentialStore,
    pub lobby: Lobby,
    pub traffic: Arc<Traffic>,
}

/// How a connection was made.
#[derive(Clone, Copy)]
pub(super) enum Transport {
    Plain,
    /// With the role in the client's certificate, if any.
    Tls(Option<Role>),
    /// Clear text on a TLS port, served only to say so.
    Mistaken,
}

/// The far end of one connection.
pub(super) struct Caller {
    gate: Arc<Gate>,
    transport: Transport,
    ticket: u64,
    /// Set once the connection has carried a member's or a node's call.
    vital: AtomicBool,
    /// Set once it has carried a member's call.
    member: AtomicBool,
    seat: OnceLock<Room>,
}

/// What admits a connection or a call, given back when dropped.
struct Room {
    _permit: Permit,
    _charge: Option<Charge>,
}

/// What becomes of an answer whose caller has stopped reading.
#[derive(Clone, Copy)]
pub(super) enum OnStall {
    /// For members and nodes, which have deadlines of their own.
    Wait,
    /// For a watch on keys, which holds little and may pause for long.
    EndInOverload,
    /// For a backup, which can't be resumed, and whose reader may wait for a disk or a network.
    EndLate,
    End,
}

impl Gate {
    pub(super) fn new(services: Services, guard: CredentialStore) -> Self {
        Self {
            services,
            lobby: Lobby::default(),
            traffic: Arc::new(Traffic::new(guard.options())),
            guard,
        }
    }
}

impl Caller {
    pub(super) fn new(gate: Arc<Gate>, transport: Transport, ticket: u64) -> Self {
        Self {
            gate,
            transport,
            ticket,
            vital: AtomicBool::new(false),
            member: AtomicBool::new(false),
            seat: OnceLock::new(),
        }
    }

    pub(super) fn traffic(&self) -> &Traffic {
        &self.gate.traffic
    }

    pub(super) fn is_member(&self) -> bool {
        self.member.load(Ordering::Relaxed)
    }

    pub(super) async fn serve(&self, mut request: Request) -> (Response, OnStall) {
        let traffic = &self.gate.traffic;
        let (route, room) = match self.admit(&mut request) {
            Ok(admitted) => admitted,
            Err(refusal) => {
                let (path, reason) = (request.uri().path(), refusal.reason());
                tracing::debug!(?path, ?refusal, "refused a request");
                traffic.refused.get_or_create(&[("reason", reason)]).inc();
                return (refusal.answer(path, is_grpc(&request)), OnStall::End);
            }
        };
        if !route.grpc {
            request.extensions_mut().insert(traffic.clone());
        }
        let (started, lane) = (Instant::now(), route.rule.lane);
        // A renewal is never shed, but the list of keys that it may ask for is an answer like any other.
        let budgeted =
            matches!(lane, Lane::Call | Lane::Stream) || route.path.ends_with("/RenewLease");
        let response = if route.grpc && budgeted {
            self.call_within_budget(route, request).await
        } else {
            let Ok(response) = (route.handler)(request).await;
            response
        };
        let series = || {
            traffic
                .seconds
                .get_or_create_owned(&[("path", route.path.clone())])
        };
        let seconds = started.elapsed().as_secs_f64();
        route.seconds.get_or_init(series).observe(seconds);
        let on_stall = match lane {
            Lane::Vital if !budgeted => OnStall::Wait,
            Lane::Stream if route.path.ends_with("/Backup") => OnStall::EndLate,
            Lane::Stream if route.path.ends_with("/Watch") => OnStall::EndInOverload,
            _ => OnStall::End,
        };
        let response = match room {
            Some(_room) if lane != Lane::Call => {
                response.map(|body| Body::new(Held { body, _room }))
            }
            _ => response,
        };
        (response, on_stall)
    }

    async fn call_within_budget(&self, route: &Route, request: Request) -> Response {
        let traffic = &self.gate.traffic;
        let stream = route.rule.lane == Lane::Stream;
        let call = Call::new(traffic.memory.clone(), request.headers(), stream);
        let etcd = route.path.starts_with("/etcdserverpb.");
        let request = request
            .map(|body| Body::new(RequestBody::new(body, call.clone(), traffic.clone(), etcd)));
        let Ok(response) = call.scope((route.handler)(request)).await;
        let (head, body) = response.into_parts();
        Response::from_parts(head, call.finish(body).await)
    }

    fn admit(&self, request: &mut Request) -> Result<(&Route, Option<Room>), Refusal> {
        if matches!(self.transport, Transport::Mistaken) {
            return Err(Refusal::NoTls);
        }
        let role = self.role(request.headers_mut());
        let Some(route) = self.gate.services.find(request.uri().path()) else {
            return Err(role.err().unwrap_or(Refusal::NoSuchPath));
        };
        if let Need::AtLeast(needs) = route.rule.need {
            let has = role?;
            if has < needs {
                return Err(Refusal::Denied { has, needs });
            }
            if has == Role::ReadOnly {
                request.extensions_mut().insert(ReadOnly);
            }
        }
        // A web page can make a browser post anywhere with the user's credentials, but not with
        // this content type, which tonic itself does not check.
        if route.grpc && !is_grpc(request) {
            return Err(Refusal::NotGrpc);
        }
        if route.rule.lane == Lane::Vital && route.rule.need == Need::AtLeast(Role::Peer) {
            self.member.store(true, Ordering::Relaxed);
        }
        Ok((route, self.make_room(route.rule.lane, role.is_ok())?))
    }

    /// A token counts before a certificate, and a bad token is never passed over. Takes the token
    /// out of the headers, so that nothing behind the gate can log or forward it.
    fn role(&self, headers: &mut HeaderMap) -> Result<Role, Refusal> {
        let guard = &self.gate.guard;
        if !guard.authenticates() {
            return Ok(Role::Peer);
        }
        let role = match (headers.remove(AUTHORIZATION), headers.remove(&ETCD_TOKEN)) {
            (Some(value), _) => role_of_authorization(guard, value.as_bytes()),
            (None, Some(token)) => guard.role_of_token(token.as_bytes()),
            (None, None) => {
                return match self.transport {
                    Transport::Tls(Some(role)) => Ok(role),
                    _ => Err(Refusal::NoCredential),
                };
            }
        };
        role.ok_or(Refusal::BadToken)
    }

    fn make_room(&self, lane: Lane, authenticated: bool) -> Result<Option<Room>, Refusal> {
        let traffic = &self.gate.traffic;
        let (quota, memory) = match lane {
            Lane::Vital => {
                if !self.vital.swap(true, Ordering::Relaxed) {
                    self.gate.lobby.leave(self.ticket);
                }
                return Ok(None);
            }
            Lane::Pulse | Lane::Probe => {
                if authenticated {
                    // Without a seat it is answered all the same, from the lobby.
                    let _ = self.take_seat();
                }
                match (lane, authenticated) {
                    (Lane::Pulse, _) => return Ok(None),
                    (_, true) => (&traffic.probes, None),
                    (_, false) => (&traffic.strangers, None),
                }
            }
            Lane::Call => self
                .take_seat()
                .map(|()| (&traffic.requests, Some((Pool::Small, CALL_BYTES))))?,
            Lane::Stream => self
                .take_seat()
                .map(|()| (&traffic.streams, Some((Pool::Connections, STREAM_BYTES))))?,
        };
        self.room(quota, memory).map(Some)
    }

    fn room(&self, quota: &Arc<Quota>, memory: Option<(Pool, usize)>) -> Result<Room, Refusal> {
        let charge = |(pool, bytes)| {
            let charge = self.gate.traffic.memory.try_charge(pool, bytes);
            charge.ok_or(Refusal::OutOfMemory)
        };
        Ok(Room {
            _permit: quota.take()?,
            _charge: memory.map(charge).transpose()?,
        })
    }

    /// Counts the connection as a client's.
    fn take_seat(&self) -> Result<(), Refusal> {
        if self.seat.get().is_none() && !self.vital.load(Ordering::Relaxed) {
            let memory = Some((Pool::Connections, CONNECTION_BYTES));
            // If two first calls race, the second permit goes straight back.
            let _ = self
                .seat
                .set(self.room(&self.gate.traffic.connections, memory)?);
            self.gate.lobby.leave(self.ticket);
        }
        Ok(())
    }
}

/// `Bearer TOKEN`, or a browser's `Basic` with any user name and the token as its password.
fn role_of_authorization(guard: &CredentialStore, value: &[u8]) -> Option<Role> {
    let (scheme, rest) = value.split_at(value.iter().position(|&byte| byte == b' ')?);
    if scheme.eq_ignore_ascii_case(b"bearer") {
        guard.role_of_token(rest.trim_ascii())
    } else if scheme.eq_ignore_ascii_case(b"basic") {
        let pair = BASE64_STANDARD.decode(rest.trim_ascii()).ok()?;
        guard.role_of_token(pair.splitn(2, |&byte| byte == b':').nth(1)?)
    } else {
        None
    }
}

fn is_grpc(request: &Request) -> bool {
    let content_type = request.headers().get(CONTENT_TYPE);
    request.version() == Version::HTTP_2
        && content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
}

/// A stream's body, which counts against the quota for as long as it lives.
struct Held {
    body: Body,
    _room: Room,
}

impl hyper::body::Body for Held {
    type Data = Bytes;
    type Error = tonic::Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::security::Security;
    use crate::model::limits;

    #[test]
    fn callers_without_a_credential_crowd_out_only_each_other() {
        let guard = CredentialStore::new(&Security::default()).unwrap();
        let gate = Arc::new(Gate::new(Services::default(), guard));
        let caller = Caller::new(gate, Transport::Plain, 0);
        let held: Vec<_> = std::iter::from_fn(|| caller.make_room(Lane::Probe, false).ok())
            .take(limits::PROBES_IN_FLIGHT + 1)
            .collect();
        assert_eq!(held.len(), limits::PROBES_IN_FLIGHT);
        assert!(caller.make_room(Lane::Probe, true).is_ok());
        assert!(caller.make_room(Lane::Pulse, false).is_ok());
    }
}
