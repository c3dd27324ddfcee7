//! [`Client`] itself: how it is made and configured. Other files add its calls.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::options::{ClientOptions, DialOptions};
use super::remote::Remote;
use super::rpc::LocalServices;
use super::sessions::Sessions;
use crate::model::Error;
use crate::model::protocol::Welcome;

/// Changes and inspects a cluster's placement. Clones are cheap, and share one connection.
///
/// A call goes on trying, on one member after another, until its timeout. A change is applied at
/// most once however often it is sent. If it fails as [`Unknown`](crate::ErrorKind::Unknown) it
/// may have been applied, and with any other error it was not.
///
/// ```
/// use shardwright::client::{Client, LoadOptions};
/// # #[tokio::main] async fn main() -> Result<(), shardwright::Error> {
/// # let cluster = shardwright::member::TestCluster::start(1).await?;
/// # let endpoints = cluster.endpoints();
///
/// let client = Client::new(endpoints)?; // such as ["10.0.0.1:7400", "10.0.0.2:7400"]
/// client.create_collection("books", 8).await?;
/// client.load_collection("books", LoadOptions::new().replicas(2)).await?;
/// assert_eq!(client.collection("books").await?.replicas, 2);
/// # cluster.shutdown().await;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Client {
    pub(super) backend: Backend,
    pub(super) sessions: Arc<Sessions>,
    timeout: Duration,
    pub(super) dry_run: bool,
}

#[derive(Clone)]
pub(super) enum Backend {
    Remote(Arc<Remote>),
    #[cfg_attr(
        not(feature = "server"),
        expect(dead_code, reason = "only a member makes one")
    )]
    Local(Arc<LocalServices>),
}

impl Client {
    /// A client of the members at these addresses. It connects at its first call.
    pub fn new(endpoints: impl IntoIterator<Item = impl Into<String>>) -> Result<Self, Error> {
        Self::with_options(ClientOptions::new(endpoints))
    }

    /// Like [`Client::new`], with credentials or other options.
    pub fn with_options(options: ClientOptions) -> Result<Self, Error> {
        let sessions = Arc::new(Sessions::default());
        let timeout = options.timeout;
        let backend = Backend::Remote(Arc::new(Remote::new(options, sessions.clone())?));
        Ok(Self {
            backend,
            sessions,
            timeout,
            dry_run: false,
        })
    }

    /// A client that calls a member of this process directly.
    #[cfg(feature = "server")]
    pub(crate) fn local(local: LocalServices) -> Self {
        Self {
            backend: Backend::Local(Arc::new(local)),
            sessions: Arc::default(),
            timeout: super::options::DEFAULT_TIMEOUT,
            dry_run: false,
        }
    }

    pub(crate) fn dial_options(&self) -> Result<DialOptions, Error> {
        match &self.backend {
            Backend::Remote(remote) => Ok(remote.dial_options()),
            Backend::Local(local) => local.dial_options.clone().ok_or_else(|| {
                Error::invalid("this member has no port for a worker to connect to: give it an address to listen on")
            }),
        }
    }

    /// Adopts the cluster id and member addresses from a worker's welcome. An owner's commit then finds the cluster
    /// even if the given endpoints were removed before this client's first call.
    pub(crate) fn learn_from_welcome(&self, welcome: &Welcome) {
        if let Backend::Remote(remote) = &self.backend {
            remote.learn_from_welcome(welcome);
        }
    }

    /// A clone whose calls go on trying for `timeout`.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self {
            timeout,
            ..self.clone()
        }
    }

    /// A clone whose changes change nothing, and return the moves that they would cause.
    /// It refuses the writes that cannot be previewed, such as [`Client::commit`].
    pub fn dry_run(&self) -> Self {
        Self {
            dry_run: true,
            ..self.clone()
        }
    }

    /// How long a call goes on trying.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("timeout", &self.timeout)
            .field("dry_run", &self.dry_run)
            .finish_non_exhaustive()
    }
}
