//! Clients that read, write and compare-and-swap single keys.

use std::time::Duration;

use rand::Rng;
use rand::rngs::StdRng;
use tokio::time::sleep;

use super::caller::{Caller, value_of};
use crate::Error;
use crate::chaos::history::store::{Contents, Request, Response, Stored};
use crate::chaos::real::context::RunContext;
use crate::client::kv::{Entry, Get, KeyRange};

/// Keys are used for this long and then left, which keeps each search for an order small.
const ERA_US: u64 = 4_000_000;
const KEYS_PER_ERA: u32 = 3;
const PAUSE: Duration = Duration::from_millis(15);

/// Calls until the faults are over. Most calls contend for a few keys; the rest write a key of
/// their own, which nothing later hides.
pub(super) async fn run(mut caller: Caller<'_>, mut random: StdRng) {
    let context = caller.context;
    let mut known = [None; KEYS_PER_ERA as usize];
    let mut answer = Response::NotApplied;
    while context.may_write().await {
        let era = context.recorder.now_us() / ERA_US;
        let (shared, value) = (random.random_range(..known.len()), caller.fresh_value());
        let (key, expected) = (format!("{era}/k{shared}"), known[shared]);
        let (key, request) = match random.random_range(0..10) {
            // Each write of unknown outcome doubles the search, so a read finds out first whether
            // the member is back.
            _ if answer == Response::Unknown => (key, Request::Get),
            0..4 => (key, Request::Get),
            4..6 => (key, Request::Put { value }),
            6..9 => (key, Request::Swap { expected, value }),
            _ => (format!("{era}/{value}"), Request::Put { value }),
        };
        answer = caller.call(&key, request).await;
        if let Response::Read { found } = answer {
            known[shared] = found;
        }
        sleep(PAUSE).await;
    }
}

/// Every such key, as of one revision.
pub(in crate::chaos::real) async fn contents(context: &RunContext) -> Result<Contents, Error> {
    let store = context.client.store();
    let revision = store
        .range(Get::new(KeyRange::key("nothing")))
        .await?
        .revision;
    let stored = |entry: &Entry| Stored {
        revision: entry.mod_revision,
        key: String::from_utf8_lossy(&entry.key).into_owned(),
        value: value_of(entry),
    };
    let mut keys = Vec::new();
    for era in 0..=context.recorder.now_us() / ERA_US {
        let get = Get::prefix(format!("{era}/")).at(revision);
        let entries = store.range(get).await?.entries;
        keys.extend(entries.iter().map(|entry| (stored(entry), entry.version)));
    }
    Ok(Contents { revision, keys })
}
