//! Reads of the history: its events, and the assignments of an earlier moment.

use std::time::{SystemTime, UNIX_EPOCH};

use futures::stream::{self, Stream, TryStreamExt};

use super::attempts::Mode;
use super::call::ResponseStream;
use super::follow::{IDLE_TIMEOUT, Updates};
use super::handle::Client;
use super::requests::AssignmentFilter;
use super::rpc::rpc;
use crate::model::Error;
use crate::model::history::Cursor;
use crate::model::view::{Assignment, HistoryEvent};
use crate::wire::{FromWire, v1 as pb};

/// Which events of the history to list. An event must meet every condition that is set, but a gap is listed whatever it
/// might have held.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct HistoryFilter(pb::ListHistoryRequest);

impl HistoryFilter {
    /// Every event but those of the kind [`Step`](super::HistoryKind::Step).
    pub fn all() -> Self {
        Self::default()
    }

    /// Only this collection's.
    pub fn collection(mut self, collection: impl Into<String>) -> Self {
        self.0.collection = Some(collection.into());
        self
    }

    /// Only this channel's, of the [`collection`](Self::collection).
    pub fn channel(mut self, channel: u32) -> Self {
        self.0.channel = Some(channel);
        self
    }

    /// Only this node's own, and the moves to and from it.
    pub fn node(mut self, node: impl Into<String>) -> Self {
        self.0.node = Some(node.into());
        self
    }

    /// Only what this actor asked for, and what followed from that.
    pub fn actor(mut self, actor: impl Into<String>) -> Self {
        self.0.actor = Some(actor.into());
        self
    }

    /// Only this service's.
    pub fn service(mut self, service: impl Into<String>) -> Self {
        self.0.service = Some(service.into());
        self
    }

    /// Only those at or after `time`.
    pub fn since(mut self, time: SystemTime) -> Self {
        self.0.since_ms = Some(unix_ms(time));
        self
    }

    /// Only those at or before `time`.
    pub fn until(mut self, time: SystemTime) -> Self {
        self.0.until_ms = Some(unix_ms(time));
        self
    }

    /// Only what users asked for, whether or not it was refused: the audit log.
    pub fn changes(mut self) -> Self {
        self.0.changes = true;
        self
    }

    /// Also every step of each assignment.
    pub fn steps(mut self) -> Self {
        self.0.steps = true;
        self
    }

    /// Only those after the event that has this `index` and `seq`. Any member resumes there.
    pub fn after(mut self, index: u64, seq: u32) -> Self {
        self.0.after = Some(Cursor { index, seq }.to_string());
        self
    }

    /// Of the events so far, only the newest `count`.
    pub fn last(mut self, count: u32) -> Self {
        self.0.last = Some(count);
        self
    }
}

impl Client {
    /// What has happened, and why, oldest first.
    ///
    /// ```
    /// use shardwright::client::{HistoryFilter, HistoryKind};
    /// # #[tokio::main] async fn main() -> Result<(), shardwright::Error> {
    /// # let cluster = shardwright::member::TestCluster::start(1).await?;
    /// # let client = shardwright::Client::new(cluster.endpoints())?;
    /// client.create_collection("books", 8).await?;
    /// let events = client.history(HistoryFilter::all().collection("books").changes()).await?;
    /// assert_eq!(events[0].kind, HistoryKind::Change);
    /// assert_eq!(events[0].message, "collection create books --channels 8");
    /// # cluster.shutdown().await;
    /// # Ok(()) }
    /// ```
    pub async fn history(&self, filter: HistoryFilter) -> Result<Vec<HistoryEvent>, Error> {
        self.history_pages(filter, false).try_concat().await
    }

    /// The same, and then each new event. It misses and repeats none when it changes to another member.
    pub fn follow_history(&self, filter: HistoryFilter) -> Updates<HistoryEvent> {
        let pages = self.history_pages(filter, true);
        let events = pages.map_ok(|page| stream::iter(page.into_iter().map(Ok)));
        Updates::new(events.try_flatten())
    }

    pub(crate) fn history_pages(
        &self,
        filter: HistoryFilter,
        follow: bool,
    ) -> impl Stream<Item = Result<Vec<HistoryEvent>, Error>> + Send + use<> {
        let reader = HistoryReader {
            client: self.clone(),
            request: pb::ListHistoryRequest { follow, ..filter.0 },
            responses: None,
        };
        stream::try_unfold(reader, |mut reader| async move {
            let page = reader.next().await?;
            Ok::<_, Error>(page.map(|page| (page, reader)))
        })
    }

    /// The assignments as they were at `time`. It fails as [`NotFound`](crate::ErrorKind::NotFound) if the history
    /// does not reach back that far without a gap.
    pub async fn assignments_at(
        &self,
        filter: AssignmentFilter,
        time: SystemTime,
    ) -> Result<Vec<Assignment>, Error> {
        let rpc = rpc!(
            placement,
            Placement / ListAssignmentsAt,
            list_assignments_at
        );
        let request = pb::ListAssignmentsAtRequest {
            at_ms: unix_ms(time),
            collection: filter.collection,
            node: filter.node,
        };
        let pages = self.pages(rpc, request).await?.into_iter();
        pages
            .flat_map(|page| page.assignments)
            .map(Assignment::from_wire)
            .collect()
    }
}

/// Reads pages, and resumes after the last event if the stream breaks.
struct HistoryReader {
    client: Client,
    request: pb::ListHistoryRequest,
    responses: Option<ResponseStream<pb::HistoryPage>>,
}

impl HistoryReader {
    async fn next(&mut self) -> Result<Option<Vec<HistoryEvent>>, Error> {
        let mut attempts = self.client.attempts(Mode::Read);
        loop {
            let mut responses = match self.responses.take() {
                Some(responses) => responses,
                None => {
                    let rpc = rpc!(placement, Placement / ListHistory, list_history);
                    self.client
                        .open(rpc, self.request.clone(), &mut attempts)
                        .await?
                }
            };
            // Time must be left to try another member.
            let idle_timeout = IDLE_TIMEOUT.max(self.client.timeout() / 2);
            match responses.next(idle_timeout).await {
                Ok(Some(page)) => {
                    let place = |event: &pb::HistoryEvent| {
                        Cursor {
                            index: event.index,
                            seq: event.seq,
                        }
                        .to_string()
                    };
                    if let Some(after) = page.resume_after.or(page.events.last().map(place)) {
                        (self.request.after, self.request.last) = (Some(after), None);
                    }
                    self.responses = Some(responses);
                    return Vec::from_wire(page.events).map(Some);
                }
                Ok(None) if !self.request.follow => return Ok(None),
                Ok(None) => {
                    attempts
                        .failed(Error::unavailable("the member ended the stream"))
                        .await?
                }
                Err(error) => attempts.failed(error).await?,
            }
        }
    }
}

fn unix_ms(time: SystemTime) -> u64 {
    let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    u64::try_from(since.as_millis()).unwrap_or(u64::MAX)
}
