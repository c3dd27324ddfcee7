//! `worker --release-timeout`, with `--exec` children.

use rustix::process::{Pid, test_kill_process};
use shardwright::testbed::read_log;

use crate::harness::*;

const IGNORES_SIGTERM: &str = r#"
    trap 'echo > terminated' TERM
    echo $$ > started
    while [ -e started ]; do sleep 0.02; done
"#;

/// `w1` runs `script` for the one channel, and `w2` could take over.
fn cluster(timeout: &str, script: &str) -> Cluster {
    let cluster = Cluster::start(1).client_env("BINARY", env!("CARGO_BIN_EXE_shardwright"));
    cluster.run("config set lease 3s join-window 0s");
    cluster.run("collection create books --channels 1");
    let flags = ["--drain-timeout", "1s", "--release-timeout", timeout];
    cluster.worker("w1", [&flags[..], &["--exec", script][..]].concat());
    until("the child", || {
        !read_log(&cluster.path("started")).is_empty()
    });
    cluster.worker("w2", "");
    cluster.wait_for_nodes(2);
    cluster
}

/// Returns when the next owner started.
fn check_child_is_gone_before_next_owner(cluster: &Cluster) -> u64 {
    let next = eventually("the next owner", || cluster.events("w2").pop());
    let child = read_log(&cluster.path("started")).trim().parse().unwrap();
    assert!(test_kill_process(Pid::from_raw(child).unwrap()).is_err());
    next.at_ms
}

#[test]
fn a_child_finishes_and_commits_after_more_than_a_lease_and_the_drain_timeout() {
    let script = r#"
        trap 'sleep 4; "$BINARY" commit finished && echo > committed; exit' TERM
        echo $$ > started
        while [ -e started ]; do sleep 0.02; done
    "#;
    let cluster = cluster("10m", script);
    cluster.terminate("w1");
    assert!(cluster.path("committed").exists());
    assert_eq!(count(&cluster.events("w1"), "released"), 1);
    check_child_is_gone_before_next_owner(&cluster);
}

#[test]
fn a_child_that_overruns_is_killed_before_the_next_owner_starts() {
    let cluster = cluster("4s", IGNORES_SIGTERM);
    let began = now_ms();
    cluster.run("node drain w1");
    assert!(check_child_is_gone_before_next_owner(&cluster) >= began + 4000);
    cluster.wait_for_log("w1", "(--release-timeout)");
}

#[test]
fn the_child_of_a_worker_that_freezes_during_a_release_is_killed_with_the_lease() {
    let cluster = cluster("10m", IGNORES_SIGTERM);
    cluster.run("node drain w1");
    until("SIGTERM", || cluster.path("terminated").exists());
    cluster.freeze("w1");
    check_child_is_gone_before_next_owner(&cluster);
}

#[test]
fn a_release_hook_that_overruns_a_timeout_shorter_than_the_lease_loses_the_channel() {
    let cluster = Cluster::start(1);
    cluster.run("config set lease 1h join-window 0s");
    cluster.run("collection create books --channels 1");
    let hook = "while [ -e hold ]; do sleep 0.02; done";
    cluster.worker("w1", ["--release-timeout", "200ms", "--hook", hook]);
    until("an owner", || count(&cluster.events("w1"), "acquired") == 1);
    cluster.worker("w2", "");
    cluster.wait_for_nodes(2);
    cluster.write("hold", "");
    cluster.run("node drain w1");
    until("the next owner", || {
        count(&cluster.events("w2"), "acquired") == 1
    });
    until("the loss", || count(&cluster.events("w1"), "lost") == 1);
    std::fs::remove_file(cluster.path("hold")).unwrap();
}
