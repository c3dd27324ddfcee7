//! What the tests share: waiting, workers with slow loads, and a reader that follows the routes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shardwright::client::{ClientOptions, NewSegment, ReaderRoute, Router};
use shardwright::member::TestCluster;
use shardwright::worker::{Assignment, Handler, LoadError, Worker};
use shardwright::{Client, Kind};
use tokio::sync::{OwnedRwLockWriteGuard, RwLock};
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

pub const PATIENCE: Duration = Duration::from_secs(60);

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds().await {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        sleep(Duration::from_millis(10)).await;
    }
}

/// A cluster that places at once, and a patient client of it.
pub async fn quick_cluster(members: usize) -> (TestCluster, Client) {
    let cluster = TestCluster::start(members).await.unwrap();
    let client = cluster.client().with_timeout(PATIENCE);
    client
        .set_config(&[("join-window", "100ms"), ("release-delay", "100ms")])
        .await
        .unwrap();
    (cluster, client)
}

/// A client that uses one member and no other.
pub fn client_of(cluster: &TestCluster, index: usize) -> Client {
    let options = ClientOptions::new([&cluster.endpoints()[index]]).discover(false);
    Client::with_options(options.timeout(PATIENCE)).unwrap()
}

pub async fn follower(cluster: &TestCluster) -> usize {
    (cluster.leader().await + 1) % cluster.endpoints().len()
}

/// Creates a collection with two segments in each channel.
pub async fn create(client: &Client, name: &str, channels: u32) {
    client.create_collection(name, channels).await.unwrap();
    let segments = (0..2 * channels).map(|n| NewSegment::new(format!("s{n}"), n % channels, 100));
    client
        .edit_segments(name, segments.collect(), vec![])
        .await
        .unwrap();
}

pub async fn settle(client: &Client) {
    client.wait(None, PATIENCE).await.unwrap();
}

/// Node, replica, channel and segment of every reader and segment that a worker can serve.
type Served = Arc<Mutex<BTreeSet<(String, u32, u32, Option<String>)>>>;

/// Workers that know what they really serve.
pub struct Fleet {
    client: Client,
    load_delay: Duration,
    workers: BTreeMap<String, Worker>,
    served: Served,
    gate: Arc<Gate>,
}

/// Every load and release of a reader or a segment passes it.
#[derive(Default)]
struct Gate {
    open: Arc<RwLock<()>>,
    waiting: AtomicUsize,
}

impl Gate {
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
    gate: Arc<Gate>,
}

impl SlowLoads {
    fn key(&self, held: &Assignment) -> Option<(String, u32, u32, Option<String>)> {
        Some((
            self.node.clone(),
            held.replica?,
            held.channel,
            held.segment.clone(),
        ))
    }
}

impl Handler for SlowLoads {
    async fn load(&self, assignment: &Assignment) -> Result<(), LoadError> {
        if assignment.kind != Kind::Owner {
            sleep(self.delay).await;
            self.gate.pass().await;
        }
        self.served.lock().extend(self.key(assignment));
        Ok(())
    }

    async fn release(&self, assignment: &Assignment) {
        if let Some(key) = self.key(assignment) {
            self.served.lock().remove(&key);
            self.gate.pass().await;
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
            gate: Arc::default(),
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
            gate: self.gate.clone(),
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
    pub async fn hold_calls(&self) -> OwnedRwLockWriteGuard<()> {
        self.gate.open.clone().write_owned().await
    }

    pub fn calls_held(&self) -> usize {
        self.gate.waiting.load(SeqCst)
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
    let answers = |channel: u32, route: &ReaderRoute| {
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
            if !answers(channel, &router.pick(channel).unwrap()) {
                router.refresh().await.unwrap();
                assert!(
                    router
                        .replicas(channel)
                        .any(|route| answers(channel, &route)),
                    "a read of channel {channel} failed"
                );
            }
            reads += 1;
        }
        let _ = tokio::time::timeout(Duration::from_millis(10), router.changed()).await;
    }
    reads
}
