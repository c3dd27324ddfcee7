//! A follower's proposals, in batches over one stream to the leader. Each large one has a stream of its own, on
//! another connection.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, FuturesUnordered};
use futures::{FutureExt, Stream, StreamExt};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Status, Streaming};

use super::core::Core;
use super::monitor::Target;
use super::peers::{Lane, Outgoing};
use super::propose::Proposed;
use super::{convert, errors};
use crate::model::{Error, limits};
use crate::state::Position;
use crate::storage::types::Command;
use crate::wire::peer as pb;

/// When this many proposals wait to be sent, or to be answered, the next waits.
const QUEUE: usize = 8192;
const BATCH_BYTES: usize = 1 << 20;
/// The leader reads no more of a stream while it holds this much of it. A follower of release 1 sets no limit itself.
const PENDING_BYTES: usize = 8 << 20;
/// How long one follower's large reply may keep the next from being encoded. That follower may be paused.
const RELAY_TURN: Duration = Duration::from_secs(1);

/// Those who wait for an answer, by tag. `None` once the stream has ended.
type Waiters = Arc<Mutex<Option<HashMap<u64, oneshot::Sender<Proposed>>>>>;

/// One stream. Those who wait on it keep it alive after it has been replaced.
struct Link {
    target: Target,
    queue: mpsc::Sender<(Command, oneshot::Sender<Proposed>)>,
    reader: AbortOnDropHandle<()>,
}

#[derive(Default)]
pub(super) struct Forwarder {
    link: Mutex<Option<Arc<Link>>>,
    opening: tokio::sync::Mutex<()>,
    /// Held by the leader from the encoding of a large reply until it has been sent, or its turn is over.
    relaying: tokio::sync::Mutex<()>,
}

/// An answer on the leader, with what is held for it.
struct Answered {
    answer: pb::Answer,
    command_bytes: usize,
    /// Dropped once a large reply has been sent.
    relaying: Option<oneshot::Sender<()>>,
}

/// A buffer that refuses to grow past the size of a small message.
struct SmallBuffer(Vec<u8>);

impl minicbor::encode::Write for SmallBuffer {
    type Error = ();

    fn write_all(&mut self, bytes: &[u8]) -> Result<(), ()> {
        let fits = self.0.len() + bytes.len() <= limits::SMALL_MESSAGE_BYTES;
        fits.then(|| self.0.extend_from_slice(bytes)).ok_or(())
    }
}

impl Forwarder {
    fn current(&self, target: Target) -> Option<Arc<Link>> {
        self.link
            .lock()
            .clone()
            .filter(|link| link.target == target && !link.reader.is_finished())
    }

    pub fn close(&self) {
        self.link.lock().take();
    }
}

impl Core {
    pub async fn forward(&self, target: Target, lane: Lane, command: Command) -> Proposed {
        let open = || match lane {
            Lane::Data => self.share_link(target).boxed(),
            _ => self.open_link(target, lane).boxed(),
        };
        let link = match self
            .forwarder
            .current(target)
            .filter(|_| lane == Lane::Data)
        {
            Some(link) => link,
            // Nothing is sent until the leader has answered the call, so a failure here applies nothing.
            None => tokio::select! {
                link = timeout(self.options.timing.patience(), open()) => {
                    link.map_err(|_| errors::not_leading())?.map_err(|status| errors::leader_unreachable(&status))?
                }
                () = self.deposed(target) => return Err(errors::not_leading()),
            },
        };
        let _counted = self.in_flight();
        let (done, answer) = oneshot::channel();
        let outcome = async {
            link.queue
                .send((command, done))
                .await
                .map_err(|_| errors::not_leading())?;
            answer
                .await
                .map_err(|_| errors::undecided("the connection to the leader broke"))?
        };
        self.await_outcome(target, outcome).await
    }

    async fn share_link(&self, target: Target) -> Result<Arc<Link>, Status> {
        let _turn = self.forwarder.opening.lock().await;
        if let Some(link) = self.forwarder.current(target) {
            return Ok(link);
        }
        let link = self.open_link(target, Lane::Data).await?;
        *self.forwarder.link.lock() = Some(link.clone());
        Ok(link)
    }

    async fn open_link(&self, target: Target, lane: Lane) -> Result<Arc<Link>, Status> {
        let peer = self
            .peers
            .find(target.raft_id)
            .ok_or_else(|| Status::unavailable("it has left"))?;
        let (queue, queued) = mpsc::channel(QUEUE);
        let waiters: Waiters = Arc::new(Mutex::new(Some(HashMap::new())));
        let request = self
            .peers
            .request(&peer, Outgoing(batches(queued, waiters.clone()).boxed()));
        let broken = peer.broken();
        let answers = self
            .peers
            .client(&peer, lane)?
            // A reply is as large as the state machine allows.
            .max_decoding_message_size(usize::MAX)
            .forward(request)
            .await?
            .into_inner();
        let reader = tokio::spawn(deliver(
            answers.take_until(broken.cancelled_owned()).boxed(),
            waiters,
        ));
        Ok(Arc::new(Link {
            target,
            queue,
            reader: AbortOnDropHandle::new(reader),
        }))
    }
}

/// Whatever has queued by the time that the connection asks for more makes one message.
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
        for answer in batch.answers {
            let done = waiters
                .lock()
                .as_mut()
                .and_then(|waiters| waiters.remove(&answer.tag));
            let Some(done) = done else { continue };
            let small = answer.result.len() <= limits::SMALL_MESSAGE_BYTES;
            let deliver = move || drop(done.send(answer_in(&answer)));
            if small {
                deliver();
            } else {
                tokio::task::spawn_blocking(deliver);
            }
        }
    }
    waiters.lock().take();
}

fn answer_in(answer: &pb::Answer) -> Proposed {
    let unreadable = |_| errors::undecided("the leader's answer cannot be read");
    match answer.at {
        Some(at) => Ok((
            Position {
                index: at.index,
                term: at.term,
            },
            minicbor::decode(&answer.result).map_err(unreadable)?,
        )),
        None => Err(minicbor::decode::<Error>(&answer.result).map_err(unreadable)?),
    }
}

fn encode<W: minicbor::encode::Write>(result: &Proposed, mut buffer: W) -> Option<W> {
    let written = match result {
        Ok((_, outcome)) => minicbor::encode(outcome, &mut buffer),
        Err(error) => minicbor::encode(error, &mut buffer),
    };
    written.ok().map(|()| buffer)
}

/// The leader's end of the stream.
pub(super) fn serve(
    core: Arc<Core>,
    requests: Streaming<pb::Proposals>,
) -> impl Stream<Item = pb::Answers> {
    let start = (core, requests.fuse(), FuturesUnordered::new(), 0, None);
    stream::unfold(
        start,
        |(core, mut requests, mut pending, mut bytes, sent)| async move {
            // The connection asks for more only when it has taken the last batch.
            drop::<Option<oneshot::Sender<()>>>(sent);
            loop {
                let has_room = pending.len() < QUEUE && bytes < PENDING_BYTES;
                tokio::select! {
                    biased;
                    Some(first) = pending.next(), if !pending.is_empty() => {
                        let (mut answers, mut relaying) = (Vec::new(), None);
                        for answered in gather(first, &mut pending) {
                            bytes -= answered.command_bytes;
                            relaying = relaying.or(answered.relaying);
                            answers.push(answered.answer);
                        }
                        return Some((pb::Answers { answers }, (core, requests, pending, bytes, relaying)));
                    }
                    batch = requests.next(), if !requests.is_done() && has_room => match batch {
                        Some(Ok(batch)) => for one in batch.proposals {
                            bytes += command_bytes(&one);
                            pending.push(answer(core.clone(), one));
                        },
                        Some(Err(_)) => return None,
                        None => {}
                    },
                    else => return None,
                }
            }
        },
    )
}

fn command_bytes(proposal: &pb::Proposal) -> usize {
    proposal
        .command
        .as_ref()
        .map_or(0, prost::Message::encoded_len)
}

/// `first`, and whichever other answers are ready.
fn gather(first: Answered, pending: &mut (impl Stream<Item = Answered> + Unpin)) -> Vec<Answered> {
    let mut bytes = first.answer.result.len();
    let mut answers = vec![first];
    while bytes < BATCH_BYTES
        && let Some(Some(next)) = pending.next().now_or_never()
    {
        bytes += next.answer.result.len();
        answers.push(next);
    }
    answers
}

async fn submit(core: Arc<Core>, proposal: pb::Proposal) -> Proposed {
    let command = proposal
        .command
        .map(convert::command_in)
        .ok_or_else(|| Error::invalid("the proposal has no command"))?;
    let _permit = core.large_proposals.admit(&command).await?;
    let term = core
        .leadership
        .borrow()
        .leading()
        .ok_or_else(errors::not_leading)?;
    core.submit(term, command).await?.await
}

async fn encode_in_turn(
    core: Arc<Core>,
    proposed: Proposed,
    done: oneshot::Sender<Vec<u8>>,
    sent: oneshot::Receiver<()>,
) {
    let _turn = core.forwarder.relaying.lock().await;
    if done.is_closed() {
        return;
    }
    let encoded = tokio::task::spawn_blocking(move || encode(&proposed, Vec::new()));
    if let Ok(Some(encoded)) = encoded.await
        && done.send(encoded).is_ok()
    {
        let _ = timeout(RELAY_TURN, sent).await;
    }
}

async fn answer(core: Arc<Core>, proposal: pb::Proposal) -> Answered {
    let _counted = core.in_flight();
    let (tag, command_bytes) = (proposal.tag, command_bytes(&proposal));
    let outcome = submit(core.clone(), proposal);
    // Whatever holds something that other followers need runs in a task of its own, because this stream is not polled
    // while its follower does not read.
    let proposed = if command_bytes <= limits::SMALL_MESSAGE_BYTES {
        outcome.await
    } else {
        let stopped = |_| Err(errors::undecided("the leader stopped"));
        tokio::spawn(outcome).await.unwrap_or_else(stopped)
    };
    let at = proposed.as_ref().ok().map(|(at, _)| pb::LogId {
        term: at.term,
        index: at.index,
    });
    let (result, relaying) = match encode(&proposed, SmallBuffer(Vec::new())) {
        Some(SmallBuffer(result)) => (Some(result), None),
        None => {
            let ((done, encoded), (sending, sent)) = (oneshot::channel(), oneshot::channel());
            tokio::spawn(encode_in_turn(core.clone(), proposed, done, sent));
            (encoded.await.ok(), Some(sending))
        }
    };
    let result = result.unwrap_or_default().into();
    Answered {
        answer: pb::Answer { tag, at, result },
        command_bytes,
        relaying,
    }
}
