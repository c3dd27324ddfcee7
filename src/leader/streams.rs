//! The channels of the attached nodes. Nothing here waits, so one slow node holds up no other.

use std::collections::HashMap;
use std::time::Duration;

use futures::stream::{self, BoxStream, SelectAll, StreamExt};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::Attachment;
use super::core::{Input, StreamId};
use super::shell::not_leading;
use crate::model::Error;
use crate::model::protocol::{LeaderMessage, NodeMessage};

/// When it is full, the node's transport waits.
const TO_LEADER: usize = 8;
/// A node that lets this fill up has read nothing for several leases, and loses its stream.
const TO_NODE: usize = 32;
/// The batches of commands that may wait in it. More would only hold up renewals.
const BATCHES: usize = 2;

type ToNode = mpsc::Sender<Result<LeaderMessage, Error>>;

/// The leader's side of an [`Attachment`].
pub(super) struct Ends {
    to_node: ToNode,
    from_node: mpsc::Receiver<NodeMessage>,
}

impl Ends {
    pub fn new() -> (Self, Attachment) {
        let ((to_leader, from_node), (to_node, from_leader)) =
            (mpsc::channel(TO_LEADER), mpsc::channel(TO_NODE));
        (
            Self { to_node, from_node },
            Attachment {
                to_leader,
                to_node: from_leader,
            },
        )
    }
}

#[derive(Default)]
pub(super) struct Streams {
    open: HashMap<StreamId, ToNode>,
    /// What nodes send, and word of streams that have room again or have ended.
    pub inputs: SelectAll<BoxStream<'static, Input>>,
    last_id: u64,
}

impl Streams {
    pub fn open(&mut self, ends: Ends) -> StreamId {
        self.last_id += 1;
        let id = StreamId(self.last_id);
        self.open.insert(id, ends.to_node);
        let messages =
            ReceiverStream::new(ends.from_node).map(move |message| Input::Message(id, message));
        self.inputs
            .push(messages.chain(stream::iter([Input::Closed(id)])).boxed());
        id
    }

    pub fn send(&mut self, id: StreamId, message: LeaderMessage) {
        let Some(to_node) = self.open.get(&id) else {
            return;
        };
        let is_batch = matches!(message, LeaderMessage::Commands(_));
        // The last place is kept for the error that ends the stream.
        if to_node.capacity() <= 1 || to_node.try_send(Ok(message)).is_err() {
            self.close(
                id,
                Some(Error::unavailable("the node is not reading its stream")),
            );
            self.inputs.push(stream::iter([Input::Closed(id)]).boxed());
        } else if is_batch {
            self.inputs
                .push(stream::once(room(id, to_node.clone())).boxed());
        }
    }

    pub fn close(&mut self, id: StreamId, error: Option<Error>) {
        if let (Some(to_node), Some(error)) = (self.open.remove(&id), error) {
            let _ = to_node.try_send(Err(error));
        }
    }

    /// Sends the nodes off to find the leader. Returns the streams that were open.
    pub fn close_all(&mut self) -> Vec<StreamId> {
        let ids: Vec<_> = self.open.keys().copied().collect();
        self.inputs.clear();
        ids.iter()
            .for_each(|&id| self.close(id, Some(not_leading())));
        ids
    }
}

impl Drop for Streams {
    fn drop(&mut self) {
        self.close_all();
    }
}

/// Waits until the node has taken enough off its stream for another batch.
async fn room(id: StreamId, to_node: ToNode) -> Input {
    // Reserving the places would take them from renewals meanwhile, so look instead.
    let mut pause = Duration::from_millis(1);
    while !to_node.is_closed() && to_node.max_capacity() - to_node.capacity() >= BATCHES {
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(100));
    }
    Input::Writable(id)
}
