//! Placement at scale: three real members, and nodes over real gRPC streams.
//!
//! Each collection has 100 assignments: 2 owners, and 2 replicas of 2 readers and 47 segments.
//! docs/performance.md has the results.

#[path = "../common/mod.rs"]
mod common;
mod probes;

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use clap::Parser;
use common::fleet::{Fleet, unix_ms};
use common::{Product, Servers, writes_during};
use futures::{StreamExt, stream};
use probes::TIMEOUT;
use shardwright::client::{AssignmentFilter, Client, GroupOptions, LoadOptions, NewSegment};
use shardwright::testbed::Signal;
use tokio::time::sleep;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SEGMENTS: u32 = 47;

#[derive(Parser)]
struct Args {
    #[arg(long, default_value_t = 1_000)]
    nodes: u32,
    #[arg(long, default_value_t = 10_000)]
    collections: u32,
    #[arg(long, default_value_t = 20)]
    groups: u32,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

struct Bench {
    servers: Servers,
    client: Client,
    fleet: Fleet,
}

fn show(name: &str, result: impl std::fmt::Display) {
    println!("{name:<48}{result}");
}

#[tokio::main]
async fn main() {
    let args = Args::parse();
    let bench = Bench::start(&args).await;
    bench.fill(&args).await;
    bench.restart_with_sled_behind().await;
    bench.idle().await;
    bench.death().await;
    bench.stalls(args.collections as usize * 100).await;
    bench.failover().await;
    // This runs last, since the values that force the snapshot stay in memory.
    bench.snapshot().await;
}

impl Bench {
    async fn start(args: &Args) -> Self {
        let servers = Servers::start(Product::Shardwright, &[]).await;
        let endpoints = servers.processes.endpoints();
        let client = Client::new(&endpoints).unwrap().with_timeout(TIMEOUT);
        for group in 0..args.groups {
            let size = args.nodes / args.groups;
            let options = GroupOptions::new(size, size).label("pool", group.to_string());
            client
                .set_group(&format!("g{group}"), options)
                .await
                .unwrap();
        }
        servers.start_worker("n0", ["--label", "pool=0"]);
        let fleet = Fleet::start(&client, 1..args.nodes, |n, node| {
            node.label("pool", (n % args.groups).to_string())
        });
        let started = Instant::now();
        while client.status().await.unwrap().nodes_up < args.nodes {
            assert!(started.elapsed() < TIMEOUT, "the nodes did not all join");
            sleep(Duration::from_millis(100)).await;
        }
        let bench = Self {
            servers,
            client,
            fleet,
        };
        bench.settle().await;
        bench
    }

    async fn settle(&self) {
        self.client.wait(None, TIMEOUT).await.unwrap();
    }

    async fn fill(&self, args: &Args) {
        let (started, term) = (Instant::now(), self.servers.term().await);
        let create = async |n: u32| {
            let name = format!("c{n}");
            let segment = |s| {
                let rows = rand::random_range(100_000..2_000_000);
                NewSegment::new(format!("s{s}"), s % 2, rows)
            };
            let load = LoadOptions::new()
                .replicas(2)
                .groups([format!("g{}", n % args.groups)]);
            self.client.create_collection(&name, 2).await.unwrap();
            let segments = (0..SEGMENTS).map(segment).collect();
            self.client
                .edit_segments(&name, segments, Vec::new())
                .await
                .unwrap();
            self.client.load_collection(&name, load).await.unwrap();
        };
        stream::iter(0..args.collections)
            .for_each_concurrent(32, create)
            .await;
        self.settle().await;
        let (took, elections) = (started.elapsed(), self.servers.term().await - term);
        let releases = self.fleet.counts.releases.load(Relaxed);
        show(
            "From nothing to all served",
            format_args!("{took:.1?}; {releases} releases, {elections} elections"),
        );
        self.show_memory();
    }

    async fn restart_with_sled_behind(&self) {
        let follower = (self.servers.leader().await + 1) % 3;
        self.servers.signal(follower, Signal::KILL);
        let ready = probes::restart(&self.servers, follower).await;
        show(
            "A restart to ready, right after that",
            format_args!("{ready:.1?}"),
        );
    }

    fn show_memory(&self) {
        let most = |field| {
            (0..3)
                .map(|m| self.servers.megabytes(m, field))
                .fold(0.0, f64::max)
        };
        show(
            "Largest member's memory",
            format_args!("{:.0} MB, peak {:.0} MB", most("VmRSS"), most("VmHWM")),
        );
    }

    async fn idle(&self) {
        // Lets the last writes reach sled and a snapshot.
        sleep(Duration::from_secs(30)).await;
        let (share, entries) = probes::idle(&self.servers, Duration::from_secs(20)).await;
        show(
            "Idle leader",
            format_args!("{:.1}% of a core, {entries} log entries", share * 100.0),
        );
        self.show_memory();
    }

    async fn stalls(&self, assignments: usize) {
        let leader = self.servers.address(self.servers.leader().await);
        let client = Client::new([leader]).unwrap().with_timeout(TIMEOUT);
        let listing = async {
            let listed = client.assignments(AssignmentFilter::all()).await.unwrap();
            assert_eq!(listed.len(), assignments);
        };
        let backup = async {
            client.backup(&mut tokio::io::sink()).await.unwrap();
        };
        self.show_writes_during("a full listing", listing).await;
        self.show_writes_during("a backup", backup).await;
        // The sweep takes one of its 30 equal slices every 10 s.
        let slices = sleep(Duration::from_secs(30));
        self.show_writes_during("a tenth of a sweep", slices).await;
        self.show_memory();
    }

    async fn snapshot(&self) {
        let snapshots = probes::force_snapshots(&self.servers);
        self.show_writes_during("a snapshot", snapshots).await;
    }

    async fn show_writes_during(&self, name: &str, work: impl Future<Output = ()>) {
        let writes = writes_during(&self.servers, work).await;
        show(&format!("Slowest write during {name}"), writes);
    }

    async fn death(&self) {
        self.fleet.reset();
        self.servers.processes.signal("n0", Signal::KILL).unwrap();
        let mut events = self.client.follow_events();
        // The event has the time at which the death was proposed, which is before its commit.
        let proposed_ms = loop {
            let event = events.next().await.unwrap().unwrap();
            if event.message == "node n0 is down" {
                break event.at_ms;
            }
        };
        self.settle().await;
        let [first, wave] = self.fleet.first_commands_ms().map(|ms| ms - proposed_ms);
        let (all, loads) = (
            unix_ms() - proposed_ms,
            self.fleet.counts.loads.load(Relaxed),
        );
        show(
            "From a death to the first command",
            format_args!(
                "{first} ms, on every node by {wave} ms; {loads} loads settled in {all} ms"
            ),
        );
    }

    async fn failover(&self) {
        let leader = self.servers.leader().await;
        self.fleet.reset();
        let killed_ms = unix_ms();
        self.servers.signal(leader, Signal::KILL);
        self.servers.leader().await;
        let elected_ms = unix_ms();
        self.client.create_collection("probe", 1).await.unwrap();
        // A lease that was lost would show within two of them.
        sleep(Duration::from_secs(10)).await;
        self.settle().await;
        let [first_ms, _] = self.fleet.first_commands_ms();
        let (first, since_kill) = (first_ms - elected_ms, first_ms - killed_ms);
        let (loads, releases) = (&self.fleet.counts.loads, &self.fleet.counts.releases);
        let (loads, releases) = (loads.load(Relaxed) - 1, releases.load(Relaxed));
        show(
            "From an election to the first command",
            format_args!(
                "{first} ms, {since_kill} ms from the kill; {loads} other loads, {releases} releases"
            ),
        );

        let ready = probes::restart(&self.servers, leader).await;
        show("A restart to ready, at rest", format_args!("{ready:.1?}"));
        self.show_memory();
    }
}
