//! The one place where outgoing connections are made.

mod bearer;
mod channel;
mod credentials;
pub(crate) mod pem;
mod tcp;
mod tls;

pub use credentials::Credentials;

pub(crate) use bearer::{Bearer, Secret};
pub(crate) use channel::{Channel, Dialer, check_address, never_sent};

/// Marks an answer that a member gave before any service saw the call, which was therefore
/// not applied.
pub(crate) const REFUSED_HEADER: &str = "shardwright-refused";
