//! etcd's Watch service.

use std::time::Duration;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tonic::{Request, Response, Status, Streaming};

use super::Keyspace;
use super::errors::NO_LEADER;
use super::watch_session::{Dialect, Session};
use super::watches::Outgoing;
use crate::api::errors::RpcResult;
use crate::api::memory::metered;
use crate::model::{Error, ErrorKind};
use crate::wire::etcd::pb;

/// etcd's client opens a new stream with no pause of its own.
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);
/// As in etcd, watches that require a leader are ended after this many election timeouts without one.
const LEADERLESS_ELECTIONS: u32 = 3;
/// The least such time, which lets a member that has just started find the others.
const LEADERLESS_AT_LEAST: Duration = Duration::from_secs(3);

impl Keyspace {
    /// Whether this member lacks a leader for another reason than a start, a stop or an election.
    fn is_leaderless(&self) -> bool {
        let elections = self.consensus.timing().election_timeout * LEADERLESS_ELECTIONS;
        !self.api.stop.is_cancelled()
            && self.hub.time_out_of_touch() >= elections.max(LEADERLESS_AT_LEAST)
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
        // A request that can't be read must end the stream, or its sender would wait for ever.
        let requests = request.into_inner().map_err(Error::from);
        let requests = requests.try_filter_map(|request| async { Ok(request.request_union) });
        let responses = Session::new(self.clone(), Dialect::Etcd, requests).responses();
        let keyspace = self.clone();
        let responses = responses.or_else(move |error| {
            // On this text the client gives up its watches. On any other it resumes them elsewhere.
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
            responses.map_ok(Outgoing::into_response).boxed(),
        ))
    }
}
