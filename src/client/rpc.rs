//! Describes each method so that it can be called over gRPC or on a member of this process, and makes the local calls.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::time::{sleep, timeout_at};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};

use super::attempts::Attempts;
use super::options::DialOptions;
use crate::model::{Error, ErrorKind};
use crate::wire::{Pages, etcd, v1 as pb};

/// How long a call on a stopped member takes to fail. Without a pause, a caller's retry loop would never yield, and
/// could block the shutdown itself.
const STOPPED_PAUSE: Duration = Duration::from_millis(10);

/// A protobuf message.
pub(crate) trait Proto: prost::Message + Clone + Default + 'static {}
impl<T: prost::Message + Clone + Default + 'static> Proto for T {}

type Placement = dyn pb::placement_server::Placement<
        ListNodesStream = Pages<pb::NodePage>,
        ListGroupsStream = Pages<pb::GroupPage>,
        ListDatabasesStream = Pages<pb::DatabasePage>,
        ListCollectionsStream = Pages<pb::CollectionPage>,
        ListChannelsStream = Pages<pb::ChannelPage>,
        ListSegmentsStream = Pages<pb::SegmentPage>,
        ListAssignmentsStream = Pages<pb::AssignmentPage>,
        ListEventsStream = Pages<pb::EventPage>,
        ListHistoryStream = Pages<pb::HistoryPage>,
        ListAssignmentsAtStream = Pages<pb::AssignmentPage>,
        GetRoutesStream = Pages<pb::RoutesUpdate>,
    >;

type ResponseFuture<'a, A> = BoxFuture<'a, Result<Response<A>, Status>>;

/// The services of a member of this process.
pub(crate) struct LocalServices {
    pub placement: Arc<Placement>,
    pub cluster: Arc<dyn pb::cluster_server::Cluster<BackupStream = Pages<pb::BackupChunk>>>,
    pub store:
        Arc<dyn etcd::store::store_server::Store<WatchStream = Pages<etcd::pb::WatchResponse>>>,
    /// `None` for a member with no port.
    pub dial_options: Option<DialOptions>,
    /// Cancelled when the member shuts down, after which no attempt can succeed.
    pub stopped: CancellationToken,
}

/// One method's gRPC path and local function. `Q` is its request, and `A` its response or [`Pages`] of them.
pub(crate) struct Rpc<Q, A> {
    pub path: &'static str,
    pub local: for<'a> fn(&'a LocalServices, Request<Q>) -> ResponseFuture<'a, A>,
}

impl<Q, A> Clone for Rpc<Q, A> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<Q, A> Copy for Rpc<Q, A> {}

/// `rpc!(field of LocalServices, Service / Method, method)`.
macro_rules! rpc {
    ($field:ident, $service:ident / $name:ident, $method:ident) => {
        $crate::client::rpc::Rpc {
            path: concat!(
                "/shardwright.v1.",
                stringify!($service),
                "/",
                stringify!($name)
            ),
            local: |local, request| local.$field.$method(request),
        }
    };
}

/// `store_rpc!(Method, method)`, of the store's own service.
macro_rules! store_rpc {
    ($name:ident, $method:ident) => {
        $crate::client::rpc::Rpc {
            path: concat!("/shardwright.store.v1.Store/", stringify!($name)),
            local: |local, request| local.store.$method(request),
        }
    };
}

pub(crate) use {rpc, store_rpc};

impl LocalServices {
    pub(super) async fn call<Q: Clone, A>(
        &self,
        rpc: Rpc<Q, A>,
        request: &Q,
        attempts: &mut Attempts,
    ) -> Result<A, Error> {
        loop {
            // There is no other member to try, so one attempt may use the whole timeout.
            let response = (rpc.local)(self, Request::new(request.clone()));
            let error = match timeout_at(attempts.deadline(), response).await {
                Ok(Ok(response)) => return Ok(response.into_inner()),
                Ok(Err(status)) => status.into(),
                Err(_) => attempts.timed_out(ErrorKind::Unknown, "the member"),
            };
            self.failed(attempts, error).await?;
        }
    }

    /// One attempt to read the member's log index, which it gives only while it can reach a quorum.
    pub(super) async fn log_index(&self, attempts: &mut Attempts) -> Result<u64, Error> {
        let described = self.cluster.describe(Request::new(pb::DescribeRequest {}));
        let Ok(response) = timeout_at(attempts.deadline(), described).await else {
            return Err(attempts.timed_out(ErrorKind::Unavailable, "the member"));
        };
        let pb::Description { index, trouble, .. } = response?.into_inner();
        index.ok_or_else(|| Error::unavailable(trouble))
    }

    pub(super) async fn failed(&self, attempts: &mut Attempts, error: Error) -> Result<(), Error> {
        if self.stopped.is_cancelled() {
            sleep(STOPPED_PAUSE).await;
            return Err(attempts.give_up(error));
        }
        attempts.failed(error).await
    }
}
