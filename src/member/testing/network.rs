//! Connections between members that a test can cut.

use std::collections::BTreeSet;
use std::io;

use hyper_util::rt::TokioIo;
use tokio::io::{DuplexStream, copy_bidirectional, duplex};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tonic::transport::Endpoint;

use crate::consensus::Transport;
use crate::model::Error;
use crate::wire::dial::Channel;

const BUFFER_BYTES: usize = 256 << 10;

/// One member's transport to the others.
#[derive(Clone)]
pub(super) struct Network {
    pub from: String,
    pub partition: watch::Receiver<Partition>,
}

/// Which members cannot reach each other.
#[derive(Default)]
pub(super) struct Partition {
    /// The members on one side of the partition.
    pub side: BTreeSet<String>,
    /// A member that is being killed, and must not be able to transfer leadership.
    pub killed: Option<String>,
}

impl Partition {
    fn separates(&self, a: &String, b: &String) -> bool {
        self.side.contains(a) != self.side.contains(b)
            || self.killed.as_ref().is_some_and(|id| id == a || id == b)
    }
}

impl Transport for Network {
    fn connect(&self, id: &str, address: &str) -> Result<Channel, Error> {
        let endpoint = Endpoint::from_shared(format!("http://{address}"));
        let endpoint = endpoint.map_err(|_| Error::invalid(format!("bad address {address:?}")))?;
        let (network, id, address) = (self.clone(), id.to_owned(), address.to_owned());
        let connector =
            tower::service_fn(move |_| network.clone().open(id.clone(), address.clone()));
        Ok(endpoint.connect_with_connector_lazy(connector).into())
    }
}

impl Network {
    /// A cut connection carries nothing and reports nothing, as when packets are dropped. It is
    /// reset when the partition heals.
    async fn open(mut self, to: String, address: String) -> io::Result<TokioIo<DuplexStream>> {
        let cut = move |partition: &Partition| partition.separates(&self.from, &to);
        self.partition
            .wait_for(|state| !cut(state))
            .await
            .map_err(io::Error::other)?;
        let mut socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let (near, mut far) = duplex(BUFFER_BYTES);
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = self.partition.wait_for(&cut) => {}
                _ = copy_bidirectional(&mut far, &mut socket) => return,
            }
            let _ = self.partition.wait_for(|state| !cut(state)).await;
        });
        Ok(TokioIo::new(near))
    }
}
