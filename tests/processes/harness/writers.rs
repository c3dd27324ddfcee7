//! Clients that keep putting new keys, and remember which were acknowledged.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use shardwright::client::Store;
use shardwright::client::kv::{Get, Revision};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

use super::cluster::Cluster;
use super::wait::until;

const WRITERS: usize = 4;
const VALUE: [u8; 300] = [7; 300];

pub struct Writers {
    tasks: JoinSet<()>,
    store: Store,
    acknowledged: Arc<Mutex<BTreeMap<String, Revision>>>,
    runtime: Runtime,
}

impl Writers {
    /// The writers know the members that have an address by now.
    pub fn start(cluster: &Cluster) -> Self {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).enable_all().build().unwrap();
        let entered = runtime.enter();
        let store = cluster.client().store();
        let (acknowledged, mut tasks) = (Arc::new(Mutex::new(BTreeMap::new())), JoinSet::new());
        let run: u32 = rand::random();
        for writer in 0..WRITERS {
            let (store, acknowledged) = (store.clone(), acknowledged.clone());
            tasks.spawn(async move {
                for key in (0_u64..).map(|n| format!("written/{run}/{writer}/{n}")) {
                    if let Ok(revision) = store.put(&key, VALUE).await {
                        acknowledged.lock().insert(key, revision);
                    }
                    // Leaves CPU time for the other tests.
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
    pub fn wait_for_more(&self, count: usize) {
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
        let keys = Get::prefix("written/").keys_only();
        let page = self.runtime.block_on(self.store.range(keys)).unwrap();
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
        self.wait_for_more(WRITERS * 2);
        self.runtime.block_on(self.tasks.shutdown());
        let writes = self.acknowledged();
        self.check(&writes);
        writes.len()
    }
}
