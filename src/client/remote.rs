//! Keeps a client connected to one member that can serve it, and to no other cluster.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};
use tonic::{Code, Request, Status, Streaming};

use super::attempts::{Attempts, Mode};
use super::probe::{Found, probe};
use super::sessions::Sessions;
use super::{ClientOptions, DialOptions};
use crate::model::protocol::Welcome;
use crate::model::{Error, ErrorKind, limits};
use crate::wire::dial::{Channel, Dialer};
use crate::wire::{ClusterHeader, check_address, raw};

pub(super) struct Remote {
    dialer: Dialer,
    given: Vec<String>,
    discover: bool,
    sessions: Arc<Sessions>,
    known: Mutex<Known>,
    /// Held while looking for a member, so that a crowd of calls looks once.
    searching: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Known {
    stamp: Option<ClusterHeader>,
    /// The members' own addresses, as last heard.
    advertised: Vec<String>,
    channels: HashMap<String, Channel>,
    current: Option<Link>,
    /// The member that failed last, which is therefore asked last.
    suspect: Option<Arc<str>>,
}

/// A connection to one member.
#[derive(Clone)]
pub(super) struct Link {
    pub address: Arc<str>,
    pub channel: Channel,
    pub stamp: Option<ClusterHeader>,
}

impl Link {
    pub(super) fn request(&self, body: Bytes) -> Request<Bytes> {
        let mut request = Request::new(body);
        if let Some(stamp) = &self.stamp {
            stamp.write(request.metadata_mut());
        }
        request
    }
}

/// Starts an attempt that will be given up at the instant.
type Start<T> =
    fn(Channel, &'static str, Request<Bytes>, Instant) -> BoxFuture<'static, Result<T, Status>>;

/// Tells the member how long the attempt has, so that an overloaded one refuses it in time, and its outcome is known.
fn with_timeout(mut request: Request<Bytes>, deadline: Instant) -> Request<Bytes> {
    let left = deadline.saturating_duration_since(Instant::now());
    if left < Duration::from_secs(2 * limits::MEMORY_WAIT_SECONDS) {
        // Rounded, so that the header compresses, and upwards, since tonic also gives the call up at this time.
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
        options
            .endpoints
            .iter()
            .try_for_each(|endpoint| check_address(endpoint).map(drop))?;
        let stamp = options
            .cluster_id
            .map(|id| ClusterHeader::new(&id, 0))
            .transpose()?;
        Ok(Self {
            dialer: Dialer::new(&options.credentials)?,
            given: options.endpoints,
            discover: options.discover,
            sessions,
            known: Mutex::new(Known {
                stamp,
                ..Known::default()
            }),
            searching: tokio::sync::Mutex::default(),
        })
    }

    pub(super) fn dial_options(&self) -> DialOptions {
        let known = self.known.lock();
        let learned = known
            .advertised
            .iter()
            .filter(|address| !self.given.contains(address));
        DialOptions {
            dialer: self.dialer.clone(),
            endpoints: self.given.iter().chain(learned).cloned().collect(),
            discover: self.discover,
            cluster_id: known.stamp.map(|stamp| stamp.cluster_text()),
        }
    }

    pub(super) fn learn_from_welcome(&self, welcome: &Welcome) {
        let Ok(stamp) = ClusterHeader::new(&welcome.cluster_id, welcome.epoch) else {
            return;
        };
        let mut known = self.known.lock();
        let own = *known.stamp.get_or_insert(stamp);
        if self.discover && own.cluster == stamp.cluster && own.epoch <= stamp.epoch {
            known.advertised.clone_from(&welcome.members);
        }
    }

    pub(super) fn unary<'a>(
        &'a self,
        path: &'static str,
        body: Bytes,
        attempts: &'a mut Attempts,
    ) -> BoxFuture<'a, Result<Bytes, Error>> {
        let start: Start<_> = |channel, path, request, deadline| {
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
    ) -> BoxFuture<'a, Result<(Link, Streaming<Bytes>), Error>> {
        let start: Start<_> = |channel, path, request, _| raw::stream(channel, path, request);
        self.retry(start, path, body, attempts).boxed()
    }

    async fn retry<T>(
        &self,
        start: Start<T>,
        path: &'static str,
        body: Bytes,
        attempts: &mut Attempts,
    ) -> Result<(Link, T), Error> {
        loop {
            let error = match self.link(attempts).await {
                Ok(link) => {
                    let (request, deadline) =
                        (link.request(body.clone()), attempts.attempt_deadline());
                    let answer = start(link.channel.clone(), path, request, deadline);
                    let error = match timeout_at(deadline, answer).await {
                        // After a pause of this process, tonic's own timer may fire first.
                        Ok(Err(status))
                            if status.code() == Code::Cancelled && Instant::now() >= deadline =>
                        {
                            attempts.silence(ErrorKind::Unknown, "the member")
                        }
                        Ok(Ok(answer)) => return Ok((link, answer)),
                        Ok(Err(status)) => status.into(),
                        Err(_) => attempts.silence(ErrorKind::Unknown, "the member"),
                    };
                    self.blame(&link, error)
                }
                Err(error) => error,
            };
            attempts.failed(error).await?;
        }
    }

    /// Leaves a member if `error` is its fault and not the request's. Another cluster at its
    /// address is then no more than a member that is away.
    pub(super) fn blame(&self, link: &Link, error: Error) -> Error {
        let kind = match error.kind() {
            // Each code is about the request, and comes from a member that works.
            _ if error.code().is_some() => return error,
            ErrorKind::Unavailable | ErrorKind::WrongCluster => ErrorKind::Unavailable,
            ErrorKind::Unknown => ErrorKind::Unknown,
            _ => return error,
        };
        let mut known = self.known.lock();
        if known
            .current
            .take_if(|current| current.address == link.address)
            .is_some()
        {
            known.suspect = Some(link.address.clone());
            if kind == ErrorKind::Unknown {
                known.channels.remove(&*link.address);
            }
        }
        Error::new(kind, format!("{}: {error}", link.address))
    }

    /// A member that has lately shown that it can serve. No error of this is `Unknown`.
    pub(super) async fn link(&self, attempts: &mut Attempts) -> Result<Link, Error> {
        if let Some(link) = self.fresh_link() {
            return Ok(link);
        }
        let Ok(_searching) = timeout_at(attempts.deadline(), self.searching.lock()).await else {
            return Err(attempts.silence(ErrorKind::Unavailable, &self.given.join(", ")));
        };
        if let Some(link) = self.fresh_link() {
            return Ok(link);
        }
        let found = probe(self.candidates()?, attempts).await;
        let found = found.inspect_err(|_| self.known.lock().channels.clear())?;
        // Even a member that is cut off knows where the others are, for the next attempt.
        let link = self.learn(&found)?;
        if found.description.index.is_none() && attempts.mode != Mode::AnyMember {
            return Err(Error::unavailable(found.description.trouble));
        }
        Ok(link)
    }

    fn fresh_link(&self) -> Option<Link> {
        self.known
            .lock()
            .current
            .clone()
            .filter(|_| self.sessions.is_fresh())
    }

    /// Every known member: the one in use first, and the one that failed last at the end.
    fn candidates(&self) -> Result<Vec<Link>, Error> {
        let known = &mut *self.known.lock();
        let mut addresses: Vec<&String> = Vec::new();
        for address in self.given.iter().chain(&known.advertised) {
            if !addresses.contains(&address) {
                addresses.push(address);
            }
        }
        let current = known.current.as_ref().map(|link| &*link.address);
        addresses.sort_by_key(|address| {
            (
                current != Some(address),
                known.suspect.as_deref() == Some(address),
            )
        });
        known
            .channels
            .retain(|address, _| addresses.contains(&address));
        let (mut links, mut refusal) = (Vec::new(), None);
        for address in addresses {
            match known
                .channels
                .get(address)
                .cloned()
                .map_or_else(|| self.dialer.dial(address), Ok)
            {
                Ok(channel) => {
                    known.channels.insert(address.clone(), channel.clone());
                    links.push(Link {
                        address: address.as_str().into(),
                        channel,
                        stamp: known.stamp,
                    });
                }
                Err(error) => refusal = Some(error),
            }
        }
        match refusal {
            Some(error) if links.is_empty() => Err(error),
            _ => Ok(links),
        }
    }

    /// Takes in what a member said, and stays with it if it can serve.
    fn learn(&self, Found { link, description }: &Found) -> Result<Link, Error> {
        let mut known = self.known.lock();
        if !description.cluster_id.is_empty() {
            known.stamp = Some(ClusterHeader::new(
                &description.cluster_id,
                description.epoch,
            )?);
            if self.discover {
                known.advertised = description.addresses.clone();
            }
        }
        let link = Link {
            stamp: known.stamp,
            ..link.clone()
        };
        known.current = None;
        if let Some(index) = description.index {
            self.sessions.heard(index);
            known.current = Some(link.clone());
            known
                .channels
                .retain(|address, _| **address == *link.address);
        }
        Ok(link)
    }
}
