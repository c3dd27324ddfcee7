//! One watch stream: handles its requests, assigns watch ids, and builds its responses.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream, Stream, StreamExt};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};
use tonic::Status;

use super::Keyspace;
use super::watches::{Delivery, LazyResponse, RestOfRevision, Serial, Subscription, run_limited};
use crate::model::kv::{Event, Refusal, Revision, Watch, limits};
use crate::model::{Error, Scope};
use crate::wire::etcd::pb::{WatchCreateRequest, WatchResponse, watch_request::RequestUnion};

/// The id in a response that is not about one watch.
const NO_WATCH: i64 = -1;
/// etcd's reason for cancelling a watch that the caller may not make.
const WATCH_DENIED: &str =
    "rpc error: code = PermissionDenied desc = etcdserver: permission denied";
/// etcd's reason for cancelling a watch that starts at a negative revision.
const NEGATIVE_START: &str = "etcdserver: mvcc: required revision has been compacted";
/// With one more event, a fragment stays under the 4 MiB that gRPC clients accept.
const FRAGMENT_BYTES: usize = 768 << 10;

/// Which API the stream uses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ClientKind {
    Etcd,
    /// Shardwright's client, which uses progress notifications as heartbeats.
    Native,
}

pub(crate) struct WatchSession {
    keyspace: Keyspace,
    client: ClientKind,
    scope: Option<Arc<Scope>>,
    requests: BoxStream<'static, Result<RequestUnion, Status>>,
    subscription: Subscription,
    watches: HashMap<Serial, OpenWatch>,
    by_id: BTreeMap<i64, Serial>,
    next_id: i64,
    /// Responses waiting to be sent. No more events are read until this is empty.
    outbox: VecDeque<LazyResponse>,
    /// The last response was a fragment, and its revision has more to be read.
    in_fragments: bool,
    /// The timer for progress notifications. `None` until a watch asks for them.
    notify: Option<Interval>,
    notify_due: bool,
    progress_requests: usize,
}

struct OpenWatch {
    id: i64,
    start: Revision,
    /// The compacted revision when the watch started. In etcd, that revision's events have no previous values.
    compacted: Revision,
    fragments: bool,
    notify: bool,
    /// It has had no events since the last progress notification.
    quiet: bool,
}

impl WatchSession {
    /// The stream goes on after `requests` has ended.
    pub(crate) fn new(
        keyspace: Keyspace,
        client: ClientKind,
        scope: Option<Arc<Scope>>,
        requests: impl Stream<Item = Result<RequestUnion, Status>> + Send + 'static,
    ) -> Self {
        Self {
            subscription: keyspace.hub.subscribe(client == ClientKind::Native),
            keyspace,
            client,
            scope,
            requests: requests.chain(stream::pending()).boxed(),
            watches: HashMap::new(),
            by_id: BTreeMap::new(),
            next_id: 0,
            outbox: VecDeque::new(),
            in_fragments: false,
            notify: None,
            notify_due: false,
            progress_requests: 0,
        }
    }

    /// The stream of responses. Each is built on demand, and an error ends the stream.
    pub(crate) fn responses(
        self,
    ) -> impl Stream<Item = Result<LazyResponse, Status>> + Send + 'static {
        stream::try_unfold(Box::new(self), |mut session| async move {
            loop {
                match session.outbox.pop_front() {
                    Some(response) => return Ok(Some((response, session))),
                    None => session.step().await?,
                }
            }
        })
    }

    async fn step(&mut self) -> Result<(), Status> {
        let report_caught_up = self.notify_due || self.progress_requests > 0;
        tokio::select! {
            // Clients expect nothing between the fragments of a response.
            Some(request) = self.requests.next(), if !self.in_fragments => self.handle_request(request?).await?,
            delivery = self.subscription.next(report_caught_up) => self.deliver(delivery?).await?,
            Some(_) = async { Some(self.notify.as_mut()?.tick().await) } => self.notify_due = true,
        }
        Ok(())
    }

    async fn handle_request(&mut self, request: RequestUnion) -> Result<(), Error> {
        match request {
            RequestUnion::CreateRequest(request)
                if request.start_revision < 0 && self.client == ClientKind::Etcd =>
            {
                self.refuse(NEGATIVE_START.into())
            }
            RequestUnion::CreateRequest(request) => {
                if let Some(scope) = &self.scope
                    && let Err(error) = scope.check_range(&Watch::from(&request).range)
                {
                    return self.deny(error);
                }
                // A watch without a start revision must start at the cluster's revision, even if this member lags.
                self.catch_up().await?;
                match self.create(&request) {
                    Err(refusal) if self.client == ClientKind::Native => return Err(refusal.into()),
                    Err(Refusal::EmptyWatchRange) => {
                        self.refuse("mvcc: watcher range is empty".into())
                    }
                    Err(refusal) => self.refuse(refusal.to_string()),
                    Ok(()) => {}
                }
            }
            RequestUnion::CancelRequest(request) => _ = self.cancel(request.watch_id),
            RequestUnion::ProgressRequest(_) => {
                self.catch_up().await?;
                self.progress_requests += 1;
            }
        }
        Ok(())
    }

    /// As in etcd, a member that has lost its quorum goes on serving etcd's watches from its own state.
    async fn catch_up(&mut self) -> Result<(), Error> {
        let (keyspace, client) = (&self.keyspace, self.client);
        let cut_off = || client == ClientKind::Etcd && keyspace.hub.has_lost_quorum();
        if cut_off() {
            return Ok(());
        }
        match keyspace.barrier().await {
            Err(_) if cut_off() => Ok(()),
            result => result,
        }
    }

    fn create(&mut self, request: &WatchCreateRequest) -> Result<(), Refusal> {
        let watch = Watch::from(request);
        watch.check()?;
        if request.watch_id != 0 && self.by_id.contains_key(&request.watch_id) {
            self.refuse("mvcc: duplicate watch ID provided on the WatchStream".into());
            return Ok(());
        }
        let added = self.subscription.add(watch)?;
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
        let open = OpenWatch {
            id,
            start: request.start_revision,
            compacted: added.compacted,
            fragments: request.fragment,
            notify: request.progress_notify,
            quiet: true,
        };
        self.watches.insert(watcher, open);
        if request.progress_notify && self.notify.is_none() {
            let period = Duration::from_secs(if self.client == ClientKind::Native {
                1
            } else {
                5
            });
            let notify = self
                .notify
                .insert(interval_at(Instant::now() + period, period));
            notify.set_missed_tick_behavior(MissedTickBehavior::Delay);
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
                // The response speaks for every watch, so as in etcd there is none while one has not begun.
                let last_start = self.watches.values().map(|open| open.start).max();
                if last_start.is_some_and(|start| start <= revision) {
                    self.send(NO_WATCH, revision);
                }
            }
            Delivery::NeedsMemory => self.subscription.wait_for_memory().await?,
            Delivery::CaughtUp(revision) => self.notify_progress(revision),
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
            if self.client == ClientKind::Etcd && event.revision() == compacted {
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

    /// Sends a whole revision in one response. `events` are its first events.
    async fn send_large_revision(
        &mut self,
        watcher: Serial,
        revision: Revision,
        mut events: Vec<Event>,
    ) -> Result<(), Error> {
        let (Some(mut read), Some(open)) = (
            self.subscription.skip_rest_of_revision(),
            self.watches.get_mut(&watcher),
        ) else {
            return Ok(());
        };
        if read.from.revision() == open.compacted {
            events.iter_mut().for_each(|event| event.previous = None);
            Arc::make_mut(&mut read.watch).previous = false;
        }
        let (id, compacted) = (open.id, read.store.compacted());
        match run_limited(move || RestOfRevision::read(read)).await? {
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
        self.subscription.remove(watcher);
        if let Some(open) = self.watches.remove(&watcher) {
            self.by_id.remove(&open.id);
            self.send_compacted(open.id, compacted);
        }
    }

    /// Ends a watch, if it is open, and queues the response that says so.
    fn cancel(&mut self, id: i64) -> Option<&mut WatchResponse> {
        let watcher = self.by_id.remove(&id)?;
        self.subscription.remove(watcher);
        self.watches.remove(&watcher);
        let response = self.send(id, self.keyspace.revision());
        response.canceled = true;
        Some(response)
    }

    fn notify_progress(&mut self, revision: Revision) {
        self.notify_due = false;
        let mut due = Vec::new();
        for open in self.watches.values_mut() {
            // etcd's clients resume from a notification's revision, so send none that is before the watch's start.
            let begun = open.start <= revision || self.client == ClientKind::Native;
            if mem::replace(&mut open.quiet, true) && open.notify && begun {
                due.push(open.id);
            }
        }
        for id in due {
            self.send(id, revision);
        }
    }

    /// As in etcd, the header has no revision, because a client could mistake one for progress.
    fn send_compacted(&mut self, id: i64, compacted: Revision) {
        let response = self.send(id, 0);
        (response.canceled, response.compact_revision) = (true, compacted);
    }

    /// An etcd client's other watches on the stream go on.
    fn deny(&mut self, error: Error) -> Result<(), Error> {
        if self.client == ClientKind::Native {
            return Err(error);
        }
        self.refuse(WATCH_DENIED.into());
        Ok(())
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
        let outgoing = LazyResponse {
            response,
            rest: None,
        };
        &mut self.outbox.push_back_mut(outgoing).response
    }
}
