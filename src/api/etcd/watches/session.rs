//! One watch stream: its requests, its watch ids, and the responses that it owes.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::mem;
use std::time::Duration;

use futures::stream::{self, BoxStream, Stream, StreamExt};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

use super::hub::{Delivery, Feed};
use super::table::Serial;
use crate::api::etcd::Keyspace;
use crate::model::Error;
use crate::model::kv::{Event, Refusal, Revision, Watch};
use crate::wire::etcd::pb::{WatchCreateRequest, WatchResponse, watch_request::RequestUnion};

/// The id in a response that is not about one watch.
const NO_WATCH: i64 = -1;
/// With one more event, a fragment stays under the 4 MiB that gRPC clients accept.
const FRAGMENT_BYTES: usize = 768 << 10;

/// Who is listening.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dialect {
    Etcd,
    /// Our own client, which takes progress notices as signs of life.
    Own,
}

pub(crate) struct Session {
    keyspace: Keyspace,
    dialect: Dialect,
    requests: BoxStream<'static, Result<RequestUnion, Error>>,
    feed: Feed,
    watches: HashMap<Serial, Open>,
    by_id: BTreeMap<i64, Serial>,
    next_id: i64,
    /// Responses that are ready. Nothing more is read until they are gone.
    outbox: VecDeque<WatchResponse>,
    /// Ticks only once some watch has asked for notices.
    notices: Option<Interval>,
    notices_due: bool,
    progress_requests: usize,
}

struct Open {
    id: i64,
    start: Revision,
    /// The oldest readable revision at its start. In etcd, its events have no previous entries.
    compacted: Revision,
    fragments: bool,
    notices: bool,
    /// It has had no events since the last round of notices.
    quiet: bool,
}

impl Session {
    /// The stream goes on after `requests` has ended.
    pub(crate) fn new(
        keyspace: Keyspace,
        dialect: Dialect,
        requests: impl Stream<Item = Result<RequestUnion, Error>> + Send + 'static,
    ) -> Self {
        Self {
            feed: keyspace.hub.feed(),
            keyspace,
            dialect,
            requests: requests.chain(stream::pending()).boxed(),
            watches: HashMap::new(),
            by_id: BTreeMap::new(),
            next_id: 0,
            outbox: VecDeque::new(),
            notices: None,
            notices_due: false,
            progress_requests: 0,
        }
    }

    /// The responses. They are made only as they are taken, and an error is the last.
    pub(crate) fn responses(
        self,
    ) -> impl Stream<Item = Result<WatchResponse, Error>> + Send + 'static {
        stream::try_unfold(Box::new(self), |mut session| async move {
            loop {
                match session.outbox.pop_front() {
                    Some(response) => return Ok(Some((response, session))),
                    None => session.step().await?,
                }
            }
        })
    }

    async fn step(&mut self) -> Result<(), Error> {
        let tell_caught_up = self.notices_due || self.progress_requests > 0;
        tokio::select! {
            Some(request) = self.requests.next() => self.obey(request?).await?,
            delivery = self.feed.next(tell_caught_up) => self.deliver(delivery?),
            Some(_) = async { Some(self.notices.as_mut()?.tick().await) } => self.notices_due = true,
        }
        Ok(())
    }

    async fn obey(&mut self, request: RequestUnion) -> Result<(), Error> {
        match request {
            RequestUnion::CreateRequest(request) => {
                // "From now" must mean the cluster's now, and not that of a member that lags.
                self.keyspace.barrier().await?;
                match self.create(&request) {
                    Err(refusal) if self.dialect == Dialect::Own => return Err(refusal.into()),
                    Err(Refusal::EmptyWatchRange) => {
                        self.refuse("mvcc: watcher range is empty".into())
                    }
                    Err(refusal) => self.refuse(refusal.to_string()),
                    Ok(()) => {}
                }
            }
            RequestUnion::CancelRequest(request) => {
                if let Some(watcher) = self.by_id.remove(&request.watch_id) {
                    self.feed.remove(watcher);
                    self.watches.remove(&watcher);
                    self.send(request.watch_id, self.keyspace.revision())
                        .canceled = true;
                }
            }
            RequestUnion::ProgressRequest(_) => {
                self.keyspace.barrier().await?;
                self.progress_requests += 1;
            }
        }
        Ok(())
    }

    fn create(&mut self, request: &WatchCreateRequest) -> Result<(), Refusal> {
        let watch = Watch::from(request);
        watch.check()?;
        if request.watch_id != 0 && self.by_id.contains_key(&request.watch_id) {
            self.refuse("mvcc: duplicate watch ID provided on the WatchStream".into());
            return Ok(());
        }
        let added = self.feed.add(watch)?;
        let id = if request.watch_id == 0 {
            self.free_id()
        } else {
            request.watch_id
        };
        self.send(id, added.revision).created = true;
        let Some(watcher) = added.watcher else {
            self.send_compacted(id, added.compacted);
            return Ok(());
        };
        self.by_id.insert(id, watcher);
        let open = Open {
            id,
            start: request.start_revision,
            compacted: added.compacted,
            fragments: request.fragment,
            notices: request.progress_notify,
            quiet: true,
        };
        self.watches.insert(watcher, open);
        if request.progress_notify && self.notices.is_none() {
            let period = Duration::from_secs(if self.dialect == Dialect::Own { 1 } else { 5 });
            let notices = self
                .notices
                .insert(interval_at(Instant::now() + period, period));
            notices.set_missed_tick_behavior(MissedTickBehavior::Delay);
        }
        Ok(())
    }

    fn free_id(&mut self) -> i64 {
        while self.by_id.contains_key(&self.next_id) {
            self.next_id += 1;
        }
        self.next_id += 1;
        self.next_id - 1
    }

    fn deliver(&mut self, delivery: Delivery) {
        match delivery {
            Delivery::Events {
                watcher,
                revision,
                events,
            } => self.send_events(watcher, revision, events),
            Delivery::Compacted { watcher, compacted } => {
                if let Some(open) = self.watches.remove(&watcher) {
                    self.by_id.remove(&open.id);
                    self.send_compacted(open.id, compacted);
                }
            }
            Delivery::CaughtUp(revision) if self.progress_requests > 0 => {
                self.progress_requests -= 1;
                self.send(NO_WATCH, revision);
            }
            Delivery::CaughtUp(revision) => self.send_notices(revision),
        }
    }

    fn send_events(&mut self, watcher: Serial, revision: Revision, events: Vec<Event>) {
        let Some(open) = self.watches.get_mut(&watcher) else {
            return;
        };
        open.quiet = false;
        let (id, fragments, compacted) = (open.id, open.fragments, open.compacted);
        let (mut batch, mut bytes) = (Vec::new(), 0);
        for mut event in events {
            if self.dialect == Dialect::Etcd && event.revision() == compacted {
                event.previous = None;
            }
            if fragments && bytes >= FRAGMENT_BYTES {
                let response = self.send(id, revision);
                (response.events, response.fragment, bytes) = (mem::take(&mut batch), true, 0);
            }
            bytes += event.size();
            batch.push(event.into());
        }
        self.send(id, revision).events = batch;
    }

    fn send_notices(&mut self, revision: Revision) {
        self.notices_due = false;
        let mut due = Vec::new();
        for open in self.watches.values_mut() {
            // etcd's clients resume after a notice's revision, even if that is before their start.
            let begun = open.start <= revision + 1 || self.dialect == Dialect::Own;
            if mem::replace(&mut open.quiet, true) && open.notices && begun {
                due.push(open.id);
            }
        }
        for id in due {
            self.send(id, revision);
        }
    }

    /// As in etcd, this response names no revision, which a client might take for progress.
    fn send_compacted(&mut self, id: i64, compacted: Revision) {
        let response = self.send(id, 0);
        (response.canceled, response.compact_revision) = (true, compacted);
    }

    fn refuse(&mut self, reason: String) {
        let response = self.send(NO_WATCH, self.keyspace.revision());
        (response.created, response.canceled, response.cancel_reason) = (true, true, reason);
    }

    /// Queues a response, for the caller to fill in.
    fn send(&mut self, watch_id: i64, revision: Revision) -> &mut WatchResponse {
        let header = self.keyspace.header(revision);
        self.outbox.push_back_mut(WatchResponse {
            header,
            watch_id,
            ..Default::default()
        })
    }
}
