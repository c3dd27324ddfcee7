//! Implements openraft's network traits over the peer protocol.

use std::sync::Arc;

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, Stream, StreamExt, TryStreamExt};
use openraft::RaftNetworkFactory;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{
    Backoff, NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption,
};
use openraft::raft::{
    AppendEntriesRequest, SnapshotResponse, StreamAppendResult, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::append::Appender;
use super::peer::{ConnectionKind, Peer};
use super::peers::{Outgoing, Peers};
use super::{convert, errors};
use crate::storage::snapshot;
use crate::storage::types::{Image, MemberRecord, Snapshot, Types, Vote, position};
use crate::wire::peer as pb;

pub(super) struct Network(pub Arc<Peers>);

impl Network {
    fn client(&self, raft_id: u64, member: &MemberRecord, kind: ConnectionKind) -> RaftClient {
        let peer = self.0.get(raft_id, member);
        RaftClient {
            appender: Appender::new(self.0.clone(), peer.clone(), kind),
            peers: self.0.clone(),
            peer,
        }
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = RaftClient;

    async fn new_client(&mut self, raft_id: u64, member: &MemberRecord) -> RaftClient {
        self.client(raft_id, member, ConnectionKind::Data)
    }

    async fn new_heartbeat_client(&mut self, raft_id: u64, member: &MemberRecord) -> RaftClient {
        self.client(raft_id, member, ConnectionKind::Control)
    }
}

pub(super) struct RaftClient {
    peers: Arc<Peers>,
    peer: Arc<Peer>,
    appender: Appender,
}

fn unreachable(status: Status) -> Unreachable<Types> {
    Unreachable::from_string(errors::cause(&status))
}

fn rpc_error(status: Status) -> RPCError<Types> {
    RPCError::Unreachable(unreachable(status))
}

// openraft sets its own deadline on votes and on leader transfers.
impl RaftClient {
    async fn send_vote(
        &mut self,
        rpc: VoteRequest<Types>,
        pre_vote: bool,
    ) -> Result<VoteResponse<Types>, Status> {
        let message = pb::VoteRequest {
            vote: convert::vote_out(rpc.vote),
            last: rpc.last_log_id.map(convert::log_id_out),
            pre_vote,
            invited: rpc.leadership_transfer,
        };
        let mut client = self.peers.client(&self.peer, ConnectionKind::Control)?;
        let request = self.peers.request(&self.peer, message);
        let reply = client.request_vote(request).await?.into_inner();
        Ok(VoteResponse::new(
            convert::vote_in(reply.vote)?,
            reply.last.map(convert::log_id_in),
            reply.granted,
        ))
    }

    async fn send_transfer(&mut self, rpc: TransferLeaderRequest<Types>) -> Result<(), Status> {
        let message = pb::GiveWayRequest {
            vote: convert::vote_out(*rpc.from_leader()),
            to: *rpc.to_node_id(),
            last: rpc.last_log_id().copied().map(convert::log_id_out),
        };
        let mut client = self.peers.client(&self.peer, ConnectionKind::Control)?;
        let request = self.peers.request(&self.peer, message);
        client.give_way(request).await.map(drop)
    }

    /// It has no deadline, since a large snapshot on a slow link can take any time. It ends if the peer becomes
    /// unreachable.
    async fn send_snapshot(&mut self, vote: Vote, image: Image) -> Result<Vote, Status> {
        let cluster = self.peers.cluster();
        let cluster = cluster.ok_or_else(|| Status::aborted("this member has no cluster"))?;
        if position(image.last).term > vote.leader_id.term {
            return Err(Status::aborted(
                "this member has since followed another leader",
            ));
        }
        self.peer.set_snapshot_sent(image.index());
        // Probe first, so that the state is not encoded for a member that is down.
        let mut client = self.peers.client(&self.peer, ConnectionKind::Snapshot)?;
        let broken = self.peer.broken();
        let send = async {
            let probe = self.peers.request(&self.peer, pb::ProbeRequest::default());
            let reply = client.probe(probe).await?.into_inner();
            if reply.seat.map(|member| member.raft_id) != Some(self.peer.raft_id) {
                return Err(Status::unavailable("another member is at its address"));
            }
            if self.peer.snapshot_notice.is_due() {
                let index = image.index();
                tracing::info!(member = self.peer.id, index, "sending a snapshot");
            }
            let chunks = ReceiverStream::new(snapshot::stream(cluster, image))
                .map(move |frame| pb::SnapshotChunk {
                    vote: convert::vote_out(vote),
                    frame,
                })
                .take_until(broken.clone().cancelled_owned())
                .boxed();
            let request = self.peers.request(&self.peer, Outgoing(chunks));
            convert::vote_in(client.install_snapshot(request).await?.into_inner().vote)
        };
        let sent = broken.run_until_cancelled(send.boxed()).await;
        self.peer.disconnect(ConnectionKind::Snapshot);
        sent.unwrap_or_else(|| Err(Status::unavailable("it has stopped answering")))
    }
}

impl NetBackoff<Types> for RaftClient {
    fn backoff(&self) -> Option<Backoff> {
        None
    }
}

impl NetStreamAppend<Types> for RaftClient {
    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<
        's,
        Result<BoxStream<'s, Result<StreamAppendResult<Types>, RPCError<Types>>>, RPCError<Types>>,
    >
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let replies = self.appender.session(requests).map_err(rpc_error);
        std::future::ready(Ok(replies.boxed())).boxed()
    }
}

impl NetVote<Types> for RaftClient {
    async fn vote(
        &mut self,
        rpc: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.send_vote(rpc, false).await.map_err(rpc_error)
    }

    async fn pre_vote(
        &mut self,
        rpc: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.send_vote(rpc, true).await.map_err(rpc_error)
    }
}

impl NetTransferLeader<Types> for RaftClient {
    async fn transfer_leader(
        &mut self,
        rpc: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.send_transfer(rpc).await.map(Ok).map_err(rpc_error)
    }
}

impl NetSnapshot<Types> for RaftClient {
    type SnapshotData = Image;

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            sent = self.send_snapshot(vote, snapshot.snapshot) => Ok(SnapshotResponse::new(sent.map_err(unreachable)?)),
            closed = cancel => Err(closed.into()),
        }
    }
}
