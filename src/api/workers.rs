//! The gRPC service `Workers`: connects a node's stream to the leader, on this member or through a relay.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::{FutureExt, Stream, StreamExt};
use tokio::time::timeout;
use tonic::metadata::MetadataMap;
use tonic::{Request, Response, Streaming};

use super::Api;
use super::errors::RpcResult;
use super::forward::{RemoteLeader, from_leader};
use super::security::scope_of;
use super::streams::ResponseSender;
use crate::leader::Attachment;
use crate::model::protocol::NodeMessage;
use crate::model::{ClusterVersion, Error, Name, Scope};
use crate::wire::Pages;
use crate::wire::v1::workers_client::WorkersClient;
use crate::wire::v1::{self as pb, workers_server::Workers};

/// These streams are never shed, so one that sends no hello must time out.
const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
/// Tells the leader which service a relayed node's credential is limited to. It can only narrow what a caller may do,
/// so it is accepted from anyone.
const SERVICE_LIMIT: &str = "shardwright-service-limit";

#[tonic::async_trait]
impl Workers for Api {
    type AttachStream = Pages<pb::LeaderMessage>;

    async fn attach(
        &self,
        request: Request<Streaming<pb::NodeMessage>>,
    ) -> RpcResult<Self::AttachStream> {
        self.admit(&request)?;
        let scope = scope_of(&request);
        let (metadata, _, from_node) = request.into_parts();
        let service = self.service_limit(scope, &metadata).await?;
        Ok(Response::new(match self.remote_leader(&metadata).await? {
            None => self.stream(|api, to_node| serve(api, service, from_node, to_node).boxed()),
            Some(remote) => {
                self.stream(|api, to_node| relay(api, remote, service, from_node, to_node).boxed())
            }
        }))
    }
}

impl Api {
    /// The service that the node's credential is limited to, whether it was shown here or to a relaying member.
    async fn service_limit(
        &self,
        scope: Option<Arc<Scope>>,
        metadata: &MetadataMap,
    ) -> Result<Option<Name>, Error> {
        let Some(service) = scope.and_then(|scope| scope.service.clone()) else {
            let relayed = metadata.get(SERVICE_LIMIT);
            let relayed = relayed.map(|value| value.to_str().unwrap_or_default());
            return relayed.map(|text| Name::parse("service", text)).transpose();
        };
        // Under version 1 the leader may be of release 1, and would ignore the limit.
        if self.applied().0.version() < ClusterVersion::V2 {
            let in_force = self.current().await?.0.version();
            if in_force < ClusterVersion::V2 {
                let error = Error::needs_version(ClusterVersion::V2, in_force);
                return Err(error.about("a credential that is limited to a service"));
            }
        }
        Ok(Some(service))
    }
}

async fn serve(
    api: Api,
    service: Option<Name>,
    mut from_node: Streaming<pb::NodeMessage>,
    out: ResponseSender<pb::LeaderMessage>,
) -> Result<(), Error> {
    let first = timeout(HELLO_TIMEOUT, from_node.message())
        .await
        .unwrap_or(Ok(None))?;
    let Some(NodeMessage::Hello(mut hello)) = first.map(NodeMessage::try_from).transpose()? else {
        return Err(Error::invalid("a node's stream must begin with Hello"));
    };
    hello.limited = service.is_some();
    let scope = Scope {
        service,
        prefix: None,
    };
    scope.check_service(
        format_args!("node {}", hello.spec.name),
        hello.spec.service(),
    )?;
    let Attachment {
        to_leader,
        mut to_node,
    } = api.leader.attach(*hello).await?;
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
    service: Option<Name>,
    from_node: Streaming<pb::NodeMessage>,
    out: ResponseSender<pb::LeaderMessage>,
) -> Result<(), Error> {
    let mut up = remote.request(UntilError(from_node));
    if let Some(service) = service {
        let value = service.as_str().parse();
        let value =
            value.map_err(|_| Error::internal("a service's name does not fit in a header"))?;
        up.metadata_mut().insert(SERVICE_LIMIT, value);
    }
    let down = async {
        let mut leader =
            WorkersClient::new(remote.channel.clone()).max_decoding_message_size(usize::MAX);
        let mut down = leader.attach(up).await.map_err(from_leader)?.into_inner();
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
