//! Why a request was not admitted, and the response to that for gRPC, etcd and HTTP callers.

use http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
use tonic::body::Body;
use tonic::{Code, Status};

use super::services::Response;
use crate::api::security::Role;
use crate::wire::dial::REFUSED_HEADER;

#[derive(Clone, Copy, Debug)]
pub(super) enum Rejection {
    NoTls,
    NoCredential,
    BadToken,
    Denied {
        has: Role,
        needs: Role,
    },
    /// The call concerns the whole cluster, and the credential is limited.
    Limited,
    NoSuchPath,
    NotGrpc,
    Overloaded {
        what: &'static str,
        limit: usize,
    },
    OutOfMemory,
}

/// Whether a gRPC path is one of etcd's, whose clients expect etcd's errors.
pub(super) fn is_etcd(path: &str) -> bool {
    let packages = ["/etcdserverpb.", "/v3lockpb.", "/v3electionpb."];
    packages.iter().any(|package| path.starts_with(package))
}

/// How etcd refuses a message by its length.
pub(super) fn message_too_large(bytes: usize, limit: usize) -> Status {
    let text = format!("grpc: received message larger than max ({bytes} vs. {limit})");
    Status::resource_exhausted(text)
}

/// How etcd says that it is overloaded.
pub(crate) fn too_many_requests() -> Status {
    Status::resource_exhausted("etcdserver: too many requests")
}

/// How etcd denies a call.
pub(crate) fn permission_denied() -> Status {
    Status::permission_denied("etcdserver: permission denied")
}

impl Rejection {
    /// The values of the metric's label.
    pub(super) const REASONS: [&str; 4] = ["unauthenticated", "denied", "malformed", "overloaded"];

    pub(super) fn reason(self) -> &'static str {
        let [unauthenticated, denied, malformed, overloaded] = Self::REASONS;
        match self {
            Self::NoTls | Self::NoCredential | Self::BadToken => unauthenticated,
            Self::Denied { .. } | Self::Limited => denied,
            Self::NoSuchPath | Self::NotGrpc => malformed,
            Self::Overloaded { .. } | Self::OutOfMemory => overloaded,
        }
    }

    pub(super) fn into_response(self, path: &str, grpc: bool) -> Response {
        if !grpc {
            return self.http_response();
        }
        let etcd = is_etcd(path).then(|| self.etcd_status());
        let status = etcd
            .flatten()
            .unwrap_or_else(|| Status::new(self.codes().0, self.text()));
        let mut response = status.into_http();
        let reason = HeaderValue::from_static(self.reason());
        response.headers_mut().insert(REFUSED_HEADER, reason);
        response
    }

    fn codes(self) -> (Code, StatusCode) {
        match self {
            Self::NoTls => (Code::Unauthenticated, StatusCode::BAD_REQUEST),
            Self::NoCredential | Self::BadToken => {
                (Code::Unauthenticated, StatusCode::UNAUTHORIZED)
            }
            Self::Denied { .. } | Self::Limited => (Code::PermissionDenied, StatusCode::FORBIDDEN),
            Self::NoSuchPath => (Code::Unimplemented, StatusCode::NOT_FOUND),
            Self::NotGrpc => (Code::InvalidArgument, StatusCode::UNSUPPORTED_MEDIA_TYPE),
            Self::Overloaded { .. } | Self::OutOfMemory => {
                (Code::Unavailable, StatusCode::SERVICE_UNAVAILABLE)
            }
        }
    }

    pub(super) fn text(self) -> String {
        match self {
            Self::NoTls => {
                "this member speaks only TLS: give its CA (--tls-ca), or use https".into()
            }
            Self::NoCredential => "this member needs an access token (--token-file) or a client \
                                   certificate whose OU names a role, with any limits in that same \
                                   OU (--tls-cert)"
                .into(),
            Self::BadToken => "this member does not know that access token".into(),
            Self::Denied { has, needs } => {
                format!("the role {has} may not make this call: it needs the role {needs}")
            }
            Self::Limited => "this credential is limited to a service or a prefix, and this call \
                              concerns the whole cluster"
                .into(),
            Self::NoSuchPath => "this member serves nothing at that path".into(),
            Self::NotGrpc => "that path takes only gRPC over HTTP/2".into(),
            Self::Overloaded { what, limit } => {
                format!("this member is at its limit of {limit} {what}: try again, or try another")
            }
            Self::OutOfMemory => {
                "this member has used up its --memory-budget: try again, or try another".into()
            }
        }
    }

    /// etcd's clients match on these codes and texts, and log in again after a bad token.
    fn etcd_status(self) -> Option<Status> {
        Some(match self {
            Self::NoCredential => Status::invalid_argument("etcdserver: user name is empty"),
            Self::BadToken => Status::unauthenticated("etcdserver: invalid auth token"),
            Self::Denied { .. } | Self::Limited => permission_denied(),
            Self::Overloaded { .. } | Self::OutOfMemory => too_many_requests(),
            Self::NoTls | Self::NoSuchPath | Self::NotGrpc => return None,
        })
    }

    fn http_response(self) -> Response {
        let mut response = Response::new(Body::new(self.text() + "\n"));
        *response.status_mut() = self.codes().1;
        let mut set = |name, value| {
            response
                .headers_mut()
                .insert(name, HeaderValue::from_static(value))
        };
        set(CONTENT_TYPE, "text/plain; charset=utf-8");
        match self {
            // Makes a browser ask for a password, which is the token.
            Self::NoCredential | Self::BadToken => {
                set(WWW_AUTHENTICATE, "Basic realm=\"Shardwright\"")
            }
            Self::Overloaded { .. } | Self::OutOfMemory => set(RETRY_AFTER, "1"),
            _ => None,
        };
        response
    }
}
