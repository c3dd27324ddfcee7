//! The gRPC service through which other members call this one.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use openraft::raft::{TransferLeaderRequest, VoteRequest};
use prost::Message;
use tokio::time::timeout;
use tonic::metadata::MetadataMap;
use tonic::{Request, Response, Status, Streaming};

use super::convert::{self, required};
use super::copies::{self, Process};
use super::core::Core;
use super::errors::{self, to_status};
use super::forward;
use super::peers::{ENVELOPE, MESSAGE_BYTES};
use crate::model::{Error, ErrorKind};
use crate::storage::snapshot::Decoder;
use crate::storage::types::{Vote, position};
use crate::storage::{ClusterId, Image};
use crate::wire::peer as pb;
use crate::wire::peer::peer_server::{Peer, PeerServer};

/// How long a snapshot's sender may go without delivering a chunk.
const CHUNK_WAIT: Duration = Duration::from_secs(60);

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

pub(crate) struct PeerService {
    core: Arc<Core>,
}

fn stopped<E>(_: E) -> Status {
    to_status(errors::stopped())
}

pub(super) fn check_cluster(ours: ClusterId, theirs: ClusterId) -> Result<(), Error> {
    let message = if ours.id != theirs.id {
        format!(
            "this member belongs to cluster {ours}, and the caller to cluster {theirs}; check the members' addresses"
        )
    } else if ours.epoch != theirs.epoch {
        format!(
            "this member is in epoch {} of the cluster, and the caller in epoch {}; the earlier was shut out by a restore",
            ours.epoch, theirs.epoch
        )
    } else {
        return Ok(());
    };
    Err(Error::new(ErrorKind::WrongCluster, message))
}

impl PeerService {
    pub(super) fn server(core: Arc<Core>) -> PeerServer<Self> {
        PeerServer::new(Self { core }).max_decoding_message_size(MESSAGE_BYTES)
    }

    /// Lets a call in only if it is meant for this very data directory, in this cluster and epoch.
    async fn admit(&self, metadata: &MetadataMap) -> Result<(), Status> {
        let core = &self.core;
        let bytes = metadata
            .get_bin(ENVELOPE)
            .and_then(|value| value.to_bytes().ok());
        let envelope = required(
            bytes.and_then(|bytes| pb::Envelope::decode(bytes).ok()),
            "envelope",
        )?;
        let theirs = convert::cluster_in(required(envelope.cluster, "cluster")?);
        if let Some(ours) = core.peers.cluster() {
            check_cluster(ours, theirs).map_err(to_status)?;
        }
        if envelope.to != core.peers.me.raft_id {
            let message = format!(
                "the member at this address is {}, and not on the data that the caller knew",
                core.options.id
            );
            return Err(to_status(Error::new(ErrorKind::WrongCluster, message)));
        }
        // The caller can know this Raft id only from our own offer to found or to join.
        check_cluster(core.adopt(theirs).await.map_err(to_status)?, theirs).map_err(to_status)?;
        if let Some(peer) = core.peers.find(envelope.from) {
            let caller = Process {
                address: envelope.from_address,
                id: envelope.process,
            };
            core.check_caller(&peer, caller).await.map_err(to_status)?;
        }
        core.check_floor(envelope.floor).await.map_err(to_status)?;
        self.check_running()
    }

    fn check_running(&self) -> Result<(), Status> {
        if self.core.halted.is_cancelled() {
            Err(stopped(()))
        } else {
            Ok(())
        }
    }

    /// An open stream must not keep a stopped member's listener waiting.
    fn until_halted<S: Stream>(&self, stream: S) -> impl Stream<Item = S::Item> + use<S> {
        stream.take_until(self.core.halted.clone().cancelled_owned())
    }

    async fn receive_snapshot(
        &self,
        chunks: Streaming<pb::SnapshotChunk>,
    ) -> Result<(Vote, Image), Status> {
        let mut chunks = std::pin::pin!(self.until_halted(chunks));
        let (mut decoder, mut vote) = (Decoder::default(), None);
        while let Some(chunk) = timeout(CHUNK_WAIT, chunks.next())
            .await
            .map_err(|_| Status::cancelled("it stalled"))?
        {
            let chunk = chunk?;
            vote = chunk.vote;
            let push = move || decoder.push(&chunk.frame).map(|()| decoder);
            decoder = tokio::task::spawn_blocking(push).await.map_err(stopped)??;
        }
        let image = tokio::task::spawn_blocking(move || decoder.finish())
            .await
            .map_err(stopped)??
            .image;
        let vote = convert::leader_vote_in(vote)?;
        if image.last.is_none() || position(image.last).term > vote.leader_id.term {
            return Err(Status::invalid_argument(
                "the snapshot is not of its sender's term or an earlier one",
            ));
        }
        Ok((vote, image))
    }
}

#[tonic::async_trait]
impl Peer for PeerService {
    async fn probe(&self, request: Request<pb::ProbeRequest>) -> Reply<pb::ProbeReply> {
        if request.metadata().get_bin(ENVELOPE).is_some() {
            match self.admit(request.metadata()).await {
                Ok(()) => self.core.learn_floors(&request.get_ref().floors),
                Err(status) if copies::refusal(&status).is_some() => return Err(status),
                // A stranger is answered too, so that it can tell whom it has reached.
                Err(_) => {}
            }
        }
        self.check_running()?;
        Ok(Response::new(self.core.report()))
    }

    async fn join(&self, request: Request<pb::JoinRequest>) -> Reply<pb::Done> {
        let request = request.into_inner();
        // Not why it is waiting: that may quote the caller's own reason, which would then quote this one.
        let ours = self.core.peers.cluster().ok_or_else(|| {
            let id = &self.core.options.id;
            to_status(Error::unavailable(format!(
                "member {id} has no cluster yet"
            )))
        })?;
        if let Some(theirs) = request.cluster {
            check_cluster(ours, convert::cluster_in(theirs)).map_err(to_status)?;
        }
        self.core
            .order(pb::order::Order::Admit(required(request.seat, "seat")?))
            .await
            .map_err(to_status)?;
        Ok(Response::new(pb::Done {}))
    }

    type AppendStream = Replies<pb::AppendReply>;

    async fn append(
        &self,
        request: Request<Streaming<pb::AppendRequest>>,
    ) -> Reply<Self::AppendStream> {
        self.admit(request.metadata()).await?;
        let core = self.core.clone();
        let requests = tokio_stream::StreamExt::map_while(
            self.until_halted(request.into_inner()),
            move |request| {
                let request = request.ok()?;
                let adrift = request.adrift;
                let request = convert::append_in(request)
                    .inspect_err(|status| {
                        if core.refusal_warning.is_due() {
                            tracing::warn!(%status, "refusing entries");
                        }
                    })
                    .ok()?;
                if !adrift {
                    core.hear_leader(&request);
                }
                Some(request)
            },
        );
        let replies = self
            .core
            .raft
            .stream_append(requests)
            .map(|result| result.map(convert::appended_out).map_err(stopped));
        Ok(Response::new(self.until_halted(replies).boxed()))
    }

    async fn request_vote(&self, request: Request<pb::VoteRequest>) -> Reply<pb::VoteReply> {
        self.admit(request.metadata()).await?;
        let request = request.into_inner();
        let ask = VoteRequest {
            vote: convert::vote_in(request.vote)?,
            last_log_id: request.last.map(convert::log_id_in),
            leadership_transfer: request.invited,
        };
        let answer = match request.pre_vote {
            true => self.core.raft.pre_vote(ask).await,
            false => self.core.raft.vote(ask).await,
        };
        let answer = answer.map_err(stopped)?;
        let last = answer.last_log_id.map(convert::log_id_out);
        Ok(Response::new(pb::VoteReply {
            vote: convert::vote_out(answer.vote),
            last,
            granted: answer.vote_granted,
        }))
    }

    async fn install_snapshot(
        &self,
        request: Request<Streaming<pb::SnapshotChunk>>,
    ) -> Reply<pb::SnapshotReply> {
        self.admit(request.metadata()).await?;
        let (vote, image) = self.receive_snapshot(request.into_inner()).await?;
        tracing::info!(
            index = image.index(),
            "installing a snapshot from the leader"
        );
        let answer = self
            .core
            .raft
            .install_full_snapshot(vote, image.into_snapshot())
            .await
            .map_err(stopped)?;
        Ok(Response::new(pb::SnapshotReply {
            vote: convert::vote_out(answer.vote),
        }))
    }

    async fn give_way(&self, request: Request<pb::GiveWayRequest>) -> Reply<pb::Done> {
        self.admit(request.metadata()).await?;
        let request = request.into_inner();
        let vote = convert::leader_vote_in(request.vote)?;
        let ask =
            TransferLeaderRequest::new(vote, request.to, request.last.map(convert::log_id_in));
        let answer = self
            .core
            .raft
            .handle_transfer_leader(ask)
            .await
            .map_err(stopped)?;
        answer
            .map(|()| Response::new(pb::Done {}))
            .map_err(|error| Status::aborted(error.to_string()))
    }

    type ForwardStream = Replies<pb::Answers>;

    async fn forward(
        &self,
        request: Request<Streaming<pb::Proposals>>,
    ) -> Reply<Self::ForwardStream> {
        self.admit(request.metadata()).await?;
        let answers = forward::serve(self.core.clone(), request.into_inner());
        Ok(Response::new(self.until_halted(answers).map(Ok).boxed()))
    }

    async fn read_index(
        &self,
        request: Request<pb::ReadIndexRequest>,
    ) -> Reply<pb::ReadIndexReply> {
        self.admit(request.metadata()).await?;
        let term = self
            .core
            .leadership
            .borrow()
            .leading()
            .ok_or_else(|| to_status(errors::not_leading()))?;
        let index = self.core.confirm_term(term).await.map_err(to_status)?;
        Ok(Response::new(pb::ReadIndexReply { index }))
    }

    async fn administer(&self, request: Request<pb::Order>) -> Reply<pb::Done> {
        self.admit(request.metadata()).await?;
        let order = required(request.into_inner().order, "order of a known kind")?;
        self.core.obey(&order).await.map_err(to_status)?;
        Ok(Response::new(pb::Done {}))
    }
}
