//! etcd's Watch service.

use std::time::Duration;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tonic::{Request, Response, Status, Streaming};

use super::Keyspace;
use super::errors::NO_LEADER;
use super::watch_session::{ClientKind, WatchSession};
use super::watches::LazyResponse;
use crate::api::errors::RpcResult;
use crate::api::memory::metered;
use crate::api::security::scope_of;
use crate::model::{Error, ErrorKind};
use crate::wire::etcd::pb;

/// Delays a stream's final error, because etcd's client reconnects without a back-off.
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);
/// As in etcd, watches that require a leader are ended after this many election timeouts without one.
const LEADERLESS_ELECTIONS: u32 = 3;
/// The minimum of that time, which lets a member that has just started find the others.
const MIN_LEADERLESS_TIME: Duration = Duration::from_secs(3);

impl Keyspace {
    /// Whether this member has had no leader for longer than a start or an election explains, and is not stopping.
    fn is_leaderless(&self) -> bool {
        let elections = self.consensus.timing().election_timeout * LEADERLESS_ELECTIONS;
        !self.api.stop.is_cancelled()
            && self.hub.time_without_quorum() >= elections.max(MIN_LEADERLESS_TIME)
    }
}

#[tonic::async_trait]
impl pb::watch_server::Watch for Keyspace {
    type WatchStream = BoxStream<'static, Result<pb::WatchResponse, Status>>;

    async fn watch(
        &self,
        request: Request<Streaming<pb::WatchRequest>>,
    ) -> RpcResult<Self::WatchStream> {
        let needs_leader = request
            .metadata()
            .get("hasleader")
            .is_some_and(|value| value == "true");
        let scope = scope_of(&request);
        // A request that can't be decoded must end the stream, or the client would wait for ever.
        let requests = request.into_inner().map_err(Error::from);
        let requests = requests.try_filter_map(|request| async { Ok(request.request_union) });
        let responses =
            WatchSession::new(self.clone(), ClientKind::Etcd, scope, requests).responses();
        let keyspace = self.clone();
        let responses = responses.or_else(move |error| {
            // On this error text etcd's client cancels its watches. On any other it resumes them on another member.
            let no_leader =
                needs_leader && error.kind() == ErrorKind::Unavailable && keyspace.is_leaderless();
            Box::pin(async move {
                tokio::time::sleep(RECONNECT_PAUSE).await;
                Err(if no_leader {
                    Status::unavailable(NO_LEADER)
                } else {
                    error.into()
                })
            })
        });
        let responses = metered(responses.boxed());
        Ok(Response::new(
            responses.map_ok(LazyResponse::into_response).boxed(),
        ))
    }
}
