//! Clients that read, write and compare-and-swap single keys.

use std::time::Duration;

use rand::Rng;
use rand::rngs::StdRng;
use tokio::time::sleep;

use super::caller::Caller;
use crate::Error;
use crate::chaos::history::store::{Contents, Request, Response, Stored, value_of};
use crate::chaos::real::context::RunContext;
use crate::client::kv::{Entry, Get, KeyRange};

/// Each set of keys is used for this long, which keeps each linearizability search small.
const PERIOD_US: u64 = 4_000_000;
const KEYS_PER_PERIOD: u32 = 3;
const PAUSE: Duration = Duration::from_millis(15);

/// Calls until the faults are over. Most calls contend for a few keys. The rest each write a unique
/// key, so that no later write can hide a lost one.
pub(super) async fn run(mut caller: Caller<'_>, mut random: StdRng) {
    let ctx = caller.ctx;
    let mut known = [None; KEYS_PER_PERIOD as usize];
    let mut response = Response::NotApplied;
    while ctx.may_write().await {
        let period = ctx.recorder.now_us() / PERIOD_US;
        let (shared, value) = (random.random_range(..known.len()), caller.fresh_value());
        let (key, expected) = (format!("{period}/k{shared}"), known[shared]);
        let (key, request) = match random.random_range(0..10) {
            // Each write of unknown outcome doubles the search, so a read finds out first whether
            // the member is back.
            _ if response == Response::Unknown => (key, Request::Get),
            0..4 => (key, Request::Get),
            4..6 => (key, Request::Put { value }),
            6..9 => (key, Request::Swap { expected, value }),
            _ => (format!("{period}/{value}"), Request::Put { value }),
        };
        response = caller.call(&key, request).await;
        if let Response::Read { found } = response {
            known[shared] = found;
        }
        sleep(PAUSE).await;
    }
}

/// Every key that these clients wrote, as of one revision.
pub(in crate::chaos::real) async fn contents(ctx: &RunContext) -> Result<Contents, Error> {
    let store = ctx.client.store();
    let nothing = Get::new(KeyRange::key("nothing"));
    let revision = store.range(nothing).await?.revision;
    let stored = |entry: &Entry| Stored {
        revision: entry.mod_revision,
        key: String::from_utf8_lossy(&entry.key).into_owned(),
        value: value_of(entry),
    };
    let mut keys = Vec::new();
    for period in 0..=ctx.recorder.now_us() / PERIOD_US {
        let get = Get::prefix(format!("{period}/")).at(revision);
        let entries = store.range(get).await?.entries;
        keys.extend(entries.iter().map(|entry| (stored(entry), entry.version)));
    }
    Ok(Contents { revision, keys })
}
