//! Starts, stops and partitions the members of a test cluster.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;
use tokio::net::TcpSocket;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::network::{Network, Partition};
use crate::api::security::CredentialStore;
use crate::client::Client;
use crate::member::{Member, MemberOptions};
use crate::model::{Error, ErrorKind};

/// Generous, since tests run on busy machines.
const TIMEOUT: Duration = Duration::from_secs(60);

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
    slots: Vec<MemberSlot>,
    partition: watch::Sender<Partition>,
    _dir: TempDir,
}

/// What is kept of a member across its restarts.
struct MemberSlot {
    options: MemberOptions,
    address: SocketAddr,
    member: Option<Member>,
    /// Keeps the port from other tests while the member is stopped, and refuses connections.
    reserved: Option<TcpSocket>,
}

impl TestCluster {
    /// Bootstraps a cluster of `members` members, and waits until all are ready.
    pub async fn start(members: usize) -> Result<Self, Error> {
        Self::start_with(members, |options| options).await
    }

    /// Like [`Self::start`], but `adjust` can change each member's options, such as its timing.
    pub async fn start_with(
        members: usize,
        adjust: impl Fn(MemberOptions) -> MemberOptions,
    ) -> Result<Self, Error> {
        if members == 0 {
            return Err(Error::invalid("a cluster needs at least one member"));
        }
        let dir = tempfile::tempdir().map_err(setup_error)?;
        let mut ports = Vec::new();
        for number in 1..=members {
            let socket = reserve((Ipv4Addr::LOCALHOST, 0).into())?;
            ports.push((
                format!("m{number}"),
                socket.local_addr().map_err(setup_error)?,
                socket,
            ));
        }
        let initial_members: Vec<_> = ports
            .iter()
            .map(|(id, address, _)| (id.clone(), address.to_string()))
            .collect();
        let slot = |(id, address, socket): (String, SocketAddr, TcpSocket)| {
            let options = MemberOptions::new(&id, dir.path().join(&id)).listen(address.to_string());
            MemberSlot {
                options: adjust(options.members(initial_members.clone())),
                address,
                member: None,
                reserved: Some(socket),
            }
        };
        let slots = ports.into_iter().map(slot).collect();
        let mut cluster = Self {
            slots,
            partition: watch::Sender::default(),
            _dir: dir,
        };
        for index in 0..members {
            cluster.restart(index).await?;
        }
        for member in cluster.running() {
            let late =
                |_| Error::unavailable(format!("member {} did not become ready", member.id()));
            timeout(TIMEOUT, member.ready()).await.map_err(late)??;
        }
        Ok(cluster)
    }

    /// Every member's address, in order. They stay the same across restarts.
    pub fn endpoints(&self) -> Vec<String> {
        self.slots
            .iter()
            .map(|slot| slot.address.to_string())
            .collect()
    }

    /// A new client that reaches the members over gRPC.
    pub fn client(&self) -> Client {
        Client::new(self.endpoints()).expect("socket addresses are good endpoints")
    }

    /// A running member. It panics if that one is stopped.
    pub fn member(&self, index: usize) -> &Member {
        self.slots[index]
            .member
            .as_ref()
            .expect("that member is stopped")
    }

    /// The member that a quorum confirms as leader. It panics if there is none for a minute.
    pub async fn leader(&self) -> usize {
        let search = async {
            loop {
                for (index, slot) in self.slots.iter().enumerate() {
                    let Some(Member { consensus, .. }) = &slot.member else {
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
        timeout(TIMEOUT, search)
            .await
            .expect("no member leads a quorum")
    }

    /// Shuts a member down gracefully. A leader transfers leadership first.
    pub async fn stop(&mut self, index: usize) {
        let slot = &mut self.slots[index];
        if let Some(member) = slot.member.take() {
            member.shutdown().await;
            slot.reserved = reserve(slot.address).ok();
        }
    }

    /// Stops a member with no leader transfer, so the others must detect it and hold an election.
    pub async fn kill(&mut self, index: usize) {
        let id = self.slots[index].options.id.clone();
        self.partition.send_modify(|state| state.killed = Some(id));
        self.stop(index).await;
        self.partition.send_modify(|state| state.killed = None);
    }

    /// Starts a member again on its port and its data, stopping it first if it runs.
    pub async fn restart(&mut self, index: usize) -> Result<(), Error> {
        self.stop(index).await;
        let slot = &mut self.slots[index];
        let socket = slot
            .reserved
            .take()
            .map_or_else(|| reserve(slot.address), Ok)?;
        let socket = socket.listen(1024).map_err(setup_error)?;
        let network = Arc::new(Network {
            from: slot.options.id.clone(),
            partition: self.partition.subscribe(),
        });
        let credentials = CredentialStore::new(&slot.options.security)?;
        slot.member =
            Some(Member::assemble(slot.options.clone(), Some(socket), credentials, network).await?);
        Ok(())
    }

    /// Silently drops all traffic between these members and the others, in place of any earlier
    /// partition. Clients and workers still reach every member.
    pub fn partition(&self, side: &[usize]) {
        let side = side
            .iter()
            .map(|&index| self.slots[index].options.id.clone())
            .collect();
        self.partition.send_modify(|state| state.side = side);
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
        self.slots.iter().filter_map(|slot| slot.member.as_ref())
    }
}

impl fmt::Debug for TestCluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.slots.iter().map(|slot| &slot.member))
            .finish()
    }
}

fn reserve(address: SocketAddr) -> Result<TcpSocket, Error> {
    let socket = TcpSocket::new_v4().map_err(setup_error)?;
    socket.set_reuseaddr(true).map_err(setup_error)?;
    socket.bind(address).map_err(setup_error)?;
    Ok(socket)
}

fn setup_error(cause: std::io::Error) -> Error {
    Error::new(
        ErrorKind::Internal,
        format!("cannot set up the test cluster: {cause}"),
    )
}
