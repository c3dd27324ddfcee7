//! One watch stream: its requests, its watch ids, and the responses that it owes.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream, Stream, StreamExt};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

use super::Keyspace;
use super::watches::{Delivery, Feed, Outgoing, RestOfRevision, Serial, in_turn};
use crate::model::Error;
use crate::model::kv::{Event, Refusal, Revision, Watch, limits};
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
    outbox: VecDeque<Outgoing>,
    /// The last response was a fragment, and its revision has more to be read.
    in_fragments: bool,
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
            in_fragments: false,
            notices: None,
            notices_due: false,
            progress_requests: 0,
        }
    }

    /// The responses. They are made only as they are taken, and an error is the last.
    pub(crate) fn responses(self) -> impl Stream<Item = Result<Outgoing, Error>> + Send + 'static {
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
            // Clients expect nothing between the fragments of a response.
            Some(request) = self.requests.next(), if !self.in_fragments => self.obey(request?).await?,
            delivery = self.feed.next(tell_caught_up) => self.deliver(delivery?).await?,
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
            RequestUnion::CancelRequest(request) => _ = self.cancel(request.watch_id),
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
        let id = match request.watch_id {
            0 => self.free_id(),
            chosen => chosen,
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

    async fn deliver(&mut self, delivery: Delivery) -> Result<(), Error> {
        match delivery {
            Delivery::Events {
                watcher,
                revision,
                events,
                whole,
            } => {
                let open = self.watches.get(&watcher);
                if whole || open.is_some_and(|open| open.fragments) {
                    self.send_events(watcher, revision, events, whole);
                } else {
                    self.send_large_revision(watcher, revision, events).await?;
                }
            }
            Delivery::Compacted { watcher, compacted } => self.end_compacted(watcher, compacted),
            Delivery::CaughtUp(revision) if self.progress_requests > 0 => {
                self.progress_requests -= 1;
                self.send(NO_WATCH, revision);
            }
            Delivery::NeedsMemory => self.feed.wait_for_memory().await?,
            Delivery::CaughtUp(revision) => self.send_notices(revision),
        }
        Ok(())
    }

    fn send_events(
        &mut self,
        watcher: Serial,
        revision: Revision,
        events: Vec<Event>,
        whole: bool,
    ) {
        if events.is_empty() && !(whole && self.in_fragments) {
            return;
        }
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
        self.in_fragments = !whole;
        let response = self.send(id, revision);
        (response.events, response.fragment) = (batch, !whole);
    }

    /// Sends in one response the revision that `events` begin.
    async fn send_large_revision(
        &mut self,
        watcher: Serial,
        revision: Revision,
        mut events: Vec<Event>,
    ) -> Result<(), Error> {
        let (Some(mut turn), Some(open)) = (
            self.feed.skip_rest_of_revision(),
            self.watches.get_mut(&watcher),
        ) else {
            return Ok(());
        };
        if turn.from.revision() == open.compacted {
            events.iter_mut().for_each(|event| event.previous = None);
            Arc::make_mut(&mut turn.watch).previous = false;
        }
        let (id, compacted) = (open.id, turn.store.compacted());
        match in_turn(move || RestOfRevision::read(turn)).await? {
            Err(_) => self.end_compacted(watcher, compacted),
            Ok((more, None)) if more.is_empty() && events.is_empty() => {}
            Ok((more, rest))
                if rest
                    .as_ref()
                    .is_none_or(|rest| rest.bytes <= limits::RESPONSE_BYTES) =>
            {
                open.quiet = false;
                self.send(id, revision).events =
                    events.into_iter().map(Into::into).chain(more).collect();
                if let Some(outgoing) = self.outbox.back_mut() {
                    outgoing.rest = rest;
                }
            }
            Ok(_) => {
                if let Some(response) = self.cancel(id) {
                    response.cancel_reason = format!(
                        "the events of one revision pass {} bytes: watch with fragments, or without previous values",
                        limits::RESPONSE_BYTES
                    );
                }
            }
        }
        Ok(())
    }

    fn end_compacted(&mut self, watcher: Serial, compacted: Revision) {
        self.in_fragments = false;
        self.feed.remove(watcher);
        if let Some(open) = self.watches.remove(&watcher) {
            self.by_id.remove(&open.id);
            self.send_compacted(open.id, compacted);
        }
    }

    /// Ends a watch, if it is open, and queues the response that says so.
    fn cancel(&mut self, id: i64) -> Option<&mut WatchResponse> {
        let watcher = self.by_id.remove(&id)?;
        self.feed.remove(watcher);
        self.watches.remove(&watcher);
        let response = self.send(id, self.keyspace.revision());
        response.canceled = true;
        Some(response)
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
        let response = WatchResponse {
            header: self.keyspace.header(revision),
            watch_id,
            ..Default::default()
        };
        let outgoing = Outgoing {
            response,
            rest: None,
        };
        &mut self.outbox.push_back_mut(outgoing).response
    }
}
