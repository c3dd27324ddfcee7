//! A follower's proposals, in batches over one stream to the leader.

use std::collections::HashMap;
use std::sync::Arc;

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
use crate::model::Error;
use crate::state::Position;
use crate::storage::types::Command;
use crate::wire::peer as pb;

/// When this many proposals wait to be sent, or to be answered, the next waits.
const QUEUE: usize = 8192;
const BATCH_BYTES: usize = 1 << 20;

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
    pub async fn forward(&self, target: Target, command: Command) -> Proposed {
        let link = match self.forwarder.current(target) {
            Some(link) => link,
            // Nothing is sent until the leader has answered the call, so a failure here applies nothing.
            None => tokio::select! {
                link = timeout(self.options.timing.patience(), self.open_link(target).boxed()) => {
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

    async fn open_link(&self, target: Target) -> Result<Arc<Link>, Status> {
        let _turn = self.forwarder.opening.lock().await;
        if let Some(link) = self.forwarder.current(target) {
            return Ok(link);
        }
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
            .client(&peer, Lane::Data)?
            .forward(request)
            .await?
            .into_inner();
        let reader = tokio::spawn(deliver(
            answers.take_until(broken.cancelled_owned()).boxed(),
            waiters,
        ));
        let link = Arc::new(Link {
            target,
            queue,
            reader: AbortOnDropHandle::new(reader),
        });
        *self.forwarder.link.lock() = Some(link.clone());
        Ok(link)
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
            if let Some(done) = done {
                let _ = done.send(answer_in(&answer));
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

fn answer_out(tag: u64, result: Proposed) -> pb::Answer {
    let (at, result) = match result {
        Ok((at, outcome)) => (
            Some(pb::LogId {
                term: at.term,
                index: at.index,
            }),
            minicbor::to_vec(outcome),
        ),
        Err(error) => (None, minicbor::to_vec(error)),
    };
    pb::Answer {
        tag,
        at,
        result: result.unwrap_or_default().into(),
    }
}

/// The leader's end of the stream.
pub(super) fn serve(
    core: Arc<Core>,
    requests: Streaming<pb::Proposals>,
) -> impl Stream<Item = pb::Answers> {
    let start = (core, requests.fuse(), FuturesUnordered::new());
    stream::unfold(start, |(core, mut requests, mut pending)| async move {
        loop {
            tokio::select! {
                biased;
                Some(first) = pending.next(), if !pending.is_empty() => {
                    let answers = gather(first, &mut pending);
                    return Some((pb::Answers { answers }, (core, requests, pending)));
                }
                batch = requests.next(), if !requests.is_done() && pending.len() < QUEUE => match batch {
                    Some(Ok(batch)) => pending.extend(batch.proposals.into_iter().map(|one| answer(core.clone(), one))),
                    Some(Err(_)) => return None,
                    None => {}
                },
                else => return None,
            }
        }
    })
}

/// `first`, and whichever other answers are ready.
fn gather(
    first: pb::Answer,
    pending: &mut (impl Stream<Item = pb::Answer> + Unpin),
) -> Vec<pb::Answer> {
    let mut bytes = first.result.len();
    let mut answers = vec![first];
    while bytes < BATCH_BYTES
        && let Some(Some(answer)) = pending.next().now_or_never()
    {
        bytes += answer.result.len();
        answers.push(answer);
    }
    answers
}

async fn answer(core: Arc<Core>, proposal: pb::Proposal) -> pb::Answer {
    let _counted = core.in_flight();
    let outcome = async {
        let command = proposal
            .command
            .ok_or_else(|| Error::invalid("the proposal has no command"))?;
        let term = core
            .leadership
            .borrow()
            .leading()
            .ok_or_else(errors::not_leading)?;
        core.submit(term, convert::command_in(command)).await?.await
    };
    answer_out(proposal.tag, outcome.await)
}
