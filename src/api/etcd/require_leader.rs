//! etcd's `require-leader`: a client's request that its call fail, and not wait, on a member without a leader.

use std::convert::Infallible;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::{self, BoxFuture};
use futures::stream::{self, Stream};
use futures::{FutureExt, StreamExt};
use http::{HeaderMap, Request, Response};
use tokio::time::timeout;
use tonic::Status;
use tonic::body::Body;
use tonic::metadata::MetadataMap;
use tonic::server::NamedService;
use tower::Service;

use super::Keyspace;
use super::errors::NO_LEADER;
use crate::api::shutting_down;
use crate::wire::Pages;

/// As in etcd, streams that require a leader are ended after this many election timeouts without one.
const LEADERLESS_ELECTIONS: u32 = 3;
/// The minimum of that time, which is what etcd's defaults give.
const MIN_LEADERLESS_TIME: Duration = Duration::from_secs(3);

fn requires_leader(headers: &HeaderMap) -> bool {
    headers.get("hasleader").is_some_and(|has| has == "true")
}

/// A gRPC service whose calls are refused at their start if they require a leader, and there is none.
#[derive(Clone)]
pub(super) struct LeaderCheck<S> {
    service: S,
    keyspace: Keyspace,
}

impl<S: NamedService> NamedService for LeaderCheck<S> {
    const NAME: &'static str = S::NAME;
}

type ResponseFuture = BoxFuture<'static, Result<Response<Body>, Infallible>>;

impl<S> Service<Request<Body>> for LeaderCheck<S>
where
    S: Service<Request<Body>, Future = ResponseFuture> + Clone + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = ResponseFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> ResponseFuture {
        if !requires_leader(request.headers()) || self.keyspace.has_leader() {
            return self.service.call(request);
        }
        let (mut service, keyspace) = (self.service.clone(), self.keyspace.clone());
        Box::pin(async move {
            match keyspace.await_election().await {
                Ok(()) => service.call(request).await,
                Err(status) => Ok(status.into_http()),
            }
        })
    }
}

impl Keyspace {
    pub(super) fn checking_leader<S>(&self, service: S) -> LeaderCheck<S> {
        let keyspace = self.clone();
        LeaderCheck { service, keyspace }
    }

    pub(super) fn has_leader(&self) -> bool {
        self.leadership.borrow().leader.is_some()
    }

    fn leaderless_time(&self) -> Duration {
        (self.consensus.timing().election_timeout * LEADERLESS_ELECTIONS).max(MIN_LEADERLESS_TIME)
    }

    /// On etcd's text its client cancels its watches. On any other it resumes them on another member.
    fn no_leader(&self) -> Status {
        match self.api.stop.is_cancelled() {
            true => shutting_down().into(),
            false => Status::unavailable(NO_LEADER),
        }
    }

    /// Waits out an ordinary election, or this member's start. Fails at once if it has lost its quorum.
    async fn await_election(&self) -> Result<(), Status> {
        let mut leadership = self.leadership.clone();
        let _ = timeout(self.leaderless_time(), async {
            while !self.has_leader()
                && !self.hub.has_lost_quorum()
                && leadership.changed().await.is_ok()
            {}
        })
        .await;
        self.has_leader()
            .then_some(())
            .ok_or_else(|| self.no_leader())
    }

    /// Resolves with the error that ends a call which requires a leader, once there has been none for long. For any
    /// other call it never resolves.
    pub(super) fn leaderless(&self, metadata: &MetadataMap) -> BoxFuture<'static, Status> {
        if !requires_leader(metadata.as_ref()) {
            return future::pending().boxed();
        }
        let (keyspace, mut leadership) = (self.clone(), self.leadership.clone());
        Box::pin(async move {
            while leadership
                .wait_for(|now| now.leader.is_none())
                .await
                .is_ok()
            {
                let elected = leadership.wait_for(|now| now.leader.is_some());
                let elected = elected.map(|seen| seen.is_ok());
                if timeout(keyspace.leaderless_time(), elected).await != Ok(true) {
                    break;
                }
            }
            keyspace.no_leader()
        })
    }
}

/// Ends `responses` with the error of `end`, if that resolves first.
pub(super) fn end_with<T: Send + 'static>(
    responses: impl Stream<Item = Result<T, Status>> + Send + 'static,
    end: impl Future<Output = Status> + Send + 'static,
) -> Pages<T> {
    let mut responses = Box::pin(responses).take_until(Box::pin(end));
    let next = move |cx: &mut Context<'_>| {
        let next = responses.poll_next_unpin(cx);
        next.map(|next| next.or_else(|| responses.take_result().map(Err)))
    };
    stream::poll_fn(next).boxed()
}
