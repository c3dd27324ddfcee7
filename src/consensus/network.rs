//! openraft's calls to other members.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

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
use super::peers::{Lane, Outgoing, Peer, Peers};
use super::{convert, errors};
use crate::storage::snapshot;
use crate::storage::types::{Image, MemberRecord, Snapshot, Types, Vote, position};
use crate::wire::peer as pb;

pub(super) struct Network(pub Arc<Peers>);

impl Network {
    fn link(&self, raft_id: u64, seat: &MemberRecord, lane: Lane) -> Link {
        let peer = self.0.get(raft_id, seat);
        Link {
            appender: Appender::new(self.0.clone(), peer.clone(), lane),
            peers: self.0.clone(),
            peer,
        }
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Link;

    async fn new_client(&mut self, raft_id: u64, seat: &MemberRecord) -> Link {
        self.link(raft_id, seat, Lane::Data)
    }

    async fn new_heartbeat_client(&mut self, raft_id: u64, seat: &MemberRecord) -> Link {
        self.link(raft_id, seat, Lane::Control)
    }
}

pub(super) struct Link {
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

// openraft puts its own deadline on votes and on `give_way`.
impl Link {
    async fn ask_vote(
        &mut self,
        ask: VoteRequest<Types>,
        pre_vote: bool,
    ) -> Result<VoteResponse<Types>, Status> {
        let message = pb::VoteRequest {
            vote: convert::vote_out(ask.vote),
            last: ask.last_log_id.map(convert::log_id_out),
            pre_vote,
            invited: ask.leadership_transfer,
        };
        let mut client = self.peers.client(&self.peer, Lane::Control)?;
        let reply = client
            .request_vote(self.peers.request(&self.peer, message))
            .await?
            .into_inner();
        Ok(VoteResponse::new(
            convert::vote_in(reply.vote)?,
            reply.last.map(convert::log_id_in),
            reply.granted,
        ))
    }

    async fn give_way(&mut self, ask: TransferLeaderRequest<Types>) -> Result<(), Status> {
        let message = pb::GiveWayRequest {
            vote: convert::vote_out(*ask.from_leader()),
            to: *ask.to_node_id(),
            last: ask.last_log_id().copied().map(convert::log_id_out),
        };
        let mut client = self.peers.client(&self.peer, Lane::Control)?;
        client
            .give_way(self.peers.request(&self.peer, message))
            .await
            .map(drop)
    }

    /// It has no deadline, since no size or link is too slow. It ends if the peer stops answering probes.
    async fn send_snapshot(&mut self, vote: Vote, image: Image) -> Result<Vote, Status> {
        let cluster = self
            .peers
            .cluster()
            .ok_or_else(|| Status::aborted("this member has no cluster"))?;
        if position(image.last).term > vote.leader_id.term {
            return Err(Status::aborted(
                "this member has since followed another leader",
            ));
        }
        self.peer.snapshot_sent.store(image.index(), Relaxed);
        // Encoding the state is wasted on a member that is down.
        let mut client = self.peers.client(&self.peer, Lane::Snapshot)?;
        let broken = self.peer.broken();
        let send = async {
            let reply = client
                .probe(self.peers.request(&self.peer, pb::ProbeRequest::default()))
                .await?
                .into_inner();
            if reply
                .seat
                .is_none_or(|seat| seat.raft_id != self.peer.raft_id)
            {
                return Err(Status::unavailable("another member is at its address"));
            }
            if self.peer.snapshot_notice.is_due() {
                tracing::info!(
                    member = self.peer.id,
                    index = image.index(),
                    "sending a snapshot"
                );
            }
            let chunks = ReceiverStream::new(snapshot::stream(cluster, image))
                .map(move |frame| pb::SnapshotChunk {
                    vote: convert::vote_out(vote),
                    frame,
                })
                .take_until(broken.clone().cancelled_owned())
                .boxed();
            convert::vote_in(
                client
                    .install_snapshot(self.peers.request(&self.peer, Outgoing(chunks)))
                    .await?
                    .into_inner()
                    .vote,
            )
        };
        let sent = broken.run_until_cancelled(send.boxed()).await;
        self.peer.hang_up(Lane::Snapshot);
        sent.unwrap_or_else(|| Err(Status::unavailable("it has stopped answering")))
    }
}

impl NetBackoff<Types> for Link {
    fn backoff(&self) -> Option<Backoff> {
        None
    }
}

impl NetStreamAppend<Types> for Link {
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
        std::future::ready(Ok(self
            .appender
            .session(requests)
            .map_err(rpc_error)
            .boxed()))
        .boxed()
    }
}

impl NetVote<Types> for Link {
    async fn vote(
        &mut self,
        ask: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_vote(ask, false).await.map_err(rpc_error)
    }

    async fn pre_vote(
        &mut self,
        ask: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_vote(ask, true).await.map_err(rpc_error)
    }
}

impl NetTransferLeader<Types> for Link {
    async fn transfer_leader(
        &mut self,
        ask: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.give_way(ask).await.map(Ok).map_err(rpc_error)
    }
}

impl NetSnapshot<Types> for Link {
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
