//! The leader's end of forwarded proposals: commits each, and streams the results back in batches.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, FuturesUnordered};
use futures::{FutureExt, Stream, StreamExt};
use tokio::sync::{Mutex, oneshot};
use tokio::time::timeout;
use tonic::Streaming;

use super::core::Core;
use super::forward::{BATCH_BYTES, QUEUE};
use super::in_flight::Proposed;
use super::{convert, errors};
use crate::model::{Error, limits};
use crate::wire::peer as pb;

/// The leader stops reading a stream while this many of its bytes are pending. A follower of release 1 sets no limit
/// itself.
const PENDING_BYTES: usize = 8 << 20;

/// How long one follower's large reply may keep the next from being encoded. That follower may be paused.
const LARGE_REPLY_TIMEOUT: Duration = Duration::from_secs(1);

/// Shared by all followers' streams, so that only one large reply is encoded at a time. It is held until that reply has
/// been sent, or for `LARGE_REPLY_TIMEOUT` at most.
pub(super) type LargeReplyLock = Arc<Mutex<()>>;

/// The response to one proposal, and the resources to free once it is sent.
struct Completed {
    response: pb::Answer,
    command_bytes: usize,
    /// Dropping it releases the [`LargeReplyLock`].
    release_lock: Option<oneshot::Sender<()>>,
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

fn encode<W: minicbor::encode::Write>(result: &Proposed, mut buffer: W) -> Option<W> {
    let written = match result {
        Ok((_, outcome)) => minicbor::encode(outcome, &mut buffer),
        Err(error) => minicbor::encode(error, &mut buffer),
    };
    written.ok().map(|()| buffer)
}

/// Serves one follower's stream.
pub(super) fn serve(
    core: Arc<Core>,
    large_reply: LargeReplyLock,
    requests: Streaming<pb::Proposals>,
) -> impl Stream<Item = pb::Answers> {
    let respond = move |proposal| respond(core.clone(), large_reply.clone(), proposal);
    let start = (respond, requests.fuse(), FuturesUnordered::new(), 0, None);
    stream::unfold(
        start,
        |(respond, mut requests, mut pending, mut bytes, sent)| async move {
            // The connection asks for more only when it has taken the last batch.
            drop::<Option<oneshot::Sender<()>>>(sent);
            loop {
                let has_room = pending.len() < QUEUE && bytes < PENDING_BYTES;
                tokio::select! {
                    biased;
                    Some(first) = pending.next(), if !pending.is_empty() => {
                        let (mut answers, mut release_lock) = (Vec::new(), None);
                        for completed in take_ready(first, &mut pending) {
                            bytes -= completed.command_bytes;
                            release_lock = release_lock.or(completed.release_lock);
                            answers.push(completed.response);
                        }
                        return Some((pb::Answers { answers }, (respond, requests, pending, bytes, release_lock)));
                    }
                    batch = requests.next(), if !requests.is_done() && has_room => match batch {
                        Some(Ok(batch)) => for proposal in batch.proposals {
                            bytes += command_bytes(&proposal);
                            pending.push(respond(proposal));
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
    let command = proposal.command.as_ref();
    command.map_or(0, prost::Message::encoded_len)
}

/// `first`, and the other responses that are ready, up to the size of a batch.
fn take_ready(
    first: Completed,
    pending: &mut (impl Stream<Item = Completed> + Unpin),
) -> Vec<Completed> {
    let mut bytes = first.response.result.len();
    let mut answers = vec![first];
    while bytes < BATCH_BYTES
        && let Some(Some(next)) = pending.next().now_or_never()
    {
        bytes += next.response.result.len();
        answers.push(next);
    }
    answers
}

async fn submit(core: Arc<Core>, proposal: pb::Proposal) -> Proposed {
    let command = proposal.command.map(convert::command_in);
    let command = command.ok_or_else(|| Error::invalid("the proposal has no command"))?;
    let _permit = core.proposals.admit(&command).await?;
    let term = core.leadership.own_term()?;
    core.submit(term, command).await?.await
}

async fn encode_large_reply(
    lock: LargeReplyLock,
    proposed: Proposed,
    done: oneshot::Sender<Vec<u8>>,
    sent: oneshot::Receiver<()>,
) {
    let _guard = lock.lock().await;
    if done.is_closed() {
        return;
    }
    let encoded = tokio::task::spawn_blocking(move || encode(&proposed, Vec::new()));
    if let Ok(Some(encoded)) = encoded.await
        && done.send(encoded).is_ok()
    {
        let _ = timeout(LARGE_REPLY_TIMEOUT, sent).await;
    }
}

async fn respond(core: Arc<Core>, lock: LargeReplyLock, proposal: pb::Proposal) -> Completed {
    let _counted = core.proposals.track();
    let (tag, command_bytes) = (proposal.tag, command_bytes(&proposal));
    let outcome = submit(core.clone(), proposal);
    // Work that holds a permit or a lock runs in a task of its own. This stream is not polled while its follower does
    // not read, and must not block other followers then.
    let proposed = if command_bytes <= limits::SMALL_MESSAGE_BYTES {
        outcome.await
    } else {
        let stopped = |_| Err(errors::outcome_unknown("the leader stopped"));
        tokio::spawn(outcome).await.unwrap_or_else(stopped)
    };
    let at = proposed.as_ref().ok().map(|(at, _)| pb::LogId {
        term: at.term,
        index: at.index,
    });
    let (result, release_lock) = match encode(&proposed, SmallBuffer(Vec::new())) {
        Some(SmallBuffer(result)) => (Some(result), None),
        None => {
            let ((done, encoded), (sending, sent)) = (oneshot::channel(), oneshot::channel());
            tokio::spawn(encode_large_reply(lock, proposed, done, sent));
            (encoded.await.ok(), Some(sending))
        }
    };
    let result = result.unwrap_or_default().into();
    Completed {
        response: pb::Answer { tag, at, result },
        command_bytes,
        release_lock,
    }
}
