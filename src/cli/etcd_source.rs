//! The etcd that `kv import` reads from.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use prost::Message;
use tokio::time::{Instant, sleep, timeout_at};
use tonic::metadata::AsciiMetadataValue;
use tonic::{Code, Request, Response, Status};

use super::failure::Usage;
use super::global::trimmed;
use crate::Credentials;
use crate::model::Error;
use crate::model::kv::{Get, KeyRange, LeaseId, Page, Revision};
use crate::wire::dial::{Channel, Dialer};
use crate::wire::etcd::pb::{self, auth_client::AuthClient};
use crate::wire::etcd::pb::{kv_client::KvClient, lease_client::LeaseClient};

const PASSWORD: &str = "SHARDWRIGHT_ETCD_PASSWORD";
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// The number of keys in a page is adjusted, so that a page has about this size.
const PAGE_BYTES: usize = 4 << 20;
/// A larger page is asked for again, with fewer keys.
const MAX_PAGE_BYTES: usize = 64 << 20;
const FIRST_PAGE_KEYS: u64 = 32;
const MAX_PAGE_KEYS: u64 = 8192;
/// A page ends at this many keys with leases, so that no lease runs out between its grant and its keys.
const LEASED_PAGE_KEYS: usize = 128;

#[derive(clap::Args)]
pub(super) struct EtcdArgs {
    /// The client addresses of etcd's members
    #[arg(long, required = true, value_name = "HOST:PORT,...", value_delimiter = ',', value_parser = trimmed)]
    from_etcd: Vec<String>,
    /// Use TLS with etcd, and check its certificate against the authorities in this PEM file
    #[arg(long, value_name = "FILE")]
    etcd_ca: Option<PathBuf>,
    /// The client certificate for etcd, in PEM
    #[arg(long, value_name = "FILE", requires_all = ["etcd_ca", "etcd_key"])]
    etcd_cert: Option<PathBuf>,
    /// The key of --etcd-cert, in PEM
    #[arg(long, value_name = "FILE", requires = "etcd_cert")]
    etcd_key: Option<PathBuf>,
    /// Log in to etcd as this user, with the password in SHARDWRIGHT_ETCD_PASSWORD
    #[arg(long, value_name = "NAME")]
    etcd_user: Option<String>,
}

pub(super) struct EtcdSource {
    /// The first is in use.
    members: Vec<(String, Channel)>,
    login: Option<pb::AuthenticateRequest>,
    token: Option<AsciiMetadataValue>,
    timeout: Duration,
    page_keys: u64,
}

impl EtcdArgs {
    /// An endpoint as `host:port`. etcd's own tools write them as URLs.
    fn address<'a>(&self, endpoint: &'a str) -> Result<&'a str, Usage> {
        let (scheme, address) = endpoint.split_once("://").unwrap_or(("", endpoint));
        let problem = match (scheme, self.etcd_ca.is_some()) {
            ("", false) if self.etcd_user.is_some() => {
                "give --etcd-ca, or write http:// before it to send the password in clear text"
            }
            ("https", false) => "give the authority of its certificate with --etcd-ca",
            ("http", true) => "write https://, or leave out --etcd-ca",
            ("" | "http" | "https", _) => return Ok(address.trim_end_matches('/')),
            _ => "write it as HOST:PORT, or as an http or https URL",
        };
        Err(Usage(format!("--from-etcd {endpoint}: {problem}")))
    }
}

impl EtcdSource {
    pub(super) fn new(args: EtcdArgs, timeout: Duration) -> Result<Self> {
        let mut credentials = Credentials::default();
        if let Some(ca) = &args.etcd_ca {
            credentials = credentials.tls_ca(ca);
        }
        if let Some((cert, key)) = args.etcd_cert.as_ref().zip(args.etcd_key.as_ref()) {
            credentials = credentials.tls_identity(cert, key);
        }
        let (dialer, mut members) = (Dialer::new(&credentials)?, Vec::new());
        for endpoint in &args.from_etcd {
            let address = args.address(endpoint)?;
            members.push((address.to_owned(), dialer.dial(address)?));
        }
        let login = match (args.etcd_user, env::var(PASSWORD)) {
            (None, _) => None,
            (Some(name), Ok(password)) => Some(pb::AuthenticateRequest { name, password }),
            (Some(_), Err(_)) => bail!(Usage(format!(
                "put the password of --etcd-user in {PASSWORD}"
            ))),
        };
        Ok(Self {
            members,
            login,
            token: None,
            timeout,
            page_keys: FIRST_PAGE_KEYS,
        })
    }

    /// The revision to read at, and how many keys `range` has then.
    pub(super) async fn count(
        &mut self,
        range: &KeyRange,
        revision: Option<Revision>,
    ) -> Result<(Revision, u64)> {
        let get = Get::new(range.clone()).at(revision.unwrap_or(0));
        let counted = self.range(get.count_only()).await;
        let page = Page::from(counted.map_err(|status| self.failed(status))?);
        Ok((revision.unwrap_or(page.revision), page.count))
    }

    /// The first keys of `range`.
    pub(super) async fn page(&mut self, range: &KeyRange, revision: Revision) -> Result<Page> {
        loop {
            let get = Get::new(range.clone()).at(revision).limit(self.page_keys);
            match self.range(get).await {
                // gRPC's own error for a response that is too large.
                Err(status)
                    if status.code() == Code::OutOfRange
                        && !status.message().starts_with("etcdserver:")
                        && self.page_keys > 1 =>
                {
                    self.page_keys = self.page_keys.div_ceil(16);
                }
                Err(status) => {
                    let failed = Err(self.failed(status));
                    return failed.with_context(|| format!("cannot read revision {revision}"));
                }
                Ok(mut page) => {
                    let mut leased = (0..page.kvs.len()).filter(|&at| page.kvs[at].lease != 0);
                    if let Some(excess) = leased.nth(LEASED_PAGE_KEYS) {
                        page.kvs.truncate(excess);
                        page.more = true;
                    }
                    let keys = page.kvs.len() as u64;
                    let fitting = keys * PAGE_BYTES as u64 / (1 + page.encoded_len() as u64);
                    self.page_keys = fitting.min(2 * keys).clamp(1, MAX_PAGE_KEYS);
                    return Ok(page.into());
                }
            }
        }
    }

    /// The seconds that a lease was granted for, unless it has ended.
    pub(super) async fn lease_length(&mut self, id: LeaseId) -> Result<Option<i64>> {
        let (id, keys) = (id.get(), false);
        let look_up = |channel, request| async move {
            LeaseClient::new(channel).lease_time_to_live(request).await
        };
        let lease = self
            .call(pb::LeaseTimeToLiveRequest { id, keys }, look_up)
            .await;
        let lease = lease.map_err(|status| self.failed(status))?;
        Ok((lease.ttl >= 0).then_some(lease.granted_ttl))
    }

    async fn range(&mut self, get: Get) -> Result<pb::RangeResponse, Status> {
        let range = |channel, request| async move {
            let mut kv = KvClient::new(channel).max_decoding_message_size(MAX_PAGE_BYTES);
            kv.range(request).await
        };
        self.call(pb::RangeRequest::from(get), range).await
    }

    /// Tries the members in turn until the timeout, and logs in again if its token has expired.
    async fn call<Q: Clone, A, F: Future<Output = Result<Response<A>, Status>>>(
        &mut self,
        message: Q,
        send: impl Fn(Channel, Request<Q>) -> F,
    ) -> Result<A, Status> {
        let deadline = Instant::now() + self.timeout;
        loop {
            let attempt = async {
                let mut request = Request::new(message.clone());
                if let Some(token) = self.token().await? {
                    request.metadata_mut().insert("token", token);
                }
                send(self.members[0].1.clone(), request).await
            };
            let status = match timeout_at(deadline, attempt).await {
                Ok(Ok(response)) => return Ok(response.into_inner()),
                Ok(Err(status)) => status,
                Err(_) => return Err(Status::unknown("no response within --timeout")),
            };
            match status.code() {
                _ if Instant::now() + 2 * RETRY_PAUSE >= deadline => return Err(status),
                Code::Unauthenticated if self.token.take().is_some() => {}
                Code::Unavailable | Code::Unknown | Code::Cancelled | Code::Internal => {
                    self.members.rotate_left(1)
                }
                _ => return Err(status),
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn token(&mut self) -> Result<Option<AsciiMetadataValue>, Status> {
        if let (None, Some(login)) = (&self.token, self.login.clone()) {
            let mut auth = AuthClient::new(self.members[0].1.clone());
            let token = auth.authenticate(login).await?.into_inner().token.parse();
            let mut token: AsciiMetadataValue =
                token.map_err(|_| Status::data_loss("its token is not ASCII text"))?;
            token.set_sensitive(true);
            self.token = Some(token);
        }
        Ok(self.token.clone())
    }

    fn failed(&self, status: Status) -> anyhow::Error {
        let cause = match status.code() {
            Code::Unimplemented => "it does not serve etcd's v3 API".to_owned(),
            _ => Error::from(status).message().to_owned(),
        };
        anyhow!("etcd at {}: {cause}", self.members[0].0)
    }
}
