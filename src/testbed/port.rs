//! A loopback port that stays reserved while the process that listens on it restarts.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use tokio::net::TcpSocket;

/// A reserved port. While nothing listens, connections to it are refused.
pub struct Port {
    address: SocketAddr,
    /// Linux never gives out a bound port as a free one, but lets a server with
    /// `SO_REUSEADDR` listen on it. Other systems would refuse that server.
    _reservation: Option<TcpSocket>,
}

impl Port {
    /// Reserves a free port.
    pub fn reserve() -> io::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        Ok(Self {
            address: socket.local_addr()?,
            _reservation: cfg!(target_os = "linux").then_some(socket),
        })
    }

    /// Where to listen, and where to connect.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}
