//! Measures what a piece of work costs the bystanders: a worker that owns channels, a lease on keys, and a writer.

use std::cell::Cell;
use std::time::Duration;

use shardwright::client::Client;
use tokio::time::sleep;

use crate::common::{Product, Servers, writes_during};

pub const TIMEOUT: Duration = Duration::from_secs(600);

/// As long as a node's lease.
const KEY_LEASE: Duration = Duration::from_secs(5);

/// The work that follows a request has ended once the log has had none of it for this long.
const QUIET: Duration = Duration::from_secs(3);

pub struct Bystanders {
    pub servers: Servers,
    pub client: Client,
    /// Each member's largest resident size, in MB, since a measurement began.
    peaks: Cell<[f64; 3]>,
}

impl Bystanders {
    pub async fn start() -> Self {
        let servers = Servers::start(Product::Shardwright, &[]).await;
        let client = Client::new(servers.processes.endpoints()).unwrap();
        let client = client.with_timeout(TIMEOUT);
        // The only node that can own channels.
        servers.start_worker("bystander", ["--roles", "data"]);
        client.create_collection("bystander", 4).await.unwrap();
        client.wait(None, TIMEOUT).await.unwrap();
        Self {
            servers,
            client,

            peaks: Cell::default(),
        }
    }

    fn memory(&self) -> [f64; 3] {
        [0, 1, 2].map(|member| self.servers.megabytes(member, "VmRSS"))
    }

    /// Samples the members' memory until one has more than `cap` MB.
    pub async fn wait_for_memory_above(&self, cap: f64) {
        while self.peaks.get().iter().all(|&peak| peak <= cap) {
            sleep(Duration::from_millis(20)).await;
            let (peaks, now) = (self.peaks.get(), self.memory());
            self.peaks.set([0, 1, 2].map(|m| peaks[m].max(now[m])));
        }
    }

    /// Waits until the log grows only by puts, each of which also raises the store's revision.
    pub async fn wait_until_quiet(&self) {
        let leader = self.servers.leader().await;
        let other_entries = async || {
            let status = self.servers.status(leader).await?;
            Some(status.raft_index as i64 - status.header?.revision)
        };
        let mut before = other_entries().await;
        loop {
            sleep(QUIET).await;
            let now = other_entries().await;
            // A put may be in the log and not yet applied.
            if now
                .zip(before)
                .is_some_and(|(now, before)| now - before <= 1)
            {
                return;
            }
            before = now;
        }
    }

    /// Runs `work`, which describes its own outcome, and prints what it cost the bystanders.
    pub async fn measure(&self, name: &str, work: impl Future<Output = String>) {
        self.wait_until_quiet().await;
        let store = self.client.store();
        let lease = store.grant(KEY_LEASE).await.unwrap().id();
        let renewer = tokio::spawn(async move {
            while store.renew(lease).await.is_ok() {
                sleep(KEY_LEASE / 3).await;
            }
        });
        let (events, memory) = (self.bystander_events(), self.memory());
        self.peaks.set(memory);
        let mut outcome = String::new();
        let writes = writes_during(&self.servers, async {
            outcome = work.await;
            self.wait_until_quiet().await;
        })
        .await;
        let lost_channels = self.bystander_events() > events;
        let lost = usize::from(lost_channels) + usize::from(renewer.is_finished());
        renewer.abort();
        let peaks = self.peaks.get();
        let growth = (0..3).map(|m| peaks[m] - memory[m]).fold(0.0, f64::max);
        println!("{name}: {outcome}");
        println!("  slowest small write   {writes}");
        println!("  bystanders' leases    {lost} of 2 lost");
        println!("  members' memory       {memory:.0?} MB, then at most {growth:.0} MB more");
    }

    /// How many events the bystander's channels have had. After the grants, only a loss adds one.
    fn bystander_events(&self) -> usize {
        let events = self.servers.processes.logs().text("bystander", "out");
        events.matches(r#""collection":"bystander""#).count()
    }
}
