//! etcd's Watch service.

use std::time::Duration;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tonic::{Request, Response, Status, Streaming};

use super::Keyspace;
use super::errors::NO_LEADER;
use super::watches::{Dialect, Session};
use crate::api::memory::metered;
use crate::model::{Error, ErrorKind};
use crate::wire::etcd::pb;

/// etcd's client opens a new stream with no pause of its own.
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);

#[tonic::async_trait]
impl pb::watch_server::Watch for Keyspace {
    type WatchStream = BoxStream<'static, Result<pb::WatchResponse, Status>>;

    async fn watch(
        &self,
        request: Request<Streaming<pb::WatchRequest>>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let needs_leader = request
            .metadata()
            .get("hasleader")
            .is_some_and(|value| value == "true");
        // A request that can't be read must end the stream, or its sender would wait for ever.
        let requests = request.into_inner().map_err(Error::from);
        let requests = requests.try_filter_map(|request| async { Ok(request.request_union) });
        let responses = Session::new(self.clone(), Dialect::Etcd, requests).responses();
        let responses = responses.or_else(move |error| {
            Box::pin(async move {
                tokio::time::sleep(RECONNECT_PAUSE).await;
                // On this text the client gives up its watches. On any other it resumes them elsewhere.
                let no_leader = needs_leader && error.kind() == ErrorKind::Unavailable;
                Err(if no_leader {
                    Status::unavailable(NO_LEADER)
                } else {
                    error.into()
                })
            })
        });
        Ok(Response::new(metered(responses.boxed())))
    }
}
