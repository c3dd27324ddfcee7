//! A member's certificates and tokens, reloaded when their files change.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{ServerConfig, ServerConnection};
use tokio_util::sync::CancellationToken;
use xxhash_rust::xxh3::Xxh3;

use super::options::{TlsFiles, TokensSource};
use super::tokens::Tokens;
use super::{Credential, Role, Security, certificate};
use crate::model::{Error, limits};
use crate::wire::dial::{Bearer, Credentials, Dialer, pem};

const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// Maps credentials to roles, and holds the member's own. Clones share their state.
#[derive(Clone)]
pub(crate) struct CredentialStore(Arc<CredentialStoreInner>);

struct CredentialStoreInner {
    options: Security,
    loaded: ArcSwap<Loaded>,
    /// A hash of the files at the last reload, whether or not it succeeded.
    fingerprint: Mutex<u64>,
    reload_failed: AtomicBool,
    own_token: Arc<Bearer>,
    dialer: Dialer,
}

struct Loaded {
    tls: Option<ServerTls>,
    tokens: Tokens,
}

struct ServerTls {
    config: Arc<ServerConfig>,
    role: Option<Role>,
    not_after: Option<i64>,
}

impl CredentialStore {
    /// Reads every file, and refuses any that cannot be used.
    pub(crate) fn new(options: &Security) -> Result<Self, Error> {
        if options.client_ca.is_some() && options.tls.is_none() {
            return Err(Error::invalid(
                "client certificates need TLS: also give --tls-cert, --tls-key and --tls-ca",
            ));
        }
        let (budget, min) = (options.memory_budget, limits::MIN_MEMORY_BUDGET_BYTES);
        if budget < min {
            return Err(Error::invalid(format!(
                "the memory budget is {budget} bytes: make it at least {} MiB (--memory-budget)",
                min >> 20
            )));
        }
        let fingerprint = Mutex::new(fingerprint(options));
        let loaded = load(options)?;
        let own_token = Arc::new(Bearer::default());
        own_token.set(loaded.tokens.own.as_ref())?;
        let mut credentials = Credentials::default().insecure(options.insecure);
        if let Some(files) = &options.tls {
            credentials = credentials.tls_ca(&files.ca);
            if options.client_ca.is_some() {
                credentials = credentials.tls_identity(&files.cert, &files.key);
            }
        }
        let mut dialer = Dialer::new(&credentials)?;
        if options.tokens.is_some() {
            dialer = dialer.with_bearer(own_token.clone());
        }
        Ok(Self(Arc::new(CredentialStoreInner {
            options: options.clone(),
            loaded: ArcSwap::from_pointee(loaded),
            fingerprint,
            reload_failed: AtomicBool::new(false),
            own_token,
            dialer,
        })))
    }

    /// Refuses an address beyond loopback that TLS and authentication would not both protect.
    pub(crate) fn check_exposure(&self, listen: SocketAddr) -> Result<(), Error> {
        let options = self.options();
        if options.insecure || listen.ip().to_canonical().is_loopback() {
            return Ok(());
        }
        let tls = "TLS (--tls-cert, --tls-key, --tls-ca)";
        let authentication = "authentication (--tokens-file or --tls-client-ca)";
        let missing = match (options.tls.is_some(), self.authenticates()) {
            (true, true) => return Ok(()),
            (true, false) => authentication.to_owned(),
            (false, true) => tls.to_owned(),
            (false, false) => format!("{tls} and {authentication}"),
        };
        Err(Error::invalid(format!(
            "refusing to listen on {listen}, beyond loopback, without {missing}; \
             pass --insecure if the network is trusted"
        )))
    }

    /// Fails if the other members would reject this member's credential.
    pub(crate) fn check_peer_credential(&self) -> Result<(), Error> {
        self.check_is_peer(&self.0.loaded.load())
    }

    fn check_is_peer(&self, loaded: &Loaded) -> Result<(), Error> {
        let by_certificate = self.options().client_ca.is_some()
            && loaded.tls.as_ref().and_then(|tls| tls.role) == Some(Role::Peer);
        if !self.authenticates() || by_certificate || loaded.tokens.own.is_some() {
            return Ok(());
        }
        Err(Error::invalid(
            "this member has no credential for the other members: add a `peer` line to its \
             tokens, or give it --tls-client-ca and a certificate with OU=peer",
        ))
    }

    /// Calls other members with this member's own credential.
    pub(crate) fn dialer(&self) -> Dialer {
        self.0.dialer.clone()
    }

    pub(crate) fn options(&self) -> &Security {
        &self.0.options
    }

    pub(crate) fn authenticates(&self) -> bool {
        self.options().tokens.is_some() || self.options().client_ca.is_some()
    }

    pub(crate) fn acceptor(&self) -> Option<TlsAcceptor> {
        let loaded = self.0.loaded.load();
        Some(loaded.tls.as_ref()?.config.clone().into())
    }

    pub(crate) fn of_token(&self, token: &[u8]) -> Option<Credential> {
        self.0.loaded.load().tokens.credential(token)
    }

    /// What the client certificate says, which the handshake has verified.
    pub(crate) fn of_certificate(connection: &ServerConnection) -> Option<Credential> {
        certificate::credential(connection.peer_certificates()?.first()?)
    }

    /// When the certificate being served expires, in seconds since 1970.
    pub(crate) fn certificate_not_after(&self) -> Option<i64> {
        self.0.loaded.load().tls.as_ref()?.not_after
    }

    /// Whether the files have changed into something that cannot be used.
    pub(crate) fn reload_failed(&self) -> bool {
        self.0.reload_failed.load(Ordering::Relaxed)
    }

    /// Reloads changed files until `stop`.
    pub(crate) async fn watch_files(self, stop: CancellationToken) {
        let options = self.options();
        if options.tls.is_none() && !matches!(options.tokens, Some(TokensSource::File(_))) {
            return;
        }
        let tick = || stop.run_until_cancelled(tokio::time::sleep(RELOAD_INTERVAL));
        while tick().await.is_some() {
            let credentials = self.clone();
            // It fails only while the runtime shuts down.
            let _ = tokio::task::spawn_blocking(move || credentials.reload()).await;
        }
    }

    fn reload(&self) {
        let now = fingerprint(self.options());
        let unchanged = std::mem::replace(&mut *self.0.fingerprint.lock(), now) == now;
        if unchanged && !self.reload_failed() {
            return;
        }
        let result = load(self.options()).and_then(|loaded| {
            if self.check_peer_credential().is_ok() {
                self.check_is_peer(&loaded)?;
            }
            let own = loaded.tokens.own.clone();
            self.0.loaded.store(Arc::new(loaded));
            self.0.own_token.set(own.as_ref())
        });
        self.0
            .reload_failed
            .store(result.is_err(), Ordering::Relaxed);
        match result {
            Ok(()) => tracing::info!("reloaded the certificates and tokens"),
            Err(_) if unchanged => {}
            Err(error) => tracing::warn!("keeping the previous certificates and tokens: {error}"),
        }
    }
}

/// Hashes the contents, because a swapped symbolic link or a restored copy can keep its modification time.
fn fingerprint(options: &Security) -> u64 {
    let tokens = match &options.tokens {
        Some(TokensSource::File(path)) => Some(path),
        _ => None,
    };
    let tls = (options.tls.iter()).flat_map(|tls| [&tls.cert, &tls.key, &tls.ca]);
    let mut hash = Xxh3::new();
    for path in tls.chain(&options.client_ca).chain(tokens) {
        hash.update(&pem::read("file", path).unwrap_or_default());
    }
    hash.digest()
}

fn load(options: &Security) -> Result<Loaded, Error> {
    let tokens = match &options.tokens {
        None => Tokens::default(),
        Some(TokensSource::Given(text)) => {
            Tokens::parse(&text.0).map_err(|error| error.about("the tokens"))?
        }
        Some(TokensSource::File(path)) => {
            Tokens::parse(&String::from_utf8_lossy(&pem::read("tokens file", path)?))
                .map_err(|error| error.about(path.display()))?
        }
    };
    let tls = options.tls.as_ref().map(|files| load_tls(files, options));
    Ok(Loaded {
        tls: tls.transpose()?,
        tokens,
    })
}

fn load_tls(files: &TlsFiles, options: &Security) -> Result<ServerTls, Error> {
    // Validate the CA file now. The dialer reads it only at its next connection, which may be months away.
    pem::authorities(&files.ca)?;
    let verifier = match &options.client_ca {
        None => WebPkiClientVerifier::no_client_auth(),
        // A caller without a certificate may have a token, or only be asking about health.
        Some(path) => WebPkiClientVerifier::builder_with_provider(
            Arc::new(pem::authorities(path)?),
            pem::provider(),
        )
        .allow_unauthenticated()
        .build()
        .map_err(pem::setup_failed)?,
    };
    let identity = pem::identity(&files.cert, &files.key)?;
    let leaf = identity.end_entity_cert().map_err(pem::setup_failed)?;
    let role = certificate::credential(leaf).map(|own| own.role);
    let not_after = certificate::not_after(leaf);
    let mut config = ServerConfig::builder_with_provider(pem::provider())
        .with_safe_default_protocol_versions()
        .map_err(pem::setup_failed)?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(pem::resolver(identity));
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(ServerTls {
        config: Arc::new(config),
        role,
        not_after,
    })
}

#[cfg(test)]
mod tests {
    use std::path::{Path, PathBuf};

    use super::*;

    /// Writes a self-signed certificate, its key, and a copy of it as the CA.
    fn tls_files(dir: &Path) -> [PathBuf; 3] {
        let [cert, key, ca] = ["cert", "key", "ca"].map(|name| dir.join(name));
        let made = rcgen::generate_simple_self_signed(["m1".to_owned()]).unwrap();
        std::fs::write(&cert, made.cert.pem()).unwrap();
        std::fs::write(&key, made.signing_key.serialize_pem()).unwrap();
        std::fs::copy(&cert, &ca).unwrap();
        [cert, key, ca]
    }

    /// Only calls the check. No socket is bound.
    fn allows(options: Security, address: &str) -> bool {
        let store = CredentialStore::new(&options).unwrap();
        store.check_exposure(address.parse().unwrap()).is_ok()
    }

    #[test]
    fn an_unprotected_port_needs_loopback_or_the_insecure_flag() {
        let with_tokens = Security::default().tokens("admin aaaaaaaaaaaaaaaa");
        for loopback in [
            "127.0.0.1:1",
            "127.8.8.8:1",
            "[::1]:1",
            "[::ffff:127.0.0.1]:1",
        ] {
            assert!(allows(Security::default(), loopback), "{loopback}");
        }
        for remote in ["0.0.0.0:1", "[::]:1", "192.0.2.1:1"] {
            assert!(!allows(Security::default(), remote), "{remote}");
            assert!(!allows(with_tokens.clone(), remote), "{remote}");
            assert!(
                allows(Security::default().insecure(true), remote),
                "{remote}"
            );
        }
    }

    #[test]
    fn tls_with_authentication_may_listen_anywhere() {
        let dir = tempfile::tempdir().unwrap();
        let [cert, key, ca] = tls_files(dir.path());
        let tls = Security::default().tls(&cert, &key, &ca);
        let allows = |options| allows(options, "0.0.0.0:1");
        assert!(allows(tls.clone().client_ca(&cert)));
        assert!(allows(tls.clone().tokens("admin aaaaaaaaaaaaaaaa")));
        assert!(!allows(tls));
    }

    #[test]
    fn a_reload_that_would_lock_the_member_out_fails_and_keeps_the_old_files() {
        let dir = tempfile::tempdir().unwrap();
        let [cert, key, ca] = tls_files(dir.path());
        let tokens = dir.path().join("tokens");
        std::fs::write(&tokens, "peer pppppppppppppppp").unwrap();
        let options = Security::default()
            .tls(&cert, &key, &ca)
            .tokens_file(&tokens);
        let credentials = CredentialStore::new(&options).unwrap();
        for (path, bad) in [(&ca, ""), (&tokens, "admin aaaaaaaaaaaaaaaa")] {
            let good = std::fs::read(path).unwrap();
            std::fs::write(path, bad).unwrap();
            credentials.reload();
            assert!(credentials.reload_failed(), "{path:?}");
            let peer = credentials.of_token(b"pppppppppppppppp");
            assert_eq!(peer, Some(Credential::of(Role::Peer)));
            std::fs::write(path, good).unwrap();
            credentials.reload();
            assert!(!credentials.reload_failed(), "{path:?}");
        }
    }
}
