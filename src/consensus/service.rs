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

use super::clone_check;
use super::convert::{self, required};
use super::core::Core;
use super::errors::{self, check_cluster, to_status};
use super::forward_server::{self, LargeReplyLock};
use super::peer::Process;
use super::peers::{ENVELOPE, MESSAGE_BYTES};
use crate::model::{Error, ErrorKind};
use crate::storage::Image;
use crate::storage::snapshot::Decoder;
use crate::storage::types::{Vote, position};
use crate::wire::LogThrottle;
use crate::wire::peer as pb;
use crate::wire::peer::order::Order as AdminCommand;
use crate::wire::peer::peer_server::{Peer, PeerServer};

/// How long a snapshot's sender may go without delivering a chunk.
const CHUNK_WAIT: Duration = Duration::from_secs(60);

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

pub(crate) struct PeerService {
    core: Arc<Core>,
    large_reply: LargeReplyLock,
    refusal_warning: Arc<LogThrottle>,
}

fn stopped<E>(_: E) -> Status {
    to_status(errors::stopped())
}

impl PeerService {
    pub(super) fn server(core: Arc<Core>) -> PeerServer<Self> {
        let service = Self {
            core,
            large_reply: Arc::default(),
            refusal_warning: Arc::default(),
        };
        PeerServer::new(service).max_decoding_message_size(MESSAGE_BYTES)
    }

    /// Accepts a call only if it is addressed to this cluster, epoch and Raft id, and its sender is not a clone.
    async fn check_envelope(&self, metadata: &MetadataMap) -> Result<(), Status> {
        let core = &self.core;
        let bytes = metadata.get_bin(ENVELOPE).map(|value| value.to_bytes());
        let envelope = bytes.and_then(|bytes| pb::Envelope::decode(bytes.ok()?).ok());
        let envelope = required(envelope, "envelope")?;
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
        // Only this member's own bootstrap or join can have told the caller this Raft id, so its cluster is right.
        check_cluster(core.adopt(theirs).await.map_err(to_status)?, theirs).map_err(to_status)?;
        if let Some(peer) = core.peers.find(envelope.from) {
            let caller = Process {
                address: envelope.from_address,
                id: envelope.process,
            };
            core.check_caller(&peer, caller).await.map_err(to_status)?;
        }
        core.check_stored_index(envelope.floor)
            .await
            .map_err(to_status)?;
        self.check_running()
    }

    fn check_running(&self) -> Result<(), Status> {
        match self.core.lifecycle.is_halted() {
            true => Err(stopped(())),
            false => Ok(()),
        }
    }

    /// An open stream must not keep a stopped member's listener waiting.
    fn until_halted<S: Stream>(&self, stream: S) -> impl Stream<Item = S::Item> + use<S> {
        stream.take_until(self.core.lifecycle.halted())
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
        let finished = tokio::task::spawn_blocking(move || decoder.finish());
        let image = finished.await.map_err(stopped)??.image;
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
            match self.check_envelope(request.metadata()).await {
                Ok(()) => self.core.learn_stored_indexes(&request.get_ref().floors),
                Err(status) if clone_check::refusal(&status).is_some() => return Err(status),
                // Any other caller gets a reply too, so that it can tell which member it has reached.
                Err(_) => {}
            }
        }
        self.check_running()?;
        Ok(Response::new(self.core.probe_reply()))
    }

    async fn join(&self, request: Request<pb::JoinRequest>) -> Reply<pb::Done> {
        let request = request.into_inner();
        // The error leaves out why this member is waiting. Two members that join through each other would otherwise
        // nest each other's errors without end.
        let ours = self.core.peers.cluster().ok_or_else(|| {
            let message = format!("member {} has no cluster yet", self.core.options.id);
            to_status(Error::unavailable(message))
        })?;
        if let Some(theirs) = request.cluster {
            check_cluster(ours, convert::cluster_in(theirs)).map_err(to_status)?;
        }
        let command = AdminCommand::Admit(required(request.seat, "seat")?);
        self.core.run_admin(command).await.map_err(to_status)?;
        Ok(Response::new(pb::Done {}))
    }

    type AppendStream = Replies<pb::AppendReply>;

    async fn append(
        &self,
        request: Request<Streaming<pb::AppendRequest>>,
    ) -> Reply<Self::AppendStream> {
        self.check_envelope(request.metadata()).await?;
        let (core, warning) = (self.core.clone(), self.refusal_warning.clone());
        let decode = move |request: Result<pb::AppendRequest, Status>| {
            let request = request.ok()?;
            let leader_has_quorum = !request.adrift;
            let request = convert::append_in(request).inspect_err(|status| {
                if warning.is_due() {
                    tracing::warn!(%status, "refusing entries");
                }
            });
            let request = request.ok()?;
            let (term, vote) = (request.vote.leader_id.term, core.stores.log.bounds().vote);
            if leader_has_quorum && vote.is_none_or(|vote| vote.leader_id.term <= term) {
                let committed = request.leader_commit.map_or(0, |id| id.index);
                core.leadership.record_contact(term, committed);
            }
            Some(request)
        };
        let requests = self.until_halted(request.into_inner());
        let requests = tokio_stream::StreamExt::map_while(requests, decode);
        let results = self.core.raft.stream_append(requests);
        let replies = results.map(|result| result.map(convert::appended_out).map_err(stopped));
        Ok(Response::new(self.until_halted(replies).boxed()))
    }

    async fn request_vote(&self, request: Request<pb::VoteRequest>) -> Reply<pb::VoteReply> {
        self.check_envelope(request.metadata()).await?;
        let request = request.into_inner();
        let pre_vote = request.pre_vote;
        let request = VoteRequest {
            vote: convert::vote_in(request.vote)?,
            last_log_id: request.last.map(convert::log_id_in),
            leadership_transfer: request.invited,
        };
        let response = match pre_vote {
            true => self.core.raft.pre_vote(request).await,
            false => self.core.raft.vote(request).await,
        };
        let response = response.map_err(stopped)?;
        let last = response.last_log_id.map(convert::log_id_out);
        Ok(Response::new(pb::VoteReply {
            vote: convert::vote_out(response.vote),
            last,
            granted: response.vote_granted,
        }))
    }

    async fn install_snapshot(
        &self,
        request: Request<Streaming<pb::SnapshotChunk>>,
    ) -> Reply<pb::SnapshotReply> {
        self.check_envelope(request.metadata()).await?;
        let (vote, image) = self.receive_snapshot(request.into_inner()).await?;
        let index = image.index();
        tracing::info!(index, "installing a snapshot from the leader");
        let (raft, snapshot) = (&self.core.raft, image.into_snapshot());
        let response = raft.install_full_snapshot(vote, snapshot).await;
        let vote = convert::vote_out(response.map_err(stopped)?.vote);
        Ok(Response::new(pb::SnapshotReply { vote }))
    }

    async fn give_way(&self, request: Request<pb::GiveWayRequest>) -> Reply<pb::Done> {
        self.check_envelope(request.metadata()).await?;
        let request = request.into_inner();
        let vote = convert::leader_vote_in(request.vote)?;
        let request =
            TransferLeaderRequest::new(vote, request.to, request.last.map(convert::log_id_in));
        let response = self.core.raft.handle_transfer_leader(request).await;
        response
            .map_err(stopped)?
            .map(|()| Response::new(pb::Done {}))
            .map_err(|error| Status::aborted(error.to_string()))
    }

    type ForwardStream = Replies<pb::Answers>;

    async fn forward(
        &self,
        request: Request<Streaming<pb::Proposals>>,
    ) -> Reply<Self::ForwardStream> {
        self.check_envelope(request.metadata()).await?;
        let (core, large_reply) = (self.core.clone(), self.large_reply.clone());
        let answers = forward_server::serve(core, large_reply, request.into_inner());
        Ok(Response::new(self.until_halted(answers).map(Ok).boxed()))
    }

    async fn read_index(
        &self,
        request: Request<pb::ReadIndexRequest>,
    ) -> Reply<pb::ReadIndexReply> {
        self.check_envelope(request.metadata()).await?;
        let term = self.core.leadership.own_term().map_err(to_status)?;
        let index = self.core.confirm_term(term).await.map_err(to_status)?;
        Ok(Response::new(pb::ReadIndexReply { index }))
    }

    async fn read_history(&self, request: Request<pb::HistoryRequest>) -> Reply<pb::HistoryReply> {
        self.check_envelope(request.metadata()).await?;
        let pb::HistoryRequest { start, end } = request.into_inner();
        let history = self.core.stores.applied.history.clone();
        let excerpt = tokio::task::spawn_blocking(move || history.excerpt(start..end));
        let excerpt = excerpt.await.map_err(stopped)?;
        Ok(Response::new(pb::HistoryReply {
            start: excerpt.indexes.start,
            end: excerpt.indexes.end,
            blocks: excerpt.blocks.into_iter().map(Into::into).collect(),
            horizon: excerpt.horizon,
        }))
    }

    async fn administer(&self, request: Request<pb::Order>) -> Reply<pb::Done> {
        self.check_envelope(request.metadata()).await?;
        let command = required(request.into_inner().order, "order of a known kind")?;
        self.core.execute_admin(&command).await.map_err(to_status)?;
        Ok(Response::new(pb::Done {}))
    }
}
