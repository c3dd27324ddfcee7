//! Keeps a client connected to one member that can serve it, and to no other cluster.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};
use tonic::metadata::BinaryMetadataValue;
use tonic::{Code, Request, Status, Streaming};

use super::attempts::{Attempts, Mode};
use super::connection::Connection;
use super::options::{ClientOptions, DialOptions};
use super::probe::{ProbedMember, probe};
use super::sessions::Sessions;
use crate::model::protocol::Welcome;
use crate::model::{Error, ErrorKind, limits};
use crate::wire::dial::{Channel, Dialer};
use crate::wire::{ClusterHeader, check_address, raw};

pub(super) struct Remote {
    dialer: Dialer,
    given: Vec<String>,
    discover: bool,
    actor: Option<BinaryMetadataValue>,
    sessions: Arc<Sessions>,
    known: Mutex<KnownMembers>,
    /// Held while looking for a member, so that concurrent calls share one search.
    searching: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct KnownMembers {
    cluster_header: Option<ClusterHeader>,
    /// The addresses that the members advertise, as last reported.
    advertised: Vec<String>,
    channels: HashMap<String, Channel>,
    current: Option<Connection>,
    /// The member that failed most recently. It is tried last.
    last_failed: Option<Arc<str>>,
}

/// Starts one attempt, with its deadline.
type StartAttempt<T> =
    fn(Channel, &'static str, Request<Bytes>, Instant) -> BoxFuture<'static, Result<T, Status>>;

/// Sends the attempt's timeout, so that an overloaded member refuses the call in time. The client then knows that it
/// was not applied.
fn with_timeout(mut request: Request<Bytes>, deadline: Instant) -> Request<Bytes> {
    let left = deadline.saturating_duration_since(Instant::now());
    if left < Duration::from_secs(2 * limits::MEMORY_WAIT_SECONDS) {
        // Rounded so that the header compresses, and rounded up because tonic also cancels the call at this time.
        let millis = (left.as_millis() as u64 + 50).next_multiple_of(100);
        request.set_timeout(Duration::from_millis(millis));
    }
    request
}

impl Remote {
    pub(super) fn new(options: ClientOptions, sessions: Arc<Sessions>) -> Result<Self, Error> {
        if options.endpoints.is_empty() {
            return Err(Error::invalid(
                "no endpoint: name at least one member as host:port",
            ));
        }
        for endpoint in &options.endpoints {
            check_address(endpoint)?;
        }
        let cluster_header = options.cluster_id.map(|id| ClusterHeader::new(&id, 0));
        let cluster_header = cluster_header.transpose()?;
        Ok(Self {
            dialer: Dialer::new(&options.credentials)?,
            given: options.endpoints,
            discover: options.discover,
            actor: options.actor.map(|name| {
                BinaryMetadataValue::from_bytes(
                    &name.as_bytes()[..name.floor_char_boundary(limits::NAME_BYTES)],
                )
            }),
            sessions,
            known: Mutex::new(KnownMembers {
                cluster_header,
                ..KnownMembers::default()
            }),
            searching: tokio::sync::Mutex::default(),
        })
    }

    pub(super) fn dial_options(&self) -> DialOptions {
        let known = self.known.lock();
        let advertised = known.advertised.iter();
        let learned = advertised.filter(|address| !self.given.contains(address));
        DialOptions {
            dialer: self.dialer.clone(),
            endpoints: self.given.iter().chain(learned).cloned().collect(),
            discover: self.discover,
            cluster_id: known
                .cluster_header
                .map(|cluster_header| cluster_header.cluster_text()),
        }
    }

    pub(super) fn learn_from_welcome(&self, welcome: &Welcome) {
        let Ok(cluster_header) = ClusterHeader::new(&welcome.cluster_id, welcome.epoch) else {
            return;
        };
        let mut known = self.known.lock();
        let own = *known.cluster_header.get_or_insert(cluster_header);
        if self.discover
            && own.cluster == cluster_header.cluster
            && own.epoch <= cluster_header.epoch
        {
            known.advertised.clone_from(&welcome.members);
        }
    }

    pub(super) fn unary<'a>(
        &'a self,
        path: &'static str,
        body: Bytes,
        attempts: &'a mut Attempts,
    ) -> BoxFuture<'a, Result<Bytes, Error>> {
        let start: StartAttempt<_> = |channel, path, request, deadline| {
            raw::unary(channel, path, with_timeout(request, deadline))
        };
        self.retry(start, path, body, attempts)
            .map(|result| Ok(result?.1))
            .boxed()
    }

    pub(super) fn stream<'a>(
        &'a self,
        path: &'static str,
        body: Bytes,
        attempts: &'a mut Attempts,
    ) -> BoxFuture<'a, Result<(Connection, Streaming<Bytes>), Error>> {
        let start: StartAttempt<_> =
            |channel, path, request, _| raw::stream(channel, path, request);
        self.retry(start, path, body, attempts).boxed()
    }

    async fn retry<T>(
        &self,
        start: StartAttempt<T>,
        path: &'static str,
        body: Bytes,
        attempts: &mut Attempts,
    ) -> Result<(Connection, T), Error> {
        loop {
            let error = match self.connection(attempts).await {
                Ok(connection) => {
                    let (request, deadline) = (
                        connection.request(body.clone()),
                        attempts.attempt_deadline(),
                    );
                    let response = start(connection.channel.clone(), path, request, deadline);
                    let error = match timeout_at(deadline, response).await {
                        // After a pause of this process, tonic's own timer may fire first.
                        Ok(Err(status))
                            if status.code() == Code::Cancelled && Instant::now() >= deadline =>
                        {
                            attempts.timed_out(ErrorKind::Unknown, "the member")
                        }
                        Ok(Ok(response)) => return Ok((connection, response)),
                        Ok(Err(status)) => call_failed(status),
                        Err(_) => attempts.timed_out(ErrorKind::Unknown, "the member"),
                    };
                    self.report_failure(&connection, error)
                }
                Err(error) => error,
            };
            attempts.failed(error).await?;
        }
    }

    /// Stops using a member if `error` is its fault and not the request's. A member of another cluster at its address
    /// is treated as unavailable.
    pub(super) fn report_failure(&self, connection: &Connection, error: Error) -> Error {
        let kind = match error.kind() {
            // Each code is about the request, and comes from a member that works.
            _ if error.code().is_some() => return error,
            ErrorKind::Unavailable | ErrorKind::WrongCluster => ErrorKind::Unavailable,
            ErrorKind::Unknown => ErrorKind::Unknown,
            _ => return error,
        };
        let mut known = self.known.lock();
        let is_failed = |current: &mut Connection| current.address == connection.address;
        if known.current.take_if(is_failed).is_some() {
            known.last_failed = Some(connection.address.clone());
            if kind == ErrorKind::Unknown {
                known.channels.remove(&*connection.address);
            }
        }
        Error::new(kind, format!("{}: {error}", connection.address))
    }

    /// A connection to a member that has recently shown that it can serve. It never fails as `Unknown`.
    pub(super) async fn connection(&self, attempts: &mut Attempts) -> Result<Connection, Error> {
        if let Some(connection) = self.fresh_connection() {
            return Ok(connection);
        }
        let Ok(_searching) = timeout_at(attempts.deadline(), self.searching.lock()).await else {
            return Err(attempts.timed_out(ErrorKind::Unavailable, &self.given.join(", ")));
        };
        if let Some(connection) = self.fresh_connection() {
            return Ok(connection);
        }
        let found = probe(self.candidates()?, attempts).await;
        let found = found.inspect_err(|_| self.known.lock().channels.clear())?;
        // Even a member that is cut off knows where the others are, for the next attempt.
        let connection = self.learn(&found)?;
        if found.description.index.is_none() && attempts.mode != Mode::AnyMember {
            return Err(Error::unavailable(found.description.trouble));
        }
        Ok(connection)
    }

    fn fresh_connection(&self) -> Option<Connection> {
        let current = self.known.lock().current.clone();
        current.filter(|_| self.sessions.is_fresh())
    }

    /// Every known member: the one in use first, and the one that failed last at the end.
    fn candidates(&self) -> Result<Vec<Connection>, Error> {
        let known = &mut *self.known.lock();
        let mut addresses: Vec<&String> = Vec::new();
        for address in self.given.iter().chain(&known.advertised) {
            if !addresses.contains(&address) {
                addresses.push(address);
            }
        }
        let current = known
            .current
            .as_ref()
            .map(|connection| &*connection.address);
        addresses.sort_by_key(|address| {
            (
                current != Some(address),
                known.last_failed.as_deref() == Some(address),
            )
        });
        known
            .channels
            .retain(|address, _| addresses.contains(&address));
        let (mut connections, mut refusal) = (Vec::new(), None);
        for address in addresses {
            let open = known.channels.get(address).cloned();
            match open.map_or_else(|| self.dialer.dial(address), Ok) {
                Ok(channel) => {
                    known.channels.insert(address.clone(), channel.clone());
                    connections.push(Connection {
                        address: address.as_str().into(),
                        channel,
                        cluster_header: known.cluster_header,
                        actor: self.actor.clone(),
                    });
                }
                Err(error) => refusal = Some(error),
            }
        }
        match refusal {
            Some(error) if connections.is_empty() => Err(error),
            _ => Ok(connections),
        }
    }

    /// Records a member's description of the cluster, and keeps using that member if it can serve.
    fn learn(
        &self,
        ProbedMember {
            connection,
            description,
        }: &ProbedMember,
    ) -> Result<Connection, Error> {
        let mut known = self.known.lock();
        if !description.cluster_id.is_empty() {
            let cluster_header = ClusterHeader::new(&description.cluster_id, description.epoch)?;
            known.cluster_header = Some(cluster_header);
            if self.discover {
                known.advertised = description.addresses.clone();
            }
        }
        let connection = Connection {
            cluster_header: known.cluster_header,
            ..connection.clone()
        };
        known.current = None;
        if let Some(index) = description.index {
            self.sessions.set_log_index(index);
            known.current = Some(connection.clone());
            known
                .channels
                .retain(|address, _| **address == *connection.address);
        }
        Ok(connection)
    }
}

/// A member keeps the calls that it does not know for its peers, so that denial means that it is older than this client.
fn call_failed(status: tonic::Status) -> Error {
    if status.code() == Code::PermissionDenied && status.message().ends_with("needs the role peer")
    {
        return tonic::Status::unimplemented("").into();
    }
    status.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_an_older_member_keeps_for_peers_is_reported_as_unknown_to_it() {
        let denied = |role| {
            let text = format!("the role worker may not make this call: it needs the role {role}");
            call_failed(tonic::Status::permission_denied(text))
        };
        assert!(denied("peer").message().contains("older than this client"));
        assert_eq!(denied("admin").kind(), ErrorKind::Denied);
    }
}
