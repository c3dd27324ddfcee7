//! Streams that carry on through another member when theirs fails.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};

use super::attempts::{Attempts, Mode};
use super::call::{Feed, rpc};
use super::table::Table;
use super::{Client, Event, Routes};
use crate::model::Error;
use crate::wire::{FromWire, v1 as pb};

/// A member sends something twice a second, so one that is silent for this long is lost.
const SILENCE: Duration = Duration::from_secs(3);

/// A stream that outlives the member that it comes through. It ends, with an error, only when no
/// member has served it for the client's timeout, or when what it follows is gone.
pub struct Updates<T>(BoxStream<'static, Result<T, Error>>);

impl<T> Updates<T> {
    pub(crate) fn new(stream: impl Stream<Item = Result<T, Error>> + Send + 'static) -> Self {
        Self(stream.fuse().boxed())
    }

    /// The next item, or `None` after an error. It is cancel safe.
    pub async fn next(&mut self) -> Option<Result<T, Error>> {
        self.0.next().await
    }
}

impl<T> Stream for Updates<T> {
    type Item = Result<T, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.as_mut().poll_next(cx)
    }
}

impl<T> fmt::Debug for Updates<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Updates").finish_non_exhaustive()
    }
}

impl Client {
    /// A collection's routes now, and again after each change. Changes in quick succession may
    /// show as one.
    pub fn watch_routes(&self, collection: &str) -> Updates<Routes> {
        Updates::new(stream::try_unfold(
            RouteFeed::new(self, collection),
            |mut feed| async move {
                let mut attempts = feed.client.attempts(Mode::Read);
                loop {
                    match feed.step(&mut attempts).await? {
                        Step::Changed => return Ok(Some((feed.table.clone().into_routes(), feed))),
                        Step::Same => attempts = feed.client.attempts(Mode::Read),
                        Step::Broken(error) => attempts.failed(error).await?,
                    }
                }
            },
        ))
    }

    /// Recent decisions, and then each new one as it is made.
    pub fn follow_events(&self) -> Updates<Event> {
        let feed = EventFeed {
            client: self.clone(),
            feed: None,
            epoch: 0,
            after: 0,
        };
        let pages = stream::try_unfold(feed, |mut feed| async move {
            let events = feed.next().await?;
            Ok::<_, Error>(Some((stream::iter(events).map(Ok), feed)))
        });
        Updates::new(pages.try_flatten())
    }
}

/// Keeps a table in step with the cluster.
pub(super) struct RouteFeed {
    pub client: Client,
    pub table: Table,
    collection: String,
    feed: Option<Feed<pb::RoutesUpdate>>,
}

pub(super) enum Step {
    Changed,
    Same,
    /// The stream failed. The next step opens another, which starts with the whole table.
    Broken(Error),
}

impl RouteFeed {
    pub(super) fn new(client: &Client, collection: &str) -> Self {
        Self {
            client: client.clone(),
            table: Table::default(),
            collection: collection.into(),
            feed: None,
        }
    }

    /// Takes in one update. If this is cancelled, the next step opens a new stream.
    pub(super) async fn step(&mut self, attempts: &mut Attempts) -> Result<Step, Error> {
        let (mut feed, silence) = match self.feed.take() {
            Some(feed) => (feed, SILENCE),
            None => {
                let request = pb::GetRoutesRequest {
                    collection: self.collection.clone(),
                    watch: true,
                };
                let rpc = rpc!(placement, Placement / GetRoutes, get_routes);
                // The whole table may take a while to gather.
                (
                    self.client.open(rpc, request, attempts).await?,
                    SILENCE.max(self.client.timeout()),
                )
            }
        };
        let mut parts: Vec<pb::RoutesUpdate> = Vec::new();
        while parts.last().is_none_or(|part| part.more) {
            match feed
                .next(silence)
                .await
                .and_then(|part| part.ok_or_else(ended))
            {
                Ok(part) => parts.push(part),
                Err(error) => return Ok(Step::Broken(error)),
            }
        }
        let changed = self.table.apply(parts)?;
        self.feed = Some(feed);
        Ok(if changed { Step::Changed } else { Step::Same })
    }

    /// Makes the next step start from a new read of the whole table.
    pub(super) fn reopen(&mut self) {
        self.feed = None;
    }
}

struct EventFeed {
    client: Client,
    feed: Option<Feed<pb::EventPage>>,
    epoch: u64,
    after: u64,
}

impl EventFeed {
    async fn next(&mut self) -> Result<Vec<Event>, Error> {
        let mut attempts = self.client.attempts(Mode::Read);
        loop {
            let mut feed = match self.feed.take() {
                Some(feed) => feed,
                None => {
                    let request = pb::ListEventsRequest {
                        after: self.after,
                        follow: true,
                    };
                    let rpc = rpc!(placement, Placement / ListEvents, list_events);
                    self.client.open(rpc, request, &mut attempts).await?
                }
            };
            match feed
                .next(SILENCE)
                .await
                .and_then(|page| page.ok_or_else(ended))
            {
                // A restored cluster has another history, which is read from its start.
                Ok(page) if page.epoch != self.epoch && self.after > 0 => {
                    (self.epoch, self.after) = (page.epoch, 0)
                }
                Ok(page) => {
                    self.after = page.events.last().map_or(self.after, |event| event.id);
                    (self.epoch, self.feed) = (page.epoch, Some(feed));
                    return FromWire::from_wire(page.events);
                }
                Err(error) => attempts.failed(error).await?,
            }
        }
    }
}

fn ended() -> Error {
    Error::unavailable("the member ended the stream")
}
