//! What every request passes: who calls, whether they may, and whether there is room.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use http::Version;
use http::header::CONTENT_TYPE;
use http_body_util::BodyExt;
use tonic::body::Body;

use super::authenticate::{Transport, authenticate};
use super::lobby::Lobby;
use super::quota::{Permit, Quota};
use super::refusal::Refusal;
use super::request_body::RequestBody;
use super::services::{Request, Response, Route, Services};
use super::traffic::Traffic;
use crate::api::memory::{Call, Charge, Pool};
use crate::api::security::rules::Lane;
use crate::api::security::{CredentialStore, Need, ReadOnly, Role};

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
            Some(room) if lane != Lane::Call => response.map(|body| hold_until_dropped(body, room)),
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
        let role = authenticate(&self.gate.guard, self.transport, request.headers_mut());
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

fn is_grpc(request: &Request) -> bool {
    let content_type = request.headers().get(CONTENT_TYPE);
    request.version() == Version::HTTP_2
        && content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
}

/// Keeps a stream counted against its limit until its body is dropped.
fn hold_until_dropped(body: Body, room: Room) -> Body {
    // Unlike `map_frame`, `map_err` keeps the body's size hint.
    Body::new(body.map_err(move |status| {
        let _held = &room;
        status
    }))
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
