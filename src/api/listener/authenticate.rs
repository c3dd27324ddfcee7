//! Finds a caller's role from its access token or its client certificate.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName};

use super::rejection::Rejection;
use crate::api::security::{CredentialStore, Role};

/// The header in which etcd's clients send their token.
static ETCD_TOKEN: HeaderName = HeaderName::from_static("token");

/// How a connection was made.
#[derive(Clone, Copy)]
pub(super) enum Transport {
    Plain,
    /// With the role in the client's certificate, if any.
    Tls(Option<Role>),
    /// Served only to tell the caller that it must use TLS.
    PlainOnTlsPort,
}

/// A token takes precedence over a certificate, and a bad token fails even with a good certificate. The token is
/// removed from the headers, so that no handler can log or forward it.
pub(super) fn authenticate(
    credentials: &CredentialStore,
    transport: Transport,
    headers: &mut HeaderMap,
) -> Result<Role, Rejection> {
    if !credentials.authenticates() {
        return Ok(Role::Peer);
    }
    let tokens = (headers.remove(AUTHORIZATION), headers.remove(&ETCD_TOKEN));
    let role = match (tokens, transport) {
        ((Some(value), _), _) => role_of_authorization(credentials, value.as_bytes()),
        ((None, Some(token)), _) => credentials.role_of_token(token.as_bytes()),
        (_, Transport::Tls(Some(role))) => Some(role),
        _ => return Err(Rejection::NoCredential),
    };
    role.ok_or(Rejection::BadToken)
}

/// `Bearer TOKEN`, or a browser's `Basic` with any user name and the token as its password.
fn role_of_authorization(credentials: &CredentialStore, value: &[u8]) -> Option<Role> {
    let (scheme, rest) = value.split_at(value.iter().position(|&byte| byte == b' ')?);
    if scheme.eq_ignore_ascii_case(b"bearer") {
        credentials.role_of_token(rest.trim_ascii())
    } else if scheme.eq_ignore_ascii_case(b"basic") {
        let pair = BASE64_STANDARD.decode(rest.trim_ascii()).ok()?;
        credentials.role_of_token(pair.splitn(2, |&byte| byte == b':').nth(1)?)
    } else {
        None
    }
}
