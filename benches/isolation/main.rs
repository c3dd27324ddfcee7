//! What one large request, one large fault or an overload costs everyone else.
//!
//! `cargo bench --bench isolation -- --help` lists the scenarios. docs/performance.md has the results.

mod bystanders;
#[path = "../common/mod.rs"]
mod common;
mod keys;
mod overload;
mod placement;

use bystanders::Bystanders;
use clap::{Parser, ValueEnum};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Args {
    #[arg(default_values = ["delete", "revoke", "reads", "puts", "placement"])]
    scenarios: Vec<Scenario>,
    /// Keys, or assignments
    #[arg(long, default_value_t = 1_000_000)]
    size: u32,
    /// The benchmark ends its members and fails if one takes more memory than this
    #[arg(long, value_name = "MB", default_value_t = 3_000.0)]
    memory_cap: f64,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Scenario {
    /// A range delete of all the keys
    Delete,
    /// Revoking a lease that holds all the keys
    Revoke,
    /// 50 reads of 50 MB at once
    Reads,
    /// 1,000 puts of 1 MB at once
    Puts,
    /// The death of a node with a tenth of a collection's assignments, and releasing and dropping the collection
    Placement,
}

#[tokio::main]
async fn main() {
    let args = Args::parse();
    for scenario in args.scenarios {
        let bench = Bystanders::start().await;
        let run = async {
            match scenario {
                Scenario::Delete => keys::delete(&bench, args.size).await,
                Scenario::Revoke => keys::revoke(&bench, args.size).await,
                Scenario::Reads => overload::reads(&bench).await,
                Scenario::Puts => overload::puts(&bench).await,
                Scenario::Placement => placement::run(&bench, args.size).await,
            }
        };
        tokio::select! {
            () = run => {}
            () = bench.wait_for_memory_above(args.memory_cap) => panic!("a member passed the cap on memory"),
        }
    }
}
