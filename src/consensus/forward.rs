//! The follower's end of forwarding proposals to the leader. Small ones are batched on one shared stream. Each large
//! one has a stream of its own, on another connection.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{FutureExt, Stream, StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

use super::in_flight::Proposed;
use super::leader_tracker::Target;
use super::peer::ConnectionKind;
use super::peers::{Outgoing, Peers};
use super::{convert, errors};
use crate::model::{Error, limits};
use crate::state::Position;
use crate::storage::types::Command;
use crate::wire::peer as pb;

/// The most proposals that wait on one stream, to be sent or to be committed. Further callers block.
pub(super) const QUEUE: usize = 8192;
pub(super) const BATCH_BYTES: usize = 1 << 20;

/// The callers that wait for a response, by tag. `None` once the stream has ended.
type Waiters = Arc<Mutex<Option<HashMap<u64, oneshot::Sender<Proposed>>>>>;

/// One stream to the leader. Its waiting callers keep it alive after it has been replaced.
pub(super) struct ProposalStream {
    target: Target,
    queue: mpsc::Sender<(Command, oneshot::Sender<Proposed>)>,
    reader: AbortOnDropHandle<()>,
}

impl ProposalStream {
    pub async fn propose(&self, command: Command) -> Proposed {
        let (done, result) = oneshot::channel();
        let queued = self.queue.send((command, done)).await;
        queued.map_err(|_| errors::not_leading())?;
        let broken = |_| errors::outcome_unknown("the connection to the leader broke");
        result.await.map_err(broken)?
    }
}

pub(super) struct Forwarder {
    peers: Arc<Peers>,
    /// The stream that small proposals share.
    shared: Mutex<Option<Arc<ProposalStream>>>,
    opening: tokio::sync::Mutex<()>,
}

impl Forwarder {
    pub fn new(peers: Arc<Peers>) -> Self {
        Self {
            peers,
            shared: Mutex::default(),
            opening: tokio::sync::Mutex::default(),
        }
    }

    /// The open stream to `target`, if there is one and proposals on this kind of connection share it.
    pub fn shared_stream(
        &self,
        target: Target,
        kind: ConnectionKind,
    ) -> Option<Arc<ProposalStream>> {
        let stream = self.shared.lock().clone()?;
        let usable =
            kind == ConnectionKind::Data && stream.target == target && !stream.reader.is_finished();
        usable.then_some(stream)
    }

    pub async fn connect(
        &self,
        target: Target,
        kind: ConnectionKind,
    ) -> Result<Arc<ProposalStream>, Error> {
        let open = match kind {
            ConnectionKind::Data => self.open_shared(target).boxed(),
            _ => self.open(target, kind).boxed(),
        };
        timeout(self.peers.timing.request_timeout(), open)
            .await
            .map_err(|_| errors::not_leading())?
            .map_err(|status| errors::leader_unreachable(&status))
    }

    pub fn close(&self) {
        self.shared.lock().take();
    }

    async fn open_shared(&self, target: Target) -> Result<Arc<ProposalStream>, Status> {
        let _guard = self.opening.lock().await;
        if let Some(stream) = self.shared_stream(target, ConnectionKind::Data) {
            return Ok(stream);
        }
        let stream = self.open(target, ConnectionKind::Data).await?;
        *self.shared.lock() = Some(stream.clone());
        Ok(stream)
    }

    async fn open(
        &self,
        target: Target,
        kind: ConnectionKind,
    ) -> Result<Arc<ProposalStream>, Status> {
        let peer = self.peers.require(target.raft_id)?;
        let (queue, queued) = mpsc::channel(QUEUE);
        let waiters: Waiters = Arc::new(Mutex::new(Some(HashMap::new())));
        let proposals = Outgoing(batches(queued, waiters.clone()).boxed());
        let request = self.peers.request(&peer, proposals);
        let broken = peer.broken().cancelled_owned();
        let client = self.peers.client(&peer, kind)?;
        // A reply is as large as the state machine allows.
        let mut client = client.max_decoding_message_size(usize::MAX);
        let answers = client.forward(request).await?.into_inner();
        let reader = tokio::spawn(deliver(answers.take_until(broken).boxed(), waiters));
        Ok(Arc::new(ProposalStream {
            target,
            queue,
            reader: AbortOnDropHandle::new(reader),
        }))
    }
}

/// Batches all proposals that have queued by the time that the connection asks for its next message.
fn batches(
    queued: mpsc::Receiver<(Command, oneshot::Sender<Proposed>)>,
    waiters: Waiters,
) -> impl Stream<Item = pb::Proposals> {
    stream::unfold(
        (queued, waiters, 0),
        |(mut queued, waiters, mut tag)| async move {
            let mut next = Some(queued.recv().await?);
            let (mut proposals, mut bytes) = (Vec::new(), 0);
            while let Some((command, done)) = next.take() {
                tag += 1;
                bytes += command.bytes.len();
                match &mut *waiters.lock() {
                    Some(waiters) => {
                        waiters.insert(tag, done);
                        proposals.push(pb::Proposal {
                            tag,
                            command: Some(convert::command_out(command)),
                        });
                    }
                    None => drop(done.send(Err(errors::not_leading()))),
                }
                if bytes < BATCH_BYTES {
                    next = queued.try_recv().ok();
                }
            }
            Some((pb::Proposals { proposals }, (queued, waiters, tag)))
        },
    )
}

async fn deliver(
    mut answers: impl Stream<Item = Result<pb::Answers, Status>> + Unpin,
    waiters: Waiters,
) {
    while let Some(Ok(batch)) = answers.next().await {
        for response in batch.answers {
            let done = waiters
                .lock()
                .as_mut()
                .and_then(|waiters| waiters.remove(&response.tag));
            let Some(done) = done else { continue };
            let small = response.result.len() <= limits::SMALL_MESSAGE_BYTES;
            let deliver = move || drop(done.send(decode_response(&response)));
            if small {
                deliver();
            } else {
                tokio::task::spawn_blocking(deliver);
            }
        }
    }
    waiters.lock().take();
}

fn decode_response(response: &pb::Answer) -> Proposed {
    let unreadable = |_| errors::outcome_unknown("the leader's answer cannot be read");
    match response.at {
        Some(pb::LogId { term, index }) => {
            let outcome = minicbor::decode(&response.result).map_err(unreadable)?;
            Ok((Position { index, term }, outcome))
        }
        None => Err(minicbor::decode::<Error>(&response.result).map_err(unreadable)?),
    }
}
