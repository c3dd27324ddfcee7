//! etcd's Watch service.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use tonic::{Request, Response, Streaming};

use super::Keyspace;
use super::require_leader::end_with;
use super::watch_session::{ClientKind, WatchSession};
use super::watches::LazyResponse;
use crate::api::errors::RpcResult;
use crate::api::memory::metered;
use crate::api::security::scope_of;
use crate::wire::Pages;
use crate::wire::etcd::pb;

/// Delays a stream's final error, because etcd's client reconnects without a back-off.
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);

#[tonic::async_trait]
impl pb::watch_server::Watch for Keyspace {
    type WatchStream = Pages<pb::WatchResponse>;

    async fn watch(
        &self,
        request: Request<Streaming<pb::WatchRequest>>,
    ) -> RpcResult<Self::WatchStream> {
        let (scope, leaderless) = (scope_of(&request), self.leaderless(request.metadata()));
        let requests = request.into_inner();
        let requests = requests.try_filter_map(|request| async { Ok(request.request_union) });
        let session = WatchSession::new(self.clone(), ClientKind::Etcd, scope, requests);
        let responses = session.responses().or_else(|status| {
            Box::pin(async move {
                tokio::time::sleep(RECONNECT_PAUSE).await;
                Err(status)
            })
        });
        let responses = metered(end_with(responses, leaderless));
        Ok(Response::new(
            responses.map_ok(LazyResponse::into_response).boxed(),
        ))
    }
}
