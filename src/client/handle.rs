//! The client's handle.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::ClientOptions;
use super::call::Local;
use super::remote::Remote;
use super::sessions::Sessions;
use crate::model::Error;
use crate::model::protocol::Welcome;
use crate::wire::dial::Dialer;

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
    pub(super) target: Target,
    pub(super) sessions: Arc<Sessions>,
    timeout: Duration,
    pub(super) dry_run: bool,
}

#[derive(Clone)]
pub(super) enum Target {
    Remote(Arc<Remote>),
    #[cfg_attr(
        not(feature = "server"),
        expect(dead_code, reason = "only a member makes one")
    )]
    Local(Arc<Local>),
}

/// What it takes to make connections of one's own to a client's cluster.
#[derive(Clone)]
pub(crate) struct DialOptions {
    pub dialer: Dialer,
    pub endpoints: Vec<String>,
    pub discover: bool,
    pub cluster_id: Option<String>,
}

impl Client {
    /// A client of the members at these addresses. It connects at its first call.
    pub fn new(endpoints: impl IntoIterator<Item = impl Into<String>>) -> Result<Self, Error> {
        Self::with_options(ClientOptions::new(endpoints))
    }

    /// The same, with credentials or other options.
    pub fn with_options(options: ClientOptions) -> Result<Self, Error> {
        let sessions = Arc::new(Sessions::default());
        let timeout = options.timeout;
        let target = Target::Remote(Arc::new(Remote::new(options, sessions.clone())?));
        Ok(Self {
            target,
            sessions,
            timeout,
            dry_run: false,
        })
    }

    /// A client that calls a member of this process directly.
    #[cfg(feature = "server")]
    pub(crate) fn local(local: Local) -> Self {
        Self {
            target: Target::Local(Arc::new(local)),
            sessions: Arc::default(),
            timeout: super::options::DEFAULT_TIMEOUT,
            dry_run: false,
        }
    }

    pub(crate) fn dial_options(&self) -> Result<DialOptions, Error> {
        match &self.target {
            Target::Remote(remote) => Ok(remote.dial_options()),
            Target::Local(local) => local.dialing.clone().ok_or_else(|| {
                Error::invalid("this member has no port for a worker to connect to: give it an address to listen on")
            }),
        }
    }

    /// Takes in what a worker has learned, so that an owner's commit finds the cluster even if the
    /// endpoints that were given have gone before the client's first call.
    pub(crate) fn learn_from_welcome(&self, welcome: &Welcome) {
        if let Target::Remote(remote) = &self.target {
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
