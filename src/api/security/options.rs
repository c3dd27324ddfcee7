//! The TLS, authentication and overload options of a member's port.

use std::path::PathBuf;

use crate::model::limits;
use crate::wire::dial::Secret;

/// TLS, authentication and overload limits of a member's port. The default is plain TCP that
/// anyone may call, which a member allows only on loopback.
///
/// Files are read again every second, so certificates and tokens can be replaced while the member
/// runs. `Debug` never shows a secret.
///
/// ```
/// let security = shardwright::member::Security::default()
///     .tls("m1.pem", "m1.key", "ca.pem")
///     .client_ca("ca.pem");
/// ```
#[derive(Clone, Debug)]
pub struct Security {
    pub(super) tls: Option<TlsFiles>,
    pub(super) client_ca: Option<PathBuf>,
    pub(super) tokens: Option<TokensSource>,
    pub(super) insecure: bool,
    pub(crate) max_connections: usize,
    pub(crate) max_requests: usize,
    pub(crate) max_streams: usize,
    pub(crate) memory_budget: usize,
}

#[derive(Clone, Debug)]
pub(super) struct TlsFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
    pub ca: PathBuf,
}

#[derive(Clone, Debug)]
pub(super) enum TokensSource {
    Given(Secret),
    File(PathBuf),
}

impl Default for Security {
    fn default() -> Self {
        Self {
            tls: None,
            client_ca: None,
            tokens: None,
            insecure: false,
            max_connections: limits::CLIENT_CONNECTIONS,
            max_requests: limits::REQUESTS_IN_FLIGHT,
            max_streams: limits::CLIENT_STREAMS,
            memory_budget: limits::MEMORY_BUDGET_BYTES,
        }
    }
}

impl Security {
    /// Serves TLS with this certificate and key, and checks the other members' certificates
    /// against the authorities in `ca`. All three files are PEM.
    #[must_use]
    pub fn tls(
        mut self,
        cert: impl Into<PathBuf>,
        key: impl Into<PathBuf>,
        ca: impl Into<PathBuf>,
    ) -> Self {
        self.tls = Some(TlsFiles {
            cert: cert.into(),
            key: key.into(),
            ca: ca.into(),
        });
        self
    }

    /// Turns authentication on, and accepts client certificates from the authorities in this PEM
    /// file. A certificate's organisational unit (`OU`) names its role: `admin`, `worker`,
    /// `read-only` or `peer`, followed by any limits, as in [`tokens_file`](Self::tokens_file). The member shows its own certificate to the other members.
    #[must_use]
    pub fn client_ca(mut self, path: impl Into<PathBuf>) -> Self {
        self.client_ca = Some(path.into());
        self
    }

    /// Turns authentication on, and accepts the access tokens in this file: a role and a token on
    /// each line, and then any of `name=NAME`, `service=NAME` and `prefix=KEY`. The last two limit it to one service's
    /// nodes and collections, and to the store's keys that begin with `KEY`. The member shows the first `peer` token to the other members.
    #[must_use]
    pub fn tokens_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.tokens = Some(TokensSource::File(path.into()));
        self
    }

    /// Like [`tokens_file`](Self::tokens_file), given the text that the file would hold.
    #[must_use]
    pub fn tokens(mut self, text: impl Into<String>) -> Self {
        self.tokens = Some(TokensSource::Given(Secret(text.into())));
        self
    }

    /// Allows listening beyond loopback without TLS or without authentication.
    #[must_use]
    pub fn insecure(mut self, insecure: bool) -> Self {
        self.insecure = insecure;
        self
    }

    /// The most connections from clients. Those of members and nodes are not counted.
    #[must_use]
    pub fn max_connections(mut self, most: usize) -> Self {
        self.max_connections = most;
        self
    }

    /// The most requests from clients that are served at once.
    #[must_use]
    pub fn max_requests(mut self, most: usize) -> Self {
        self.max_requests = most;
        self
    }

    /// The most streams, such as watches, that clients may hold open.
    #[must_use]
    pub fn max_streams(mut self, most: usize) -> Self {
        self.max_streams = most;
        self
    }

    /// The bytes of memory that the member may use beyond its data: 480 MiB by default, and at least 128 MiB. Large
    /// requests and responses that do not fit wait, or are refused.
    #[must_use]
    pub fn memory_budget(mut self, bytes: usize) -> Self {
        self.memory_budget = bytes;
        self
    }
}
