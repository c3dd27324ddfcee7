//! Binds a member's port, and works out the address that it advertises.

use std::net::SocketAddr;

use tokio::net::{TcpListener, TcpSocket};

use super::options::MemberOptions;
use crate::api::security::CredentialStore;
use crate::model::{Error, limits};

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
    listen(socket).map_err(|cause| match cause.kind() {
        std::io::ErrorKind::AddrInUse => Error::conflict(format!(
            "{address} is already in use: stop what listens there, or choose another port"
        )),
        _ => Error::invalid(format!(
            "cannot listen on {address}: {cause}; choose another address"
        )),
    })
}

/// After an election every node connects at once. With the usual backlog of 128, the kernel would drop most of those
/// connections, and TCP tries again only after a second.
fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    // On Windows this would let another process take the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(limits::NODES as u32)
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

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn more_connections_than_the_usual_backlog_can_wait_to_be_accepted() {
        let most = std::fs::read_to_string("/proc/sys/net/core/somaxconn").unwrap();
        let listener = listen(([127, 0, 0, 1], 0).into()).unwrap();
        let address = listener.local_addr().unwrap();
        // A connection stays in the queue after its client has closed it.
        for _ in 0..most.trim().parse::<u32>().unwrap().min(300) {
            std::net::TcpStream::connect_timeout(&address, Duration::from_secs(10)).unwrap();
        }
    }
}
