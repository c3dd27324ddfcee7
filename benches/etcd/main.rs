//! Shardwright beside etcd: three members each on loopback, the same client, runs alternated.
//!
//! `cargo bench --bench etcd -- --help` lists the parts. docs/performance.md has the results.

#[path = "../common/mod.rs"]
mod common;
mod load;
mod local;
mod outage;
mod watchers;

use std::time::Duration;

use clap::{Parser, ValueEnum};
use common::{Product, Servers, quantile};
use load::Call;
use shardwright::testbed::Signal;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Args {
    #[arg(default_values = ["load", "outage", "local"])]
    parts: Vec<Part>,
    /// Fresh clusters of each product
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// The length of each run under load
    #[arg(long, default_value = "5s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// Runs one product alone, for a profiler
    #[arg(long)]
    only: Option<Product>,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// Puts, gets, watchers and memory
    Load,
    /// The pause in writes when the leader is killed or stopped
    Outage,
    /// Puts through the embedded handle, and the bare log
    Local,
    /// Counts Shardwright's elections under full load
    Soak,
}

/// One round's results, by name.
type Results = Vec<(String, f64)>;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let args = Args::parse();
    for part in &args.parts {
        match part {
            Part::Load => {
                compare(&args, async |product| {
                    under_load(product, args.duration).await
                })
                .await
            }
            Part::Outage => compare(&args, outages).await,
            Part::Local => local::report(args.duration),
            Part::Soak => soak(args.duration).await,
        }
    }
}

/// Prints each result's median, and the median of the rounds' ratios.
async fn compare(args: &Args, measure: impl AsyncFn(Product) -> Results) {
    if let Some(product) = args.only {
        measure(product)
            .await
            .iter()
            .for_each(|(name, value)| println!("{name:<44}{value:>12.1}"));
        return;
    }
    let mut rounds = Vec::new();
    for _ in 0..args.rounds {
        rounds.push((
            measure(Product::Etcd).await,
            measure(Product::Shardwright).await,
        ));
    }
    println!(
        "{:<44}{:>12}{:>12}{:>8}",
        "", "etcd", "shardwright", "ratio"
    );
    for (row, (name, _)) in rounds[0].0.iter().enumerate() {
        let median = |pick: fn(f64, f64) -> f64| {
            let picked = rounds
                .iter()
                .map(|(etcd, ours)| pick(etcd[row].1, ours[row].1));
            quantile(&mut picked.collect::<Vec<_>>(), 0.5)
        };
        let (etcd, ours, ratio) = (median(|a, _| a), median(|_, b| b), median(|a, b| b / a));
        println!("{name:<44}{etcd:>12.1}{ours:>12.1}{ratio:>8.2}");
    }
}

async fn under_load(product: Product, duration: Duration) -> Results {
    let servers = Servers::start(product, &[]).await;
    let leader = servers.leader().await;
    let measure = async |call: Call, clients| {
        let run = load::over_grpc(&servers, leader, call, clients, duration).await;
        assert_eq!(run.failures, 0, "{call:?} failed on {product:?}");
        [
            (format!("{call:?}, {clients} clients: a second"), run.rate),
            (format!("{call:?}, {clients} clients: p99, ms"), run.p99_ms),
        ]
    };
    let mut results = Results::new();
    for clients in [1, 64, 512] {
        results.extend(measure(Call::Put, clients).await);
    }
    results.push((
        "Leader's memory after those, MB".into(),
        servers.megabytes(leader, "VmRSS"),
    ));
    load::fill(&servers, leader).await;
    // Lets both products finish writing in the background.
    tokio::time::sleep(Duration::from_secs(5)).await;
    results.extend(measure(Call::Get, 64).await);
    let delay = watchers::p99_ms(&servers, leader).await;
    results.push(("Put to 1,000 watchers: p99, ms".into(), delay));
    results
}

async fn outages(product: Product) -> Results {
    let equal: &[&str] = match product {
        Product::Etcd => &["--heartbeat-interval", "50", "--election-timeout", "300"],
        Product::Shardwright => &[
            "--heartbeat-interval",
            "50ms",
            "--election-timeout",
            "300ms",
        ],
    };
    let mut results = Results::new();
    for (name, args, signal) in [
        ("Outage after kill -9, ms", &[][..], Signal::KILL),
        ("Outage after kill -9 at 50/300 ms, ms", equal, Signal::KILL),
        ("Outage after SIGTERM, ms", &[][..], Signal::TERM),
    ] {
        results.push((
            name.into(),
            outage::median_ms(Servers::start(product, args).await, signal).await,
        ));
    }
    results
}

async fn soak(duration: Duration) {
    let servers = Servers::start(Product::Shardwright, &[]).await;
    let leader = servers.leader().await;
    let before = servers.term().await;
    let run = load::over_grpc(&servers, leader, Call::Put, 512, duration).await;
    println!(
        "{duration:?} at 512 clients: {} elections, {} failures, {:.0} puts a second, p99 {:.1} ms, peak {:.0} MB",
        servers.term().await - before,
        run.failures,
        run.rate,
        run.p99_ms,
        servers.megabytes(leader, "VmHWM"),
    );
}
