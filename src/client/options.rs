//! How a client finds and trusts its cluster.

use std::time::Duration;

use crate::wire::dial::{Credentials, Dialer};

/// Where a member listens unless told otherwise.
pub const DEFAULT_ENDPOINT: &str = "127.0.0.1:7400";

pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// How a [`Client`](super::Client) finds and trusts its cluster.
#[derive(Clone, Debug)]
#[must_use]
pub struct ClientOptions {
    pub(super) endpoints: Vec<String>,
    pub(super) timeout: Duration,
    pub(super) credentials: Credentials,
    pub(super) discover: bool,
    pub(super) cluster_id: Option<String>,
    pub(super) actor: Option<String>,
}

impl ClientOptions {
    /// Members' addresses, as `host:port`. One that can be reached is enough to learn the rest.
    pub fn new(endpoints: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            endpoints: endpoints.into_iter().map(Into::into).collect(),
            timeout: DEFAULT_TIMEOUT,
            credentials: Credentials::default(),
            discover: true,
            cluster_id: None,
            actor: None,
        }
    }

    /// How long a call goes on trying. The default is 10 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// TLS and the access token.
    pub fn credentials(mut self, credentials: Credentials) -> Self {
        self.credentials = credentials;
        self
    }

    /// Whether to use the addresses that members advertise, beside the endpoints given. It is on
    /// by default; turn it off behind a proxy or a tunnel.
    pub fn discover(mut self, discover: bool) -> Self {
        self.discover = discover;
        self
    }

    /// Talks only to the cluster with this id. By default, that is the first that answers.
    pub fn cluster_id(mut self, id: impl Into<String>) -> Self {
        self.cluster_id = Some(id.into());
        self
    }

    /// Who the history is to name for this client's changes, on a cluster that does not authenticate. It is shown as a
    /// claim. Any other cluster names the credential.
    pub fn actor(mut self, name: impl Into<String>) -> Self {
        self.actor = Some(name.into());
        self
    }
}

/// What a worker needs to open its own connections to a client's cluster.
#[derive(Clone)]
pub(crate) struct DialOptions {
    pub dialer: Dialer,
    pub endpoints: Vec<String>,
    pub discover: bool,
    pub cluster_id: Option<String>,
}
