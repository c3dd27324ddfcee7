//! Many nodes in this process, each on a gRPC stream of its own, that load instantly and count.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use shardwright::client::Client;
use shardwright::worker::{Assignment, Handler, LoadError, Worker};

#[derive(Default)]
pub struct Counts {
    pub loads: AtomicU64,
    pub releases: AtomicU64,
    /// When the first command since `Fleet::reset` arrived, as Unix time; 0 before.
    first_ms: AtomicU64,
}

struct Instant(Arc<Counts>);

impl Instant {
    fn note_command(&self) {
        if self.0.first_ms.load(Relaxed) == 0 {
            let _ = self
                .0
                .first_ms
                .compare_exchange(0, unix_ms(), Relaxed, Relaxed);
        }
    }
}

impl Handler for Instant {
    async fn prepare(&self, _: &Assignment) -> Result<(), LoadError> {
        self.note_command();
        Ok(())
    }

    async fn load(&self, _: &Assignment) -> Result<(), LoadError> {
        self.note_command();
        self.0.loads.fetch_add(1, Relaxed);
        Ok(())
    }

    async fn release(&self, _: &Assignment) {
        self.0.releases.fetch_add(1, Relaxed);
    }
}

pub struct Fleet {
    pub counts: Arc<Counts>,
    _workers: Vec<Worker>,
}

impl Fleet {
    /// Node `n` has the label `pool`, with the value `n % groups`.
    pub fn start(client: &Client, nodes: std::ops::Range<u32>, groups: u32) -> Self {
        let counts = Arc::new(Counts::default());
        let start = |n: u32| {
            let builder = Worker::builder(format!("n{n}")).label("pool", (n % groups).to_string());
            builder
                .calls_may_block(false)
                .start(client, Instant(counts.clone()))
                .unwrap()
        };
        Self {
            _workers: nodes.map(start).collect(),
            counts,
        }
    }

    pub fn reset(&self) {
        let Counts {
            loads,
            releases,
            first_ms,
        } = &*self.counts;
        [loads, releases, first_ms]
            .iter()
            .for_each(|count| count.store(0, Relaxed));
    }

    /// Waits for the first command since `reset`, and returns when it arrived.
    pub async fn first_command_ms(&self) -> u64 {
        for _ in 0..6_000 {
            match self.counts.first_ms.load(Relaxed) {
                0 => tokio::time::sleep(Duration::from_millis(10)).await,
                at_ms => return at_ms,
            }
        }
        panic!("no command came in a minute");
    }
}

pub fn unix_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}
