//! The leader's end of a pipelined stream of entries or heartbeats to one follower.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{FutureExt, Stream, StreamExt, TryStreamExt};
use openraft::LogIdOptionExt;
use openraft::raft::{AppendEntriesRequest, StreamAppendResult};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::convert;
use super::peers::{Lane, Peer, Peers};
use crate::storage::types::{Types, payload_size};
use crate::wire::peer as pb;

/// The most requests that await their replies. Entries that come meanwhile share the next one.
const WINDOW: usize = 8;

/// A link slower than this counts as stalled.
const SLOWEST_BYTES_PER_MS: u64 = 128;

struct Sent {
    due: Instant,
    committed: Option<u64>,
}

/// One gRPC stream. It outlives openraft's sessions, which are as short as one heartbeat.
struct Open {
    requests: mpsc::Sender<pb::AppendRequest>,
    /// Never locked: the mutex only makes it `Sync`, which openraft asks of a network.
    replies: Mutex<BoxStream<'static, Result<pb::AppendReply, Status>>>,
    sent: VecDeque<Sent>,
    /// How many of `sent` belong to sessions that have ended.
    orphans: usize,
}

pub(super) struct Appender {
    peers: Arc<Peers>,
    peer: Arc<Peer>,
    lane: Lane,
    open: Option<Open>,
}

type Appended = Result<StreamAppendResult<Types>, Status>;

impl Appender {
    pub fn new(peers: Arc<Peers>, peer: Arc<Peer>, lane: Lane) -> Self {
        Self {
            peers,
            peer,
            lane,
            open: None,
        }
    }

    /// Sends each of `requests`, and yields the replies in order.
    ///
    /// `requests` is polled from the returned stream and not handed to tonic, because it holds a lock of
    /// openraft's that must be free as soon as the session is dropped.
    pub fn session<S>(&mut self, requests: S) -> impl Stream<Item = Appended> + Send + '_
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        if let Some(open) = &mut self.open {
            open.orphans = open.sent.len();
        }
        stream::unfold((self, requests.fuse()), |(this, mut requests)| async move {
            let reply = this.next_reply(&mut requests).await?;
            // The follower ends the stream after a refusal.
            if !matches!(reply, Ok(Ok(_))) {
                this.open = None;
            }
            Some((reply, (this, requests)))
        })
    }

    async fn next_reply<S>(&mut self, requests: &mut stream::Fuse<S>) -> Option<Appended>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Unpin,
    {
        loop {
            let (sent, orphans) = self
                .open
                .as_ref()
                .map_or((0, 0), |open| (open.sent.len(), open.orphans));
            if requests.is_done() && sent == orphans {
                return None;
            }
            let has_room = sent < WINDOW && !requests.is_done();
            tokio::select! {
                biased;
                reply = receive(&mut self.open, &self.peer) => match reply {
                    Ok(Some(result)) => return Some(Ok(result)),
                    Ok(None) => {}
                    Err(status) => {
                        self.peer.hang_up(self.lane);
                        return Some(Err(status));
                    }
                },
                request = requests.next(), if has_room => {
                    if let Some(Err(status)) = request.map(|request| self.send(request)) {
                        return Some(Err(status));
                    }
                }
            }
        }
    }

    fn send(&mut self, request: AppendEntriesRequest<Types>) -> Result<(), Status> {
        let open = match self.open.take() {
            Some(open) => open,
            None => self.connect()?,
        };
        let open = self.open.insert(open);
        let bytes: u64 = request
            .entries
            .iter()
            .map(|entry| payload_size(&entry.payload))
            .sum();
        let soonest = Instant::now() + self.peers.timing.patience();
        let after = open
            .sent
            .back()
            .map_or(soonest, |sent| sent.due.max(soonest));
        let due = after + Duration::from_millis(bytes / SLOWEST_BYTES_PER_MS);
        open.sent.push_back(Sent {
            due,
            committed: request.leader_commit.index(),
        });
        // If the call has ended, its replies say why.
        let _ = open.requests.try_send(convert::append_out(
            request,
            self.peers.adrift.load(Relaxed),
        ));
        Ok(())
    }

    fn connect(&self) -> Result<Open, Status> {
        let (requests, queue) = mpsc::channel(WINDOW);
        let mut client = self.peers.client(&self.peer, self.lane)?;
        let request = self.peers.request(&self.peer, ReceiverStream::new(queue));
        let call = async move {
            client
                .append(request)
                .await
                .map(tonic::Response::into_inner)
        }
        .boxed();
        let replies = stream::once(call)
            .try_flatten()
            .take_until(self.peer.broken().cancelled_owned())
            .boxed();
        Ok(Open {
            requests,
            replies: Mutex::new(replies),
            sent: VecDeque::new(),
            orphans: 0,
        })
    }
}

/// The next reply, or `None` for one that no session waits for.
async fn receive(
    open: &mut Option<Open>,
    peer: &Peer,
) -> Result<Option<StreamAppendResult<Types>>, Status> {
    let Some(open) = open else {
        return std::future::pending().await;
    };
    let due = open.sent.front().map(|sent| sent.due);
    let overdue = async {
        match due {
            Some(due) => sleep_until(due).await,
            None => std::future::pending().await,
        }
    };
    let reply = tokio::select! {
        biased;
        reply = open.replies.get_mut().next() => reply.ok_or_else(|| Status::unavailable("the stream has ended"))??,
        () = overdue => return Err(Status::deadline_exceeded("it has stopped answering")),
    };
    let sent = open
        .sent
        .pop_front()
        .ok_or_else(|| Status::internal("a reply came unasked"))?;
    // An entry that is both stored there and committed can never leave that member's log.
    if let Some(floor) = reply.matched.map(|id| id.index).min(sent.committed) {
        peer.floor.fetch_max(floor, Relaxed);
    }
    if open.orphans > 0 {
        open.orphans -= 1;
        return Ok(None);
    }
    Ok(Some(convert::appended_in(reply)))
}
