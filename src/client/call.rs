//! Makes one call, over gRPC or on a member of this process, until it succeeds or its time is up.

use std::borrow::Borrow;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use tokio::time::timeout;

use super::attempts::{Attempts, Mode};
use super::connection::Connection;
use super::handle::{Backend, Client};
use super::remote::Remote;
use super::rpc::{Proto, Rpc};
use crate::model::Error;
use crate::wire::{Pages, raw, v1 as pb};

/// An open stream of responses.
pub(crate) struct ResponseStream<A> {
    pages: Pages<A>,
    through: Option<(Arc<Remote>, Connection)>,
}

impl<A> ResponseStream<A> {
    /// The next response. It fails if none arrives within `idle_timeout`. After an error, open a new stream: that goes
    /// through another member if this one was at fault.
    pub(crate) async fn next(&mut self, idle_timeout: Duration) -> Result<Option<A>, Error> {
        let error = match timeout(idle_timeout, self.pages.next()).await {
            Ok(Some(Ok(page))) => return Ok(Some(page)),
            Ok(None) => return Ok(None),
            Ok(Some(Err(status))) => Error::from(status),
            Err(_) => Error::unknown("the member stopped responding"),
        };
        Err(match &self.through {
            Some((remote, connection)) => remote.report_failure(connection, error),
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
            self.attempts(Mode::Read).without_attempt_timeout()
        } else {
            self.attempts(Mode::Write)
        }
    }

    /// Sends a write so that it is applied at most once. `identify` puts an id into the request.
    pub(super) async fn write<Q: Proto, A: Proto>(
        &self,
        rpc: Rpc<Q, A>,
        mut request: Q,
        mut attempts: Attempts,
        identify: impl Fn(&mut Q, pb::RequestId),
    ) -> Result<A, Error> {
        let _permit = self.sessions.permit(attempts.deadline()).await?;
        loop {
            self.refresh_log_index(&mut attempts).await?;
            let write = self.sessions.begin();
            identify(&mut request, write.id());
            let error = match self.call(rpc, &request, &mut attempts).await {
                Err(error) if attempts.take_needs_new_id() => error,
                response => return response,
            };
            write.expire_log_index();
            attempts.failed(error).await?;
        }
    }

    /// Makes sure that a recent log index is known. A request id carries it, so that the cluster can tell a new id from
    /// one that it has forgotten.
    async fn refresh_log_index(&self, attempts: &mut Attempts) -> Result<(), Error> {
        while !self.sessions.is_fresh() {
            match &self.backend {
                Backend::Remote(remote) => match remote.connection(attempts).await {
                    Ok(_) => break,
                    Err(error) => attempts.failed(error).await?,
                },
                Backend::Local(local) => match local.log_index(attempts).await {
                    Ok(index) => self.sessions.set_log_index(index),
                    Err(error) => local.failed(attempts, error).await?,
                },
            }
        }
        Ok(())
    }

    pub(crate) async fn read<Q: Proto, A: Proto>(
        &self,
        rpc: Rpc<Q, A>,
        request: Q,
    ) -> Result<A, Error> {
        self.call(rpc, request, &mut self.attempts(Mode::Read))
            .await
    }

    pub(crate) async fn call<Q: Proto, A: Proto>(
        &self,
        rpc: Rpc<Q, A>,
        request: impl Borrow<Q>,
        attempts: &mut Attempts,
    ) -> Result<A, Error> {
        match &self.backend {
            Backend::Remote(remote) => {
                let response = remote.unary(rpc.path, raw::encode(request.borrow()), attempts);
                Ok(raw::decode(response.await?)?)
            }
            Backend::Local(local) => local.call(rpc, request.borrow(), attempts).await,
        }
    }

    /// Opens a stream.
    pub(crate) async fn open<Q: Proto, A: Proto>(
        &self,
        rpc: Rpc<Q, Pages<A>>,
        request: Q,
        attempts: &mut Attempts,
    ) -> Result<ResponseStream<A>, Error> {
        let (pages, through) = match &self.backend {
            Backend::Remote(remote) => {
                let opened = remote.stream(rpc.path, raw::encode(&request), attempts);
                let (connection, pages) = opened.await?;
                let pages = pages.map(|page| raw::decode(page?)).boxed();
                (pages, Some((remote.clone(), connection)))
            }
            Backend::Local(local) => (local.call(rpc, &request, attempts).await?, None),
        };
        Ok(ResponseStream { pages, through })
    }

    /// All pages of a listing. If the stream breaks it starts again, so that all pages show the same moment.
    pub(super) async fn pages<Q: Proto, A: Proto>(
        &self,
        rpc: Rpc<Q, Pages<A>>,
        request: Q,
    ) -> Result<Vec<A>, Error> {
        let mut attempts = self.attempts(Mode::Read);
        loop {
            let mut responses = self.open(rpc, request.clone(), &mut attempts).await?;
            let mut pages = Vec::new();
            let error = loop {
                match responses.next(self.timeout()).await {
                    Ok(Some(page)) => pages.push(page),
                    Ok(None) => return Ok(pages),
                    Err(error) => break error,
                }
            };
            attempts.failed(error).await?;
        }
    }
}
