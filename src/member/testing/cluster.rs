//! The test cluster's handle.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;
use tokio::net::TcpSocket;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::network::{Cuts, Network};
use crate::api::security::CredentialStore;
use crate::client::Client;
use crate::member::{Member, MemberOptions};
use crate::model::{Error, ErrorKind};

/// Generous, since tests run on busy machines.
const PATIENCE: Duration = Duration::from_secs(60);

/// Real members in this process, on loopback ports and in a temporary directory.
///
/// Members are numbered from 0, and named `m1`, `m2` and so on. A method that is given the number of
/// no member panics. Traffic between members is plain text.
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> Result<(), shardwright::Error> {
/// let mut cluster = shardwright::member::TestCluster::start(3).await?;
/// let client = cluster.client();
/// client.create_collection("books", 8).await?;
///
/// let leader = cluster.leader().await;
/// cluster.kill(leader).await;
/// assert_eq!(client.collection("books").await?.channels, 8);
/// cluster.shutdown().await;
/// # Ok(()) }
/// ```
pub struct TestCluster {
    seats: Vec<Seat>,
    cuts: watch::Sender<Cuts>,
    _dir: TempDir,
}

struct Seat {
    options: MemberOptions,
    address: SocketAddr,
    member: Option<Member>,
    /// Keeps the port from other tests while the member is stopped, and refuses connections.
    reserved: Option<TcpSocket>,
}

impl TestCluster {
    /// Founds a cluster of `members` members, and waits until all are ready.
    pub async fn start(members: usize) -> Result<Self, Error> {
        Self::start_with(members, |options| options).await
    }

    /// The same, with a say in each member's options, such as its timing.
    pub async fn start_with(
        members: usize,
        adjust: impl Fn(MemberOptions) -> MemberOptions,
    ) -> Result<Self, Error> {
        if members == 0 {
            return Err(Error::invalid("a cluster needs at least one member"));
        }
        let dir = tempfile::tempdir().map_err(failed)?;
        let mut ports = Vec::new();
        for number in 1..=members {
            let socket = reserve((Ipv4Addr::LOCALHOST, 0).into())?;
            ports.push((
                format!("m{number}"),
                socket.local_addr().map_err(failed)?,
                socket,
            ));
        }
        let founders: Vec<_> = ports
            .iter()
            .map(|(id, address, _)| (id.clone(), address.to_string()))
            .collect();
        let seat = |(id, address, socket): (String, SocketAddr, TcpSocket)| {
            let options = MemberOptions::new(&id, dir.path().join(&id)).listen(address.to_string());
            Seat {
                options: adjust(options.members(founders.clone())),
                address,
                member: None,
                reserved: Some(socket),
            }
        };
        let seats = ports.into_iter().map(seat).collect();
        let mut cluster = Self {
            seats,
            cuts: watch::Sender::default(),
            _dir: dir,
        };
        for index in 0..members {
            cluster.restart(index).await?;
        }
        for member in cluster.running() {
            let late =
                |_| Error::unavailable(format!("member {} did not become ready", member.id()));
            timeout(PATIENCE, member.ready()).await.map_err(late)??;
        }
        Ok(cluster)
    }

    /// Every member's address, in order. They outlast restarts.
    pub fn endpoints(&self) -> Vec<String> {
        self.seats
            .iter()
            .map(|seat| seat.address.to_string())
            .collect()
    }

    /// A new client that reaches the members over gRPC.
    pub fn client(&self) -> Client {
        Client::new(self.endpoints()).expect("socket addresses are good endpoints")
    }

    /// A running member. It panics if that one is stopped.
    pub fn member(&self, index: usize) -> &Member {
        self.seats[index]
            .member
            .as_ref()
            .expect("that member is stopped")
    }

    /// The member that a quorum confirms as leader. It panics if there is none for a minute.
    pub async fn leader(&self) -> usize {
        let search = async {
            loop {
                for (index, seat) in self.seats.iter().enumerate() {
                    let Some(Member { consensus, .. }) = &seat.member else {
                        continue;
                    };
                    let term = consensus.leadership().borrow().leading();
                    if let Some(term) = term
                        && consensus.read_barrier_in_term(term).await.is_ok()
                    {
                        return index;
                    }
                }
                sleep(Duration::from_millis(10)).await;
            }
        };
        timeout(PATIENCE, search)
            .await
            .expect("no member leads a quorum")
    }

    /// Shuts a member down in good order. A leader hands over first.
    pub async fn stop(&mut self, index: usize) {
        let seat = &mut self.seats[index];
        if let Some(member) = seat.member.take() {
            member.shutdown().await;
            seat.reserved = reserve(seat.address).ok();
        }
    }

    /// Stops a member without a word to the others, so that they must notice and elect.
    pub async fn kill(&mut self, index: usize) {
        let id = self.seats[index].options.id.clone();
        self.cuts.send_modify(|cuts| cuts.dying = Some(id));
        self.stop(index).await;
        self.cuts.send_modify(|cuts| cuts.dying = None);
    }

    /// Starts a member again on its port and its data, stopping it first if it runs.
    pub async fn restart(&mut self, index: usize) -> Result<(), Error> {
        self.stop(index).await;
        let seat = &mut self.seats[index];
        let socket = seat
            .reserved
            .take()
            .map_or_else(|| reserve(seat.address), Ok)?;
        let socket = socket.listen(1024).map_err(failed)?;
        let network = Arc::new(Network {
            from: seat.options.id.clone(),
            cuts: self.cuts.subscribe(),
        });
        let guard = CredentialStore::new(&seat.options.security)?;
        seat.member =
            Some(Member::assemble(seat.options.clone(), Some(socket), guard, network).await?);
        Ok(())
    }

    /// Silently drops all traffic between these members and the others, in place of any earlier
    /// partition. Clients and workers still reach every member.
    pub fn partition(&self, side: &[usize]) {
        let side = side
            .iter()
            .map(|&index| self.seats[index].options.id.clone())
            .collect();
        self.cuts.send_modify(|cuts| cuts.side = side);
    }

    /// Ends the partition.
    pub fn heal(&self) {
        self.partition(&[]);
    }

    /// Stops every member, and deletes their data.
    pub async fn shutdown(self) {
        futures::future::join_all(self.running().map(Member::shutdown)).await;
    }

    fn running(&self) -> impl Iterator<Item = &Member> {
        self.seats.iter().filter_map(|seat| seat.member.as_ref())
    }
}

impl fmt::Debug for TestCluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.seats.iter().map(|seat| &seat.member))
            .finish()
    }
}

fn reserve(address: SocketAddr) -> Result<TcpSocket, Error> {
    let socket = TcpSocket::new_v4().map_err(failed)?;
    socket.set_reuseaddr(true).map_err(failed)?;
    socket.bind(address).map_err(failed)?;
    Ok(socket)
}

fn failed(cause: std::io::Error) -> Error {
    Error::new(
        ErrorKind::Internal,
        format!("cannot set up the test cluster: {cause}"),
    )
}
