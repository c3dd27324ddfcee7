//! Makes one call, over gRPC or on a member of this process, until it succeeds or its time is up.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::BoxFuture;
use prost::Message;
use tokio::time::{timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};

use super::Client;
use super::attempts::{Attempts, Mode};
use super::handle::Target;
use super::remote::{Link, Remote};
use crate::model::{Error, ErrorKind};
use crate::wire::{Pages, etcd, raw, v1 as pb};

type Placement = dyn pb::placement_server::Placement<
        ListNodesStream = Pages<pb::NodePage>,
        ListGroupsStream = Pages<pb::GroupPage>,
        ListDatabasesStream = Pages<pb::DatabasePage>,
        ListCollectionsStream = Pages<pb::CollectionPage>,
        ListSegmentsStream = Pages<pb::SegmentPage>,
        ListAssignmentsStream = Pages<pb::AssignmentPage>,
        ListEventsStream = Pages<pb::EventPage>,
        GetRoutesStream = Pages<pb::RoutesUpdate>,
    >;

type Answer<'a, A> = BoxFuture<'a, Result<Response<A>, Status>>;

/// The services of a member of this process.
pub(crate) struct Local {
    pub placement: Arc<Placement>,
    pub cluster: Arc<dyn pb::cluster_server::Cluster<BackupStream = Pages<pb::BackupChunk>>>,
    pub store:
        Arc<dyn etcd::store::store_server::Store<WatchStream = Pages<etcd::pb::WatchResponse>>>,
    /// `None` for a member with no port.
    pub dialing: Option<super::DialOptions>,
    /// Cancelled when the member shuts down, after which no attempt can succeed.
    pub stopped: CancellationToken,
}

/// One method, both ways of calling it. `A` is its answer, or [`Pages`] of them.
pub(crate) struct Rpc<Q, A> {
    pub path: &'static str,
    pub local: for<'a> fn(&'a Local, Request<Q>) -> Answer<'a, A>,
}

impl<Q, A> Clone for Rpc<Q, A> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<Q, A> Copy for Rpc<Q, A> {}

/// `rpc!(field of Local, Service / Method, method)`.
macro_rules! rpc {
    ($field:ident, $service:ident / $name:ident, $method:ident) => {
        $crate::client::call::Rpc {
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
pub(crate) use rpc;

/// An open stream of answers.
pub(crate) struct Feed<A> {
    pages: Pages<A>,
    through: Option<(Arc<Remote>, Link)>,
}

impl<A> Feed<A> {
    /// The next answer, unless none comes for `silence`. After an error, open a new feed: it will
    /// go through another member if this one is at fault.
    pub(crate) async fn next(&mut self, silence: Duration) -> Result<Option<A>, Error> {
        let error = match timeout(silence, self.pages.next()).await {
            Ok(Some(Ok(page))) => return Ok(Some(page)),
            Ok(None) => return Ok(None),
            Ok(Some(Err(status))) => Error::from(status),
            Err(_) => Error::unknown("the member fell silent"),
        };
        Err(match &self.through {
            Some((remote, link)) => remote.blame(link, error),
            None => error,
        })
    }
}

impl Client {
    pub(crate) fn attempts(&self, mode: Mode) -> Attempts {
        Attempts::new(mode, self.timeout())
    }

    /// For a write that has no dry run.
    pub(crate) fn write_attempts(&self) -> Result<Attempts, Error> {
        if self.dry_run {
            return Err(Error::invalid(
                "this call has no dry run: make it on the client itself",
            ));
        }
        Ok(self.attempts(Mode::Write))
    }

    /// For a change of placement, which may be a dry run.
    pub(super) fn change_attempts(&self) -> Attempts {
        if self.dry_run {
            self.attempts(Mode::Read).patient()
        } else {
            self.attempts(Mode::Write)
        }
    }

    /// Sends a write so that it is applied at most once. `identify` puts an id into the request.
    pub(super) async fn write<Q, A>(
        &self,
        rpc: Rpc<Q, A>,
        mut request: Q,
        mut attempts: Attempts,
        identify: impl Fn(&mut Q, pb::RequestId),
    ) -> Result<A, Error>
    where
        Q: Message + Clone,
        A: Message + Default,
    {
        let _turn = self.sessions.turn(attempts.deadline()).await?;
        loop {
            self.hear_index(&mut attempts).await?;
            let write = self.sessions.begin();
            identify(&mut request, write.id());
            let error = match self.send(rpc, &request, &mut attempts).await {
                Err(error) if attempts.take_needs_new_id() => error,
                answer => return answer,
            };
            write.outdate();
            attempts.failed(error).await?;
        }
    }

    /// A request names a recent log index, so that the cluster can tell a new id from a forgotten one.
    async fn hear_index(&self, attempts: &mut Attempts) -> Result<(), Error> {
        while !self.sessions.is_fresh() {
            match &self.target {
                Target::Remote(remote) => match remote.link(attempts).await {
                    Ok(_) => break,
                    Err(error) => attempts.failed(error).await?,
                },
                Target::Local(local) => {
                    let described = local.cluster.describe(Request::new(pb::DescribeRequest {}));
                    match timeout_at(attempts.deadline(), described)
                        .await
                        .map(|answer| answer.map(Response::into_inner))
                    {
                        Ok(Ok(pb::Description {
                            index: Some(index), ..
                        })) => self.sessions.heard(index),
                        Ok(Ok(description)) => {
                            local
                                .failed(attempts, Error::unavailable(description.trouble))
                                .await?
                        }
                        Ok(Err(status)) => local.failed(attempts, status.into()).await?,
                        Err(_) => {
                            let error = attempts.silence(ErrorKind::Unavailable, "the member");
                            local.failed(attempts, error).await?;
                        }
                    }
                }
            }
        }
        Ok(())
    }

    pub(crate) async fn read<Q, A>(&self, rpc: Rpc<Q, A>, request: Q) -> Result<A, Error>
    where
        Q: Message + Clone,
        A: Message + Default,
    {
        self.call(rpc, request, &mut self.attempts(Mode::Read))
            .await
    }

    pub(crate) async fn call<Q, A>(
        &self,
        rpc: Rpc<Q, A>,
        request: Q,
        attempts: &mut Attempts,
    ) -> Result<A, Error>
    where
        Q: Message + Clone,
        A: Message + Default,
    {
        self.send(rpc, &request, attempts).await
    }

    async fn send<Q, A>(
        &self,
        rpc: Rpc<Q, A>,
        request: &Q,
        attempts: &mut Attempts,
    ) -> Result<A, Error>
    where
        Q: Message + Clone,
        A: Message + Default,
    {
        match &self.target {
            Target::Remote(remote) => {
                let answer = remote
                    .unary(rpc.path, raw::encode(request), attempts)
                    .await?;
                Ok(raw::decode(answer)?)
            }
            Target::Local(local) => local.call(rpc, request, attempts).await,
        }
    }

    /// Opens a stream.
    pub(crate) async fn open<Q, A>(
        &self,
        rpc: Rpc<Q, Pages<A>>,
        request: Q,
        attempts: &mut Attempts,
    ) -> Result<Feed<A>, Error>
    where
        Q: Message + Clone,
        A: Message + Default + 'static,
    {
        match &self.target {
            Target::Remote(remote) => {
                let (link, pages) = remote
                    .stream(rpc.path, raw::encode(&request), attempts)
                    .await?;
                let pages = pages.map(|page| raw::decode(page?)).boxed();
                Ok(Feed {
                    pages,
                    through: Some((remote.clone(), link)),
                })
            }
            Target::Local(local) => Ok(Feed {
                pages: local.call(rpc, &request, attempts).await?,
                through: None,
            }),
        }
    }

    /// A whole listing. One that breaks off starts again, so that all of it is of one moment.
    pub(super) async fn pages<Q, A>(
        &self,
        rpc: Rpc<Q, Pages<A>>,
        request: Q,
    ) -> Result<Vec<A>, Error>
    where
        Q: Message + Clone,
        A: Message + Default + 'static,
    {
        let mut attempts = self.attempts(Mode::Read);
        loop {
            let mut feed = self.open(rpc, request.clone(), &mut attempts).await?;
            let mut pages = Vec::new();
            let error = loop {
                match feed.next(self.timeout()).await {
                    Ok(Some(page)) => pages.push(page),
                    Ok(None) => return Ok(pages),
                    Err(error) => break error,
                }
            };
            attempts.failed(error).await?;
        }
    }
}

impl Local {
    async fn call<Q: Clone, A>(
        &self,
        rpc: Rpc<Q, A>,
        request: &Q,
        attempts: &mut Attempts,
    ) -> Result<A, Error> {
        loop {
            // There is no other member to turn to, so an attempt may take all the time there is.
            let answer = (rpc.local)(self, Request::new(request.clone()));
            let error = match timeout_at(attempts.deadline(), answer).await {
                Ok(Ok(answer)) => return Ok(answer.into_inner()),
                Ok(Err(status)) => status.into(),
                Err(_) => attempts.silence(ErrorKind::Unknown, "the member"),
            };
            self.failed(attempts, error).await?;
        }
    }

    async fn failed(&self, attempts: &mut Attempts, error: Error) -> Result<(), Error> {
        if self.stopped.is_cancelled() {
            return Err(attempts.give_up(error));
        }
        attempts.failed(error).await
    }
}
