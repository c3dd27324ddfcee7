//! Clients that write, read and watch keys.

use std::time::Duration;

use rand::Rng;
use rand::rngs::StdRng;
use tokio::time::sleep;

use crate::chaos::real::record::{Answer, Call, Contents, Request, Stored};
use crate::chaos::real::run::Scene;
use crate::client::Store;
use crate::client::kv::{Comparison, Condition, Entry, Get, KeyRange, Put, Txn, Watch};
use crate::{Error, ErrorKind};

/// Keys are used for this long and then left, which keeps each search for an order small.
const ERA_US: u64 = 4_000_000;
const KEYS_PER_ERA: u32 = 3;
const PAUSE: Duration = Duration::from_millis(15);
/// An empty store is at revision 1.
pub(in crate::chaos::real) const FIRST_REVISION: i64 = 2;

/// Calls until the faults are over. Most calls contend for a few keys; the rest write a key of
/// their own, which nothing later hides.
pub(in crate::chaos::real) async fn call(
    scene: &Scene,
    store: Store,
    client: u32,
    mut random: StdRng,
) {
    let recorder = &scene.recorder;
    let mut known = [None; KEYS_PER_ERA as usize];
    for value in (u64::from(client) * 1_000_000_000..).take_while(|_| !scene.calm.is_cancelled()) {
        let (era, shared) = (
            recorder.now_us() / ERA_US,
            random.random_range(..known.len()),
        );
        let (key, request) = match random.random_range(0..10) {
            0..4 => (format!("{era}/k{shared}"), Request::Get),
            4..6 => (format!("{era}/k{shared}"), Request::Put { value }),
            6..9 => (
                format!("{era}/k{shared}"),
                Request::Swap {
                    expected: known[shared],
                    value,
                },
            ),
            _ => (format!("{era}/{value}"), Request::Put { value }),
        };
        let sent_us = recorder.now_us();
        let answer = match send(&store, &key, request).await {
            Ok(answer) => answer,
            Err(error) if error.kind() == ErrorKind::Unknown => Answer::Unknown,
            Err(_) => Answer::NotApplied,
        };
        let call = Call {
            client,
            sent_us,
            answered_us: recorder.now_us(),
            key,
            request,
            answer,
        };
        recorder.with(|record| record.calls.push(call));
        if let Answer::Read { found } = answer {
            known[shared] = found;
        }
        sleep(PAUSE).await;
    }
}

async fn send(store: &Store, key: &str, request: Request) -> Result<Answer, Error> {
    Ok(match request {
        Request::Get => Answer::Read {
            found: store.get(key).await?.map(|entry| stored(&entry).value),
        },
        Request::Put { value } => Answer::Written {
            revision: store.put(key, value.to_string()).await?,
        },
        Request::Swap { expected, value } => {
            let holds = match expected {
                Some(expected) => Condition::value(key, Comparison::Equal, expected.to_string()),
                None => Condition::absent(key),
            };
            let result = store
                .txn(
                    Txn::new()
                        .when(holds)
                        .then(Put::new(key, value.to_string())),
                )
                .await?;
            match result.succeeded {
                true => Answer::Written {
                    revision: result.revision,
                },
                false => Answer::Mismatch,
            }
        }
    })
}

/// A value that is no number reads as one that nobody wrote.
fn stored(entry: &Entry) -> Stored {
    Stored {
        revision: entry.mod_revision,
        key: String::from_utf8_lossy(&entry.key).into_owned(),
        value: String::from_utf8_lossy(&entry.value)
            .parse()
            .unwrap_or(u64::MAX),
    }
}

/// Follows every key from the first revision on, for ever.
pub(in crate::chaos::real) async fn watch(scene: &Scene, store: Store) {
    let number = scene.recorder.with(|record| {
        record.watches.push(Vec::new());
        record.watches.len() - 1
    });
    let mut watcher = loop {
        match store
            .watch(Watch::prefix("").starting_at(FIRST_REVISION))
            .await
        {
            Ok(watcher) => break watcher,
            Err(_) => sleep(PAUSE).await,
        }
    };
    loop {
        match watcher.next().await {
            Ok(events) => scene.recorder.with(|record| {
                record.watches[number].extend(events.iter().map(|event| stored(&event.entry)));
            }),
            Err(_) => sleep(PAUSE).await,
        }
    }
}

/// Every key, as of one revision.
pub(in crate::chaos::real) async fn contents(scene: &Scene) -> Result<Contents, Error> {
    let store = scene.client.store();
    let revision = store
        .range(Get::new(KeyRange::key("nothing")))
        .await?
        .revision;
    let mut keys = Vec::new();
    for era in 0..=scene.recorder.now_us() / ERA_US {
        let page = store
            .range(Get::new(KeyRange::prefix(format!("{era}/"))).at(revision))
            .await?;
        keys.extend(
            page.entries
                .iter()
                .map(|entry| (stored(entry), entry.version)),
        );
    }
    Ok(Contents { revision, keys })
}
