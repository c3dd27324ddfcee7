//! Admission control: authorises every request, and counts it against the limits on load and memory.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use http::Version;
use http::header::CONTENT_TYPE;
use http_body_util::BodyExt;
use prost_reflect::MethodDescriptor;
use tonic::body::Body;
use tonic::{Code, Status};

use super::authenticate::{Transport, actor, authenticate, source_of};
use super::gateway;
use super::pending::PendingConnections;
use super::quota::{Permit, Quota};
use super::refusals::requester;
use super::rejection::{Rejection, is_etcd};
use super::request_body::{ETCD_MESSAGE_BYTES, RequestBody, limit_messages};
use super::services::{Request, Response, Route, Services};
use super::traffic::Traffic;
use crate::api::memory::{Call, Charge, Pool};
use crate::api::security::rules::TrafficClass;
use crate::api::security::{Access, Credential, CredentialStore, Role};
use crate::model::limits;

/// The memory overhead of a connection, a call and a stream. Messages of more than a few KiB are charged separately.
const CONNECTION_BYTES: usize = 26 << 10;
const CALL_BYTES: usize = 16 << 10;
const STREAM_BYTES: usize = 12 << 10;

pub(super) struct AdmissionLayer {
    pub services: Services,
    pub credentials: CredentialStore,
    pub pending: PendingConnections,
    pub traffic: Arc<Traffic>,
}

/// The peer of one connection.
pub(super) struct Caller {
    admission: Arc<AdmissionLayer>,
    transport: Transport,
    pending_id: u64,
    /// Set once the connection has carried a member's or a node's call.
    critical: AtomicBool,
    /// Set once it has carried a member's call.
    member: AtomicBool,
    connection_slot: OnceLock<Reservation>,
}

/// The quota and memory that a connection or a call holds until this is dropped.
struct Reservation {
    _permit: Permit,
    _charge: Option<Charge>,
}

/// What to do with a response when the caller stops reading it.
#[derive(Clone, Copy)]
pub(super) enum OnStall {
    /// For members and nodes, which have deadlines of their own.
    Wait,
    /// For a watch on keys, which holds little and may pause for long.
    EndInOverload,
    /// For a backup, which can't be resumed, and whose reader may wait for a disk or a network.
    EndAfterLongTimeout,
    End,
}

impl OnStall {
    /// Whether a response that has not been read for `seconds` ends now. If so, it is counted.
    pub(super) fn ends(self, seconds: u64, traffic: &Traffic) -> bool {
        let ends = match self {
            Self::Wait => false,
            Self::EndInOverload => traffic.memory.is_scarce(),
            Self::EndAfterLongTimeout => seconds >= limits::BACKUP_STALL_SECONDS,
            Self::End => traffic.memory.is_scarce() || seconds >= limits::STALL_SECONDS,
        };
        traffic.stalled.inc_by(ends.into());
        ends
    }
}

impl AdmissionLayer {
    pub(super) fn new(services: Services, credentials: CredentialStore) -> Self {
        Self {
            services,
            pending: PendingConnections::default(),
            traffic: Arc::new(Traffic::new(credentials.options())),
            credentials,
        }
    }
}

impl Caller {
    pub(super) fn new(
        admission: Arc<AdmissionLayer>,
        transport: Transport,
        pending_id: u64,
    ) -> Self {
        Self {
            admission,
            transport,
            pending_id,
            critical: AtomicBool::new(false),
            member: AtomicBool::new(false),
            connection_slot: OnceLock::new(),
        }
    }

    pub(super) fn traffic(&self) -> &Traffic {
        &self.admission.traffic
    }

    pub(super) fn is_member(&self) -> bool {
        self.member.load(Ordering::Relaxed)
    }

    pub(super) async fn serve(&self, request: Request) -> (Response, OnStall) {
        if gateway::is_gateway_path(request.uri().path()) {
            Box::pin(self.serve_json(request)).await
        } else {
            self.dispatch(request).await
        }
    }

    async fn serve_json(&self, mut request: Request) -> (Response, OnStall) {
        let traffic = &self.admission.traffic;
        let method = match gateway::to_grpc(&mut request) {
            Ok(method) => method,
            Err((code, status)) => {
                let reason = Rejection::NoSuchPath.reason();
                traffic.refused.get_or_create(&[("reason", reason)]).inc();
                return (gateway::error_response(code, &status), OnStall::End);
            }
        };
        let (response, on_stall) = self.dispatch(request).await;
        let response = gateway::to_json(response, method, traffic.memory.clone()).await;
        (response, on_stall)
    }

    async fn dispatch(&self, mut request: Request) -> (Response, OnStall) {
        let traffic = &self.admission.traffic;
        let (route, reservation) = match self.admit(&mut request) {
            Ok(admitted) => admitted,
            Err(rejection) => {
                self.admission
                    .services
                    .record_rejection(&request, rejection);
                let (path, reason) = (request.uri().path(), rejection.reason());
                let caller = caller_name(&request);
                tracing::debug!(?path, ?rejection, ?caller, "refused a request");
                traffic.refused.get_or_create(&[("reason", reason)]).inc();
                let response = super::sign_in::response(rejection, &request)
                    .unwrap_or_else(|| rejection.into_response(path, is_grpc(&request)));
                return (response, OnStall::End);
            }
        };
        if !route.grpc {
            request.extensions_mut().insert(traffic.clone());
        }
        let (started, class, caller) = (Instant::now(), route.rule.class, caller_name(&request));
        // The handler of a change records its own refusal, with the whole command.
        let is_limited = request.extensions().get::<Credential>().is_some();
        let writer =
            (is_limited && route.changes_as() == Some(Role::Worker)).then(|| requester(&request));
        // A renewal is never shed, but the list of keys that it may ask for counts against the memory budget.
        let budgeted = matches!(class, TrafficClass::Call | TrafficClass::Stream)
            || route.path.ends_with("/RenewLease");
        let response = if route.grpc && budgeted {
            self.call_within_budget(route, request).await
        } else {
            let Ok(response) = (route.handler)(self.read_messages(route, request, None)).await;
            response
        };
        if is_denied(&response) {
            tracing::debug!(path = ?route.path, ?caller, "denied a request");
            if let Some(writer) = writer {
                let why = "it is outside the credential's service or prefix";
                self.admission.services.record_refusal(route, writer, why);
            }
            let reason = Rejection::Limited.reason();
            traffic.refused.get_or_create(&[("reason", reason)]).inc();
        }
        let labels = || [("path", route.path.clone())];
        let series = || traffic.seconds.get_or_create_owned(&labels());
        let seconds = started.elapsed().as_secs_f64();
        route.seconds.get_or_init(series).observe(seconds);
        let on_stall = match class {
            TrafficClass::Critical if !budgeted => OnStall::Wait,
            TrafficClass::Stream
                if route.path.ends_with("/Backup") || route.path.ends_with("/Snapshot") =>
            {
                OnStall::EndAfterLongTimeout
            }
            TrafficClass::Stream if route.path.ends_with("/Watch") => OnStall::EndInOverload,
            _ => OnStall::End,
        };
        let response = match reservation {
            Some(reservation) if class != TrafficClass::Call => {
                response.map(|body| hold_until_dropped(body, reservation))
            }
            _ => response,
        };
        (response, on_stall)
    }

    async fn call_within_budget(&self, route: &Route, request: Request) -> Response {
        let traffic = &self.admission.traffic;
        let stream = route.rule.class == TrafficClass::Stream;
        let call = Call::new(traffic.memory.clone(), request.headers(), stream);
        let request = self.read_messages(route, request, Some(call.clone()));
        let Ok(response) = call.scope((route.handler)(request)).await;
        let (head, body) = response.into_parts();
        Response::from_parts(head, call.finish(body).await)
    }

    /// Gives a request the body that its handler reads: gRPC messages within their limit, charged to `call`.
    fn read_messages(&self, route: &Route, request: Request, call: Option<Arc<Call>>) -> Request {
        let (traffic, etcd) = (self.admission.traffic.clone(), is_etcd(&route.path));
        let json = request.extensions().get::<MethodDescriptor>().cloned();
        let limited = |body| match route.rule.access {
            _ if !etcd => body,
            Access::Public => limit_messages(body, limits::OPEN_MESSAGE_BYTES),
            _ => limit_messages(body, ETCD_MESSAGE_BYTES),
        };
        request.map(|body| match (json, call) {
            (Some(method), call) => limited(gateway::json_messages(body, &method, call, traffic)),
            (None, Some(call)) => Body::new(RequestBody::new(limited(body), call, traffic, etcd)),
            (None, None) => limited(body),
        })
    }

    fn admit(&self, request: &mut Request) -> Result<(&Route, Option<Reservation>), Rejection> {
        if matches!(self.transport, Transport::PlainOnTlsPort) {
            return Err(Rejection::NoTls);
        }
        let credentials = &self.admission.credentials;
        let source = source_of(credentials, request.headers());
        let credential = authenticate(credentials, &self.transport, request.headers_mut());
        let Some(route) = self.admission.services.find(request.uri().path()) else {
            return Err(credential.err().unwrap_or(Rejection::NoSuchPath));
        };
        let authenticated = credential.is_ok();
        // Writes of keys are too many to name each one's caller, unless it may be refused.
        if let (Ok(credential), Some(needs)) = (&credential, route.changes_as())
            && (needs == Role::Admin || credential.role < needs || credential.scope.is_some())
            && let Some(actor) = actor(source, credential, request.headers())
        {
            request.extensions_mut().insert(actor);
        }
        if let Access::AtLeast(needs) | Access::Unlimited(needs) = route.rule.access {
            let verdict = authorize(request, credential?, needs, route.rule.access);
            // No role would help a client whose call has no rule, because this member lacks it.
            let lacking = route.is_other_methods() && route.rule.class != TrafficClass::Critical;
            verdict.map_err(|denied| {
                if lacking {
                    Rejection::NoSuchPath
                } else {
                    denied
                }
            })?;
        }
        // Prevents cross-site request forgery: a browser can post anywhere with the user's credentials, but not with
        // this content type. tonic does not check it.
        if route.grpc && !is_grpc(request) {
            return Err(Rejection::NotGrpc);
        }
        if route.rule.class == TrafficClass::Critical
            && route.rule.access == Access::AtLeast(Role::Peer)
        {
            self.member.store(true, Ordering::Relaxed);
        }
        Ok((route, self.reserve(route.rule.class, authenticated)?))
    }

    fn reserve(
        &self,
        class: TrafficClass,
        authenticated: bool,
    ) -> Result<Option<Reservation>, Rejection> {
        let traffic = &self.admission.traffic;
        let (quota, memory) = match class {
            TrafficClass::Critical => {
                if !self.critical.swap(true, Ordering::Relaxed) {
                    self.admission.pending.remove(self.pending_id);
                }
                return Ok(None);
            }
            TrafficClass::Liveness | TrafficClass::Probe => {
                if authenticated {
                    // At the connection limit the probe is still served, and the connection stays pending.
                    let _ = self.count_connection();
                }
                match (class, authenticated) {
                    (TrafficClass::Liveness, _) => return Ok(None),
                    (_, true) => (&traffic.probes, None),
                    (_, false) => (&traffic.anonymous_probes, None),
                }
            }
            TrafficClass::Call => self
                .count_connection()
                .map(|()| (&traffic.requests, Some((Pool::Small, CALL_BYTES))))?,
            TrafficClass::Stream => self
                .count_connection()
                .map(|()| (&traffic.streams, Some((Pool::Connections, STREAM_BYTES))))?,
        };
        self.take_quota(quota, memory).map(Some)
    }

    fn take_quota(
        &self,
        quota: &Arc<Quota>,
        memory: Option<(Pool, usize)>,
    ) -> Result<Reservation, Rejection> {
        let charge = |(pool, bytes)| {
            let charge = self.admission.traffic.memory.try_charge(pool, bytes);
            charge.ok_or(Rejection::OutOfMemory)
        };
        Ok(Reservation {
            _permit: quota.take()?,
            _charge: memory.map(charge).transpose()?,
        })
    }

    /// Counts the connection against the limit on client connections, once.
    fn count_connection(&self) -> Result<(), Rejection> {
        if self.connection_slot.get().is_none() && !self.critical.load(Ordering::Relaxed) {
            let memory = Some((Pool::Connections, CONNECTION_BYTES));
            // If two first calls race, the second reservation is dropped.
            let _ = self
                .connection_slot
                .set(self.take_quota(&self.admission.traffic.connections, memory)?);
            self.admission.pending.remove(self.pending_id);
        }
        Ok(())
    }
}

/// Checks what the path alone decides, and leaves the credential in the request if its handler has more to check.
fn authorize(
    request: &mut Request,
    credential: Credential,
    needs: Role,
    access: Access,
) -> Result<(), Rejection> {
    let (has, limited) = (credential.role, credential.scope.is_some());
    let verdict = match access {
        _ if has < needs => Err(Rejection::Denied { has, needs }),
        Access::Unlimited(_) if limited => Err(Rejection::Limited),
        _ => Ok(()),
    };
    if verdict.is_err() || has == Role::ReadOnly || limited {
        request.extensions_mut().insert(credential);
    }
    verdict
}

/// The name of a caller that may be denied something.
fn caller_name(request: &Request) -> Option<Arc<str>> {
    request.extensions().get::<Credential>()?.name.clone()
}

fn is_denied(response: &Response) -> bool {
    let code = response.headers().get(Status::GRPC_STATUS);
    code.is_some_and(|code| Code::from_bytes(code.as_bytes()) == Code::PermissionDenied)
}

fn is_grpc(request: &Request) -> bool {
    let content_type = request.headers().get(CONTENT_TYPE);
    request.version() == Version::HTTP_2
        && content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
}

/// Keeps a stream counted against its limit until its body is dropped.
fn hold_until_dropped(body: Body, reservation: Reservation) -> Body {
    // Unlike `map_frame`, `map_err` keeps the body's size hint.
    Body::new(body.map_err(move |status| {
        let _held = &reservation;
        status
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::security::Security;

    #[test]
    fn anonymous_probes_do_not_use_up_the_limit_of_other_probes() {
        let credentials = CredentialStore::new(&Security::default()).unwrap();
        let admission = Arc::new(AdmissionLayer::new(Services::default(), credentials));
        let caller = Caller::new(admission, Transport::Plain, 0);
        let held: Vec<_> = std::iter::from_fn(|| caller.reserve(TrafficClass::Probe, false).ok())
            .take(limits::PROBES_IN_FLIGHT + 1)
            .collect();
        assert_eq!(held.len(), limits::PROBES_IN_FLIGHT);
        assert!(caller.reserve(TrafficClass::Probe, true).is_ok());
        assert!(caller.reserve(TrafficClass::Liveness, false).is_ok());
    }
}
