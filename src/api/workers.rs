//! The gRPC service `Workers`: connects a node's stream to the leader, on this member or through a relay.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::{FutureExt, Stream, StreamExt};
use tokio::time::timeout;
use tonic::{Request, Response, Streaming};

use super::Api;
use super::errors::RpcResult;
use super::forward::{RemoteLeader, from_leader};
use super::streams::ResponseSender;
use crate::leader::Attachment;
use crate::model::Error;
use crate::model::protocol::NodeMessage;
use crate::wire::Pages;
use crate::wire::v1::workers_client::WorkersClient;
use crate::wire::v1::{self as pb, workers_server::Workers};

/// These streams are never shed, so one that sends no hello must time out.
const HELLO_TIMEOUT: Duration = Duration::from_secs(10);

#[tonic::async_trait]
impl Workers for Api {
    type AttachStream = Pages<pb::LeaderMessage>;

    async fn attach(
        &self,
        request: Request<Streaming<pb::NodeMessage>>,
    ) -> RpcResult<Self::AttachStream> {
        self.admit(&request)?;
        let (metadata, _, from_node) = request.into_parts();
        Ok(Response::new(match self.remote_leader(&metadata).await? {
            None => self.stream(|api, to_node| serve(api, from_node, to_node).boxed()),
            Some(remote) => {
                self.stream(|api, to_node| relay(api, remote, from_node, to_node).boxed())
            }
        }))
    }
}

async fn serve(
    api: Api,
    mut from_node: Streaming<pb::NodeMessage>,
    out: ResponseSender<pb::LeaderMessage>,
) -> Result<(), Error> {
    let first = timeout(HELLO_TIMEOUT, from_node.message())
        .await
        .unwrap_or(Ok(None))?;
    let Some(NodeMessage::Hello(hello)) = first.map(NodeMessage::try_from).transpose()? else {
        return Err(Error::invalid("a node's stream must begin with Hello"));
    };
    let Attachment {
        to_leader,
        mut to_node,
    } = api.leader.attach(hello).await?;
    // The two directions are independent, so that unread commands do not delay heartbeats.
    let up = async move {
        while let Some(message) = from_node.message().await? {
            if to_leader.send(message.try_into()?).await.is_err() {
                break;
            }
        }
        Ok::<(), Error>(())
    };
    let down = async {
        while let Some(message) = to_node.recv().await {
            out.send(message?.into()).await?;
        }
        Ok(())
    };
    tokio::select! {
        Err(error) = up => Err(error),
        result = down => result,
    }
}

async fn relay(
    api: Api,
    remote: RemoteLeader,
    from_node: Streaming<pb::NodeMessage>,
    out: ResponseSender<pb::LeaderMessage>,
) -> Result<(), Error> {
    let up = UntilError(from_node);
    let down = async {
        let mut leader =
            WorkersClient::new(remote.channel.clone()).max_decoding_message_size(usize::MAX);
        let mut down = leader
            .attach(remote.request(up))
            .await
            .map_err(from_leader)?
            .into_inner();
        while let Some(message) = down.message().await.map_err(from_leader)? {
            out.send(message).await?;
        }
        Ok(())
    };
    tokio::select! {
        result = down => result,
        error = api.leader_changed(remote.term) => Err(error),
    }
}

/// A node's messages, up to the first error on its stream.
struct UntilError(Streaming<pb::NodeMessage>);

impl Stream for UntilError {
    type Item = pb::NodeMessage;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(cx).map(|message| message?.ok())
    }
}
