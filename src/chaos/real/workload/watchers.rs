//! Clients that watch every key, from the first revision on.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::caller::Api;
use super::etcd::Etcd;
use crate::chaos::history::store::{Change, FIRST_REVISION};
use crate::chaos::real::context::RunContext;
use crate::chaos::real::record::Watched;
use crate::client::Store;
use crate::client::kv::{Event, Watch};

const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// An etcd watch has no heartbeat, so after this much silence it is tried on another member.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

/// Never returns.
pub(super) async fn run(ctx: &RunContext, api: Api) {
    let number = ctx.recorder.with(|record| {
        record.watches.push(Vec::new());
        record.watches.len() - 1
    });
    let note = |events: Vec<Event>| {
        let seen_us = ctx.recorder.now_us();
        let changes = events.iter().map(|event| Watched {
            change: Change::from(event),
            seen_us,
        });
        let recorder = &ctx.recorder;
        recorder.with(|record| record.watches[number].extend(changes));
    };
    match api {
        Api::Native(store) => follow(&store, note).await,
        Api::Etcd(etcd) => follow_etcd(&etcd, note).await,
    }
}

async fn follow(store: &Store, note: impl Fn(Vec<Event>)) {
    let everything = Watch::prefix("").starting_at(FIRST_REVISION);
    let mut watcher = loop {
        match store.watch(everything.clone()).await {
            Ok(watcher) => break watcher,
            Err(_) => sleep(RETRY_PAUSE).await,
        }
    };
    loop {
        match watcher.next().await {
            Ok(events) => note(events),
            Err(_) => sleep(RETRY_PAUSE).await,
        }
    }
}

/// As etcd's clients do, it resumes after the last revision of which it has had an event.
async fn follow_etcd(etcd: &Etcd, note: impl Fn(Vec<Event>)) {
    let mut next = FIRST_REVISION;
    loop {
        if let Ok(mut responses) = etcd.watch(Watch::prefix("").starting_at(next)).await {
            while let Ok(Ok(Some(response))) = timeout(IDLE_TIMEOUT, responses.message()).await {
                let events = Vec::from_iter(response.events.into_iter().map(Event::from));
                next = events.last().map_or(next, |last| last.revision() + 1);
                note(events);
            }
            etcd.try_next_member();
        }
        sleep(RETRY_PAUSE).await;
    }
}
