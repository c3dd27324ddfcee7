//! A member's one port: connections, TLS, and the gate that every request passes.

mod accept;
mod authenticate;
mod connection;
mod gate;
mod http2;
mod lobby;
mod quota;
mod refusal;
mod request_body;
mod services;
#[cfg(test)]
mod tests;
mod traffic;

pub(crate) use accept::Listener;
pub(crate) use refusal::too_many_requests;
pub(crate) use request_body::REQUEST_BYTES;
pub(crate) use services::Services;
pub(crate) use traffic::Traffic;
