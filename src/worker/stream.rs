//! One gRPC stream to a member, on a connection of its own, so that giving up a silent stream gives up its socket too.

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future, stream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use crate::model::Error;
use crate::model::protocol::{LeaderMessage, NodeMessage};
use crate::wire::dial::Dialer;
use crate::wire::v1::{self, workers_client::WorkersClient};

/// Messages on their way out. Past half of this the node holds its reports back; at all of it the stream fails.
const QUEUE: usize = 4096;
/// A batch of commands can carry many checkpoints.
const MESSAGE_BYTES: usize = 256 << 20;

pub(super) struct NodeStream {
    outgoing: mpsc::Sender<v1::NodeMessage>,
    incoming: BoxStream<'static, Result<LeaderMessage, Error>>,
}

impl NodeStream {
    /// Connects while [`Self::recv`] is awaited.
    pub fn open(dialer: &Dialer, address: &str) -> Self {
        let (outgoing, queue) = mpsc::channel(QUEUE);
        let channel = dialer.dial(address);
        let attach = async move {
            let mut client = WorkersClient::new(channel?).max_decoding_message_size(MESSAGE_BYTES);
            Ok::<_, Error>(
                client
                    .attach(ReceiverStream::new(queue))
                    .await?
                    .into_inner()
                    .map_err(Error::from),
            )
        };
        let incoming = stream::once(attach)
            .try_flatten()
            .try_filter_map(|message| future::ready(message.try_into()));
        Self {
            outgoing,
            incoming: incoming.boxed(),
        }
    }

    pub fn send(&mut self, message: NodeMessage) {
        // A closed queue means a failed call, whose own error is the one to report.
        if let Err(mpsc::error::TrySendError::Full(_)) = self.outgoing.try_send(message.into()) {
            self.incoming =
                stream::iter([Err(Error::unavailable("the member has stopped reading"))]).boxed();
        }
    }

    pub fn is_congested(&self) -> bool {
        self.outgoing.capacity() < QUEUE / 2
    }

    /// Any error is the stream's end. Safe to cancel.
    pub async fn recv(&mut self) -> Result<LeaderMessage, Error> {
        self.incoming
            .next()
            .await
            .unwrap_or_else(|| Err(Error::unavailable("the member ended the stream")))
    }
}
