//! The other members: where they are, the connections to them, and what they last said.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use futures::Stream;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use prost::Message;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tonic::metadata::MetadataValue;
use tonic::{Request, Status};

use super::copies::Process;
use super::{Bootstrap, Options, Timing, Transport, convert, errors};
use crate::storage::ClusterId;
use crate::storage::types::MemberRecord;
use crate::wire::LogThrottle;
use crate::wire::dial::Channel;
use crate::wire::peer as pb;
use crate::wire::peer::peer_client::PeerClient;

pub(super) const ENVELOPE: &str = "shardwright-peer-bin";

/// Above the largest proposal together with a message's worth of others.
pub(super) const MESSAGE_BYTES: usize = 64 << 20;

pub(super) type Client = PeerClient<Channel>;

/// A connection of its own, so that bulk never holds up what is urgent.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lane {
    /// Heartbeats, votes, probes and read indexes.
    Control,
    /// Entries and forwarded proposals.
    Data,
    /// Forwarded proposals that are large, or whose replies are.
    Bulk,
    Snapshot,
}

pub(super) struct Peers {
    pub me: pb::Seat,
    /// Drawn at this member's start. Never 0.
    pub process: u64,
    /// False until this member has checked that it is no copy of a running one.
    pub may_call: AtomicBool,
    pub timing: Timing,
    /// Whether this member leads without a quorum.
    pub adrift: AtomicBool,
    cluster: OnceLock<ClusterId>,
    transport: Arc<dyn Transport>,
    /// The addresses that this member was started with, by id.
    configured: BTreeMap<String, String>,
    known: Mutex<BTreeMap<u64, Arc<Peer>>>,
}

pub(super) struct Peer {
    pub raft_id: u64,
    pub id: String,
    /// A committed index that it is known to have stored.
    pub floor: AtomicU64,
    /// The index of the last snapshot that this member began to send it.
    pub snapshot_sent: AtomicU64,
    /// Its last answer to a probe, and when that came.
    pub report: Mutex<Option<(Instant, pb::ProbeReply)>>,
    /// Whether its last probe failed.
    pub silent: AtomicBool,
    pub probing: AtomicBool,
    /// How many probes in a row it has answered too slowly for a voter.
    pub slow_answers: AtomicU64,
    pub copy_warning: LogThrottle,
    pub snapshot_notice: LogThrottle,
    route: Mutex<Route>,
}

struct Route {
    address: String,
    /// What it last said of itself.
    announced: Process,
    clients: BTreeMap<Lane, Client>,
    /// Ends the streams that were opened on these connections.
    broken: CancellationToken,
}

impl Route {
    fn switch(&mut self, address: String) {
        self.address = address;
        self.clients.clear();
        std::mem::take(&mut self.broken).cancel();
    }
}

impl Peer {
    pub fn address(&self) -> String {
        self.route.lock().address.clone()
    }

    /// Resolves when the present connections are given up.
    pub fn broken(&self) -> CancellationToken {
        self.route.lock().broken.clone()
    }

    /// Makes the next call on `lane` use a new connection.
    pub fn hang_up(&self, lane: Lane) {
        self.route.lock().clients.remove(&lane);
    }

    /// Whether nothing tells `caller` from the process that last called as this member.
    pub fn is_known_as(&self, caller: &Process) -> bool {
        let known = &self.route.lock().announced;
        known.address == caller.address && (known.id == caller.id || known.id == 0)
    }

    /// Follows a member that has restarted, perhaps on a new address.
    pub fn announce(&self, caller: Process) {
        let mut route = self.route.lock();
        let address = &caller.address;
        if route.announced.address != *address && route.address != *address {
            tracing::info!(member = self.id, address, "a member has a new address");
            route.switch(address.clone());
        }
        route.announced = caller;
    }
}

impl Peers {
    pub fn new(options: &Options, raft_id: u64, cluster: Option<ClusterId>) -> Self {
        Self {
            me: pb::Seat {
                id: options.id.clone(),
                raft_id,
                address: options.address.clone(),
                level: options.supported.0,
            },
            process: rand::random_range(1..=u64::MAX),
            may_call: AtomicBool::new(false),
            timing: options.timing,
            adrift: AtomicBool::new(false),
            cluster: cluster.map_or_else(OnceLock::new, OnceLock::from),
            transport: options.transport.clone(),
            configured: match &options.bootstrap {
                Bootstrap::Members(founders) => founders.clone(),
                Bootstrap::Alone | Bootstrap::Join(_) => BTreeMap::new(),
            },
            known: Mutex::default(),
        }
    }

    pub fn cluster(&self) -> Option<ClusterId> {
        self.cluster.get().copied()
    }

    pub fn set_cluster(&self, cluster: ClusterId) {
        let _ = self.cluster.set(cluster);
    }

    pub fn get(&self, raft_id: u64, seat: &MemberRecord) -> Arc<Peer> {
        let new = || {
            let route = Route {
                address: seat.address.clone(),
                announced: Process {
                    address: seat.address.clone(),
                    id: 0,
                },
                clients: BTreeMap::new(),
                broken: CancellationToken::new(),
            };
            Arc::new(Peer {
                raft_id,
                id: seat.id.clone(),
                floor: AtomicU64::new(0),
                snapshot_sent: AtomicU64::new(0),
                report: Mutex::new(None),
                silent: AtomicBool::new(false),
                probing: AtomicBool::new(false),
                slow_answers: AtomicU64::new(0),
                copy_warning: LogThrottle::default(),
                snapshot_notice: LogThrottle::default(),
                route: Mutex::new(route),
            })
        };
        self.known.lock().entry(raft_id).or_insert_with(new).clone()
    }

    pub fn find(&self, raft_id: u64) -> Option<Arc<Peer>> {
        self.known.lock().get(&raft_id).cloned()
    }

    /// Forgets the peers that `keep` refuses, once nothing uses them.
    pub fn retain(&self, keep: impl Fn(u64) -> bool) {
        self.known
            .lock()
            .retain(|raft_id, peer| keep(*raft_id) || Arc::strong_count(peer) > 1);
    }

    pub fn floors(&self) -> BTreeMap<u64, u64> {
        self.known
            .lock()
            .iter()
            .map(|(raft_id, peer)| (*raft_id, peer.floor.load(Relaxed)))
            .collect()
    }

    pub fn hang_up_all(&self) {
        for peer in self.known.lock().values() {
            let mut route = peer.route.lock();
            let address = route.address.clone();
            route.switch(address);
        }
    }

    /// Gives up the connections to a silent peer, and moves on to the next address that it may have.
    pub fn try_elsewhere(&self, peer: &Peer, recorded: &str) {
        let mut route = peer.route.lock();
        let configured = self.configured.get(&peer.id).map(String::as_str);
        let mut addresses: Vec<&str> = [&route.announced.address, recorded]
            .into_iter()
            .chain(configured)
            .collect();
        addresses.sort_unstable();
        addresses.dedup();
        let next = addresses
            .iter()
            .find(|address| **address > route.address.as_str())
            .unwrap_or(&addresses[0])
            .to_string();
        route.switch(next);
    }

    pub fn client(&self, peer: &Peer, lane: Lane) -> Result<Client, Status> {
        if !self.may_call.load(Relaxed) {
            return Err(Status::unavailable("this member is still starting"));
        }
        let mut route = peer.route.lock();
        if let Some(client) = route.clients.get(&lane) {
            return Ok(client.clone());
        }
        let client = self.dial(&peer.id, &route.address)?;
        route.clients.insert(lane, client.clone());
        Ok(client)
    }

    pub fn dial(&self, id: &str, address: &str) -> Result<Client, Status> {
        let channel = self
            .transport
            .connect(id, address)
            .map_err(errors::to_status)?;
        Ok(PeerClient::new(channel).max_decoding_message_size(MESSAGE_BYTES))
    }

    /// Asks who is at `address`, as a stranger and on a new connection.
    pub async fn identify(&self, id: &str, address: &str) -> Result<pb::ProbeReply, Status> {
        let mut client = self.dial(id, address)?;
        let reply = client.probe(pb::ProbeRequest::default()).await?;
        Ok(reply.into_inner())
    }

    /// A call that only `peer` will accept.
    pub fn request<T>(&self, peer: &Peer, message: T) -> Request<T> {
        let envelope = pb::Envelope {
            cluster: self.cluster().map(convert::cluster_out),
            from: self.me.raft_id,
            to: peer.raft_id,
            from_address: self.me.address.clone(),
            floor: peer.floor.load(Relaxed),
            process: self.process,
        };
        let mut request = Request::new(message);
        request.metadata_mut().insert_bin(
            ENVELOPE,
            MetadataValue::from_bytes(&envelope.encode_to_vec()),
        );
        request
    }
}

/// The messages of a streaming call. With a bare boxed stream, rustc cannot prove that the call is `Send`.
pub(super) struct Outgoing<T>(pub BoxStream<'static, T>);

impl<T> Stream for Outgoing<T> {
    type Item = T;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        self.0.as_mut().poll_next(cx)
    }
}
