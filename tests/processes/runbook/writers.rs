//! Clients that put keys of their own without a pause, and remember which were acknowledged.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use shardwright::client::kv::{Get, Revision};
use shardwright::client::{Client, ClientOptions, Store};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

use crate::harness::{Cluster, PATIENCE, until};

const WRITERS: usize = 4;
const VALUE: [u8; 300] = [7; 300];

pub struct Writers {
    tasks: JoinSet<()>,
    store: Store,
    acknowledged: Arc<Mutex<BTreeMap<String, Revision>>>,
    runtime: Runtime,
}

impl Writers {
    /// They know the members that have been named so far.
    pub fn start(cluster: &Cluster) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let entered = runtime.enter();
        let store = Client::with_options(ClientOptions::new(cluster.endpoints()).timeout(PATIENCE))
            .unwrap()
            .store();
        let (acknowledged, mut tasks) = (Arc::new(Mutex::new(BTreeMap::new())), JoinSet::new());
        let run: u32 = rand::random();
        for writer in 0..WRITERS {
            let (store, acknowledged) = (store.clone(), acknowledged.clone());
            tasks.spawn(async move {
                for key in (0_u64..).map(|n| format!("written/{run}/{writer}/{n}")) {
                    if let Ok(revision) = store.put(&key, VALUE).await {
                        acknowledged.lock().insert(key, revision);
                    }
                    // The machine's other tests need its processors too.
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
            });
        }
        drop(entered);
        Self {
            tasks,
            store,
            acknowledged,
            runtime,
        }
    }

    /// Waits until `count` more writes have been acknowledged.
    #[track_caller]
    pub fn await_more(&self, count: usize) {
        let goal = self.acknowledged.lock().len() + count;
        until("writes to go on", || self.acknowledged.lock().len() >= goal);
    }

    /// The writes that have been acknowledged so far, with their revisions.
    pub fn acknowledged(&self) -> BTreeMap<String, Revision> {
        self.acknowledged.lock().clone()
    }

    /// Checks that each of `writes` is there, and was applied once.
    #[track_caller]
    pub fn check(&self, writes: &BTreeMap<String, Revision>) {
        let page = self
            .runtime
            .block_on(self.store.range(Get::prefix("written/").keys_only()))
            .unwrap();
        let found: BTreeMap<_, _> = page
            .entries
            .iter()
            .map(|entry| (&entry.key[..], (entry.mod_revision, entry.version)))
            .collect();
        for (key, revision) in writes {
            assert_eq!(found.get(key.as_bytes()), Some(&(*revision, 1)), "{key}");
        }
    }

    /// Checks that writes still go on and that none was lost, and returns their number.
    #[track_caller]
    pub fn finish(mut self) -> usize {
        self.await_more(WRITERS * 2);
        self.runtime.block_on(self.tasks.shutdown());
        let writes = self.acknowledged();
        self.check(&writes);
        writes.len()
    }
}
