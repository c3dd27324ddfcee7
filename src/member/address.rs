//! Binds a member's port, and works out the address that it advertises.

use std::net::SocketAddr;

use tokio::net::TcpListener;

use super::options::MemberOptions;
use crate::api::security::CredentialStore;
use crate::model::Error;

pub(super) async fn bind(
    address: &str,
    credentials: &CredentialStore,
) -> Result<TcpListener, Error> {
    let resolved = tokio::net::lookup_host(address).await.ok();
    let socket = resolved.and_then(|mut found| found.next()).ok_or_else(|| {
        Error::invalid(format!(
            "cannot listen on {address:?}: write it as host:port, with a host of this machine"
        ))
    })?;
    credentials.check_exposure(socket)?;
    TcpListener::bind(socket)
        .await
        .map_err(|cause| match cause.kind() {
            std::io::ErrorKind::AddrInUse => Error::conflict(format!(
                "{address} is already in use: stop what listens there, or choose another port"
            )),
            _ => Error::invalid(format!(
                "cannot listen on {address}: {cause}; choose another address"
            )),
        })
}

pub(super) fn advertised(options: &MemberOptions, bound: SocketAddr) -> Result<String, Error> {
    if let Some(address) = options.given_address() {
        crate::wire::check_address(address)?;
        return Ok(address.clone());
    }
    if bound.ip().is_unspecified() {
        return Err(Error::invalid(format!(
            "others cannot reach this member at {bound}: also give an address to advertise (--advertise)"
        )));
    }
    // A name is kept, since a certificate may be for the name and not for its address.
    let listen = options.listen.as_deref().unwrap_or_default();
    Ok(match listen.rsplit_once(':') {
        Some((host, _)) => format!("{host}:{}", bound.port()),
        None => bound.to_string(),
    })
}
