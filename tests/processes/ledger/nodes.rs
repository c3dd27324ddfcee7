//! Starts the example's processes.

use std::collections::BTreeSet;
use std::env;
use std::process::Command;

use clap::Parser;

use super::example;
use crate::harness::*;

pub const NODES: [&str; 4] = ["a", "b", "c", "d"];
/// Cargo builds no example for a filtered test run, so each node runs `TEST` of this binary again, with the
/// example's arguments in this variable.
const EXAMPLE_ARGS: &str = "LEDGER_NODE_ARGS";
const TEST: &str =
    "ledger::changes::no_query_fails_through_planned_changes_and_sums_stay_exact_through_faults";

/// Returns whether this process was started to be the example, which has then ended.
pub fn run_example_if_asked() -> bool {
    let run = |args: String| example::run(example::Args::parse_from(args.to_args())).unwrap();
    env::var(EXAMPLE_ARGS).map(run).is_ok()
}

pub fn start_node(cluster: &Cluster, id: &str, flags: &str) {
    start_example(cluster, id, &format!("node --id {id} {flags}"));
}

/// `LEDGER` may name a built example to run instead.
pub fn start_example(cluster: &Cluster, id: &str, args: &str) {
    let endpoints = cluster.endpoints().join(",");
    let args = format!("--dir data --endpoints {endpoints} {args}");
    let mut command;
    if let Some(path) = env::var_os("LEDGER") {
        command = Command::new(path);
        command.args(args.to_args());
    } else {
        command = Command::new(env::current_exe().unwrap());
        command.args([TEST, "--exact", "--nocapture"]);
        command.env(EXAMPLE_ARGS, format!("ledger {args}"));
    }
    command.current_dir(cluster.path(""));
    cluster.spawn(id, command);
}

/// The layout without the segments, which come and go under load.
pub fn owners_and_readers(cluster: &Cluster) -> BTreeSet<String> {
    let mut layout = cluster.layout();
    layout.retain(|line| !line.starts_with("\"segment"));
    layout
}
