//! The TLS settings and access token of a client or worker.

use std::fmt;
use std::path::PathBuf;

/// Text that must not reach a log.
#[derive(Clone)]
pub(crate) struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

/// How a client or a worker connects to members. The default is plain TCP with no credential.
///
/// Files are read again as they change, so certificates and tokens can be replaced while the
/// program runs. `Debug` never shows a secret.
///
/// ```
/// let credentials = shardwright::Credentials::default()
///     .tls_ca("/etc/shardwright/ca.pem")
///     .token_file("/etc/shardwright/worker.token");
/// ```
#[derive(Clone, Debug, Default)]
pub struct Credentials {
    pub(super) ca: Option<PathBuf>,
    pub(super) identity: Option<(PathBuf, PathBuf)>,
    pub(super) token: Option<TokenSource>,
    pub(super) insecure: bool,
}

#[derive(Clone, Debug)]
pub(super) enum TokenSource {
    Given(Secret),
    File(PathBuf),
}

impl Credentials {
    /// Connects with TLS, and trusts the authorities in this PEM file and no others.
    #[must_use]
    pub fn tls_ca(mut self, path: impl Into<PathBuf>) -> Self {
        self.ca = Some(path.into());
        self
    }

    /// Presents a client certificate, whose organisational unit (`OU`) names a role.
    /// Both files are PEM. Needs [`tls_ca`](Self::tls_ca).
    #[must_use]
    pub fn tls_identity(mut self, cert: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.identity = Some((cert.into(), key.into()));
        self
    }

    /// Sends this access token with every call.
    #[must_use]
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.token = Some(TokenSource::Given(Secret(token.into())));
        self
    }

    /// Sends the access token in this file with every call.
    #[must_use]
    pub fn token_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.token = Some(TokenSource::File(path.into()));
        self
    }

    /// Allows a token to be sent beyond loopback without TLS, as behind an encrypting proxy.
    #[must_use]
    pub fn insecure(mut self, insecure: bool) -> Self {
        self.insecure = insecure;
        self
    }
}
