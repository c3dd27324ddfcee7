//! Many nodes in this process, each on a gRPC stream of its own, that load instantly and count.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use shardwright::client::Client;
use shardwright::worker::{Assignment, Handler, LoadError, Worker, WorkerBuilder};

#[derive(Default)]
pub struct Counts {
    pub loads: AtomicU64,
    pub releases: AtomicU64,
    /// When each node's first command since `Fleet::reset` arrived, as Unix time; 0 before.
    first_ms: Vec<AtomicU64>,
}

struct CountingHandler(Arc<Counts>, usize);

impl CountingHandler {
    fn record_command(&self) {
        let first_ms = &self.0.first_ms[self.1];
        if first_ms.load(Relaxed) == 0 {
            let _ = first_ms.compare_exchange(0, unix_ms(), Relaxed, Relaxed);
        }
    }
}

impl Handler for CountingHandler {
    async fn prepare(&self, _: &Assignment) -> Result<(), LoadError> {
        self.record_command();
        Ok(())
    }

    async fn load(&self, _: &Assignment) -> Result<(), LoadError> {
        self.record_command();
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
    pub fn start(
        client: &Client,
        nodes: std::ops::Range<u32>,
        configure: impl Fn(u32, WorkerBuilder) -> WorkerBuilder,
    ) -> Self {
        let counts = Arc::new(Counts {
            first_ms: (0..nodes.end).map(|_| AtomicU64::new(0)).collect(),
            ..Counts::default()
        });
        let start = |n: u32| {
            configure(n, Worker::builder(format!("n{n}")))
                .calls_may_block(false)
                .start(client, CountingHandler(counts.clone(), n as usize))
                .unwrap()
        };
        Self {
            _workers: nodes.map(start).collect(),
            counts,
        }
    }

    pub fn reset(&self) {
        let totals = [&self.counts.loads, &self.counts.releases];
        for count in self.counts.first_ms.iter().chain(totals) {
            count.store(0, Relaxed);
        }
    }

    /// The earliest and the latest time at which a node got its first command since `reset`.
    pub fn first_commands_ms(&self) -> [u64; 2] {
        let times = self.counts.first_ms.iter().map(|ms| ms.load(Relaxed));
        let times = times.filter(|&ms| ms != 0);
        [times.clone().min(), times.max()].map(|ms| ms.expect("no command came"))
    }
}

pub fn unix_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}
