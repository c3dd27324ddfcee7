//! What one large request, one large fault or an overload costs everyone else.
//!
//! `cargo bench --bench isolation -- --help` lists the trials. docs/performance.md has the results.

mod cluster;
#[path = "../common/mod.rs"]
mod common;
mod keys;
mod overload;
mod placement;

use clap::{Parser, ValueEnum};
use cluster::Cluster;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Args {
    #[arg(default_values = ["delete", "revoke", "reads", "puts", "placement"])]
    trials: Vec<Trial>,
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
enum Trial {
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
    for trial in args.trials {
        let cluster = Cluster::start().await;
        let run = async {
            match trial {
                Trial::Delete => keys::delete(&cluster, args.size).await,
                Trial::Revoke => keys::revoke(&cluster, args.size).await,
                Trial::Reads => overload::reads(&cluster).await,
                Trial::Puts => overload::puts(&cluster).await,
                Trial::Placement => placement::run(&cluster, args.size).await,
            }
        };
        tokio::select! {
            () = run => {}
            () = cluster.memory_passes(args.memory_cap) => panic!("a member passed the cap on memory"),
        }
    }
}
