//! Workers with slow loads, and a reader that checks the routes against what they serve.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use parking_lot::Mutex;
use shardwright::client::{ReaderRoute, Router};
use shardwright::worker::{Assignment, Handler, LoadError, Worker};
use shardwright::{Client, Kind};
use tokio::sync::{OwnedRwLockWriteGuard, RwLock};
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::wait::until;

/// Node, replica, channel and segment of every reader and segment that a worker can serve.
type Served = Arc<Mutex<BTreeSet<(String, u32, u32, Option<String>)>>>;

/// Workers that record what they serve.
pub struct Fleet {
    client: Client,
    load_delay: Duration,
    workers: BTreeMap<String, Worker>,
    served: Served,
    barrier: Arc<CallBarrier>,
}

/// Lets a test block every load and release of a reader or a segment.
#[derive(Default)]
struct CallBarrier {
    open: Arc<RwLock<()>>,
    waiting: AtomicUsize,
}

impl CallBarrier {
    async fn pass(&self) {
        self.waiting.fetch_add(1, SeqCst);
        drop(self.open.read().await);
        self.waiting.fetch_sub(1, SeqCst);
    }
}

struct SlowLoads {
    node: String,
    delay: Duration,
    served: Served,
    barrier: Arc<CallBarrier>,
}

impl SlowLoads {
    fn key(&self, held: &Assignment) -> Option<(String, u32, u32, Option<String>)> {
        let (node, segment) = (self.node.clone(), held.segment.clone());
        Some((node, held.replica?, held.channel, segment))
    }
}

impl Handler for SlowLoads {
    async fn load(&self, assignment: &Assignment) -> Result<(), LoadError> {
        if assignment.kind != Kind::Owner {
            sleep(self.delay).await;
            self.barrier.pass().await;
        }
        self.served.lock().extend(self.key(assignment));
        Ok(())
    }

    async fn release(&self, assignment: &Assignment) {
        if let Some(key) = self.key(assignment) {
            self.served.lock().remove(&key);
            self.barrier.pass().await;
        }
    }
}

impl Fleet {
    /// The nodes `w1` to `wN`, once all are up.
    pub async fn start(client: &Client, nodes: usize, load_delay: Duration) -> Self {
        let mut fleet = Self {
            client: client.clone(),
            load_delay,
            workers: BTreeMap::new(),
            served: Served::default(),
            barrier: Arc::default(),
        };
        (1..=nodes).for_each(|n| fleet.add(&format!("w{n}")));
        fleet.all_up().await;
        fleet
    }

    pub fn add(&mut self, node: &str) {
        let handler = SlowLoads {
            node: node.into(),
            delay: self.load_delay,
            served: self.served.clone(),
            barrier: self.barrier.clone(),
        };
        let builder = Worker::builder(node)
            .address(format!("{node}.invalid:1"))
            .calls_may_block(false);
        self.workers
            .insert(node.into(), builder.start(&self.client, handler).unwrap());
    }

    pub async fn stop(&mut self, node: &str) {
        self.workers.remove(node).unwrap().stop().await.unwrap();
    }

    /// No load or release of a reader or a segment ends until the guard is dropped.
    pub async fn block_calls(&self) -> OwnedRwLockWriteGuard<()> {
        self.barrier.open.clone().write_owned().await
    }

    pub fn calls_blocked(&self) -> usize {
        self.barrier.waiting.load(SeqCst)
    }

    pub async fn all_up(&self) {
        let all = self.workers.len() as u32;
        until("all nodes are up", async || {
            self.client.status().await.unwrap().nodes_up == all
        })
        .await;
    }

    /// Reads every channel through a router until told to stop.
    pub async fn read(&self, collection: &str) -> Reader {
        let router = self.client.router(collection).await.unwrap();
        let (served, stop) = (self.served.clone(), CancellationToken::new());
        Reader {
            task: tokio::spawn(read(router, served, stop.clone())),
            stop,
        }
    }
}

pub struct Reader {
    task: JoinHandle<u64>,
    stop: CancellationToken,
}

impl Reader {
    /// Fails the test if a channel was ever without a complete route, or a read failed.
    pub async fn finish(self) {
        self.stop.cancel();
        assert!(self.task.await.unwrap() > 0);
    }
}

async fn read(mut router: Router, served: Served, stop: CancellationToken) -> u64 {
    let can_serve = |channel: u32, route: &ReaderRoute| {
        let served = served.lock();
        let mut parts = route
            .segments
            .iter()
            .map(|segment| (&segment.node, Some(segment.id.clone())));
        served.contains(&(route.node.clone(), route.replica, channel, None))
            && parts.all(|(node, id)| served.contains(&(node.clone(), route.replica, channel, id)))
    };
    let mut reads = 0;
    while !stop.is_cancelled() {
        for route in router.routes().channels {
            let channel = route.channel;
            assert!(
                !route.readers.is_empty(),
                "channel {channel} has no complete route"
            );
            if !can_serve(channel, &router.pick(channel).unwrap()) {
                router.refresh().await.unwrap();
                let served = router
                    .replicas(channel)
                    .any(|route| can_serve(channel, &route));
                assert!(served, "a read of channel {channel} failed");
            }
            reads += 1;
        }
        let _ = tokio::time::timeout(Duration::from_millis(10), router.changed()).await;
    }
    reads
}
