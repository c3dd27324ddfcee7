//! What `--exec` children and hooks are told of splits and merges.

use std::fs;

use crate::harness::*;

/// Writes down what it starts from, commits its channel's number, reports keys, and commits again at SIGTERM.
const CHILD: &str = r#"
trap '"$SW" commit "last$SHARDWRIGHT_CHANNEL"; exit' TERM
echo "$SHARDWRIGHT_RANGE|$SHARDWRIGHT_SUCCEEDS|$SHARDWRIGHT_CHECKPOINT|$SHARDWRIGHT_INHERITED|$SHARDWRIGHT_INHERITED_2" >>"$DIR/child-$SHARDWRIGHT_CHANNEL"
"$SW" commit "first$SHARDWRIGHT_CHANNEL" && "$SW" report --keys a b a && echo ready >&3
while :; do sleep 0.05; done
"#;
const PREPARE_HOOK: &str = r#"echo "$SHARDWRIGHT_RANGE_FIRST $SHARDWRIGHT_SUCCEEDS" >>"$DIR/$SHARDWRIGHT_EVENT-$SHARDWRIGHT_CHANNEL""#;

#[test]
fn commands_must_opt_in_and_then_get_their_range_and_their_predecessors_last_commits() {
    let cluster = Cluster::start(1);
    cluster.run("config set join-window 0s");
    cluster.worker("old", ["--hook", "true"]);
    cluster.wait_for_nodes(1);
    cluster.refuses("collection create books --channels 1 --elastic", "old");
    cluster.terminate("old");

    let mut worker = cluster.command([
        "worker",
        "--id",
        "w1",
        "--ranges",
        "--ready-timeout",
        "1m",
        "--release-timeout",
        "1m",
    ]);
    worker.args(["--exec", CHILD, "--prepare-hook", PREPARE_HOOK]);
    worker
        .env("SW", env!("CARGO_BIN_EXE_shardwright"))
        .env("DIR", cluster.path(""));
    cluster.spawn("w1", worker);
    cluster.run("collection create books --channels 1 --elastic --wait");
    let parents_token = cluster.owners("books")[&0].token;
    cluster.run("channel split books 0 --wait");
    cluster.run("channel merge books 1 2 --wait");

    let first_line = |name: &str| {
        fs::read_to_string(cluster.path(name))
            .unwrap()
            .lines()
            .next()
            .unwrap()
            .to_owned()
    };
    assert_eq!(
        first_line("child-0"),
        "0/1:0000000000000000-ffffffffffffffff|||0|"
    );
    assert_eq!(first_line("prepare-2"), "8000000000000000 0");
    assert_eq!(
        first_line("child-1"),
        "0/1:0000000000000000-7fffffffffffffff|0|last0|1|"
    );
    assert_eq!(
        first_line("child-2"),
        "0/1:8000000000000000-ffffffffffffffff|0|last0|1|"
    );
    // The hexadecimal is "last2".
    let merged = "0/1:0000000000000000-ffffffffffffffff|1 2||2|2 8000000000000000 ffffffffffffffff 6c61737432";
    assert_eq!(first_line("child-3"), merged);
    let late = cluster.attempt(format!(
        "commit late --collection books --channel 0 --owner-token {parents_token}"
    ));
    late.refused("does not own channel 0");
}
