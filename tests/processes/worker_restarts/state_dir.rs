//! `worker --state-dir`. Leases here outlast the tests, so only a proof can end one.

use std::fs;
use std::time::Duration;

use crate::harness::*;

const NO_PROOF: &str = "no proof that the node's last process is gone";

fn cluster() -> Cluster {
    let cluster = Cluster::start(1);
    cluster.run("config set lease 1h join-window 0s");
    cluster.run("collection create books --channels 4");
    cluster
}

fn acquired(cluster: &Cluster, process: &str) -> usize {
    count(&cluster.events(process), "acquired")
}

/// Starts `w1`, and waits until it owns every channel and is on record.
fn start_first(cluster: &Cluster, args: impl Args) {
    cluster.worker("w1", args);
    until("four owners and a record", || {
        let record = fs::read_to_string(cluster.path("state/w1.lock"));
        acquired(cluster, "w1") == 4 && record.is_ok_and(|record| record.contains("incarnation"))
    });
}

/// Starts another process for `w1`, and checks that it is registered, says `why`, and owns nothing.
#[track_caller]
fn check_second_waits(cluster: &Cluster, dir: &str, why: &str) {
    let mut command = cluster.worker_command("w1");
    command.args(["--state-dir", dir]);
    cluster.spawn("second", command);
    cluster.wait_for_log(
        "second",
        &format!("{NO_PROOF}, so any lease that it has must run out: {why}"),
    );
    cluster.wait_for_output("events", "it has restarted");
    throughout(Duration::from_millis(500), || {
        assert_eq!(acquired(cluster, "second"), 0)
    });
}

#[test]
fn crashed_nodes_get_their_own_channels_back_with_no_lease_or_join_window() {
    let cluster = cluster();
    cluster.worker(
        "w",
        [
            "--count",
            "2",
            "--state-dir",
            "state",
            "--exec",
            "exec sleep 600",
        ],
    );
    cluster.wait_for_nodes(2);
    cluster.run("wait");
    cluster.run("config set join-window 1m");
    let before = cluster.owners("books");
    cluster.kill("w");
    let printed = acquired(&cluster, "w");
    cluster.restart("w");
    until("four owners", || acquired(&cluster, "w") == printed + 4);
    cluster.run("wait");
    for (channel, owner) in cluster.owners("books") {
        let old = &before[&channel];
        assert!(owner.node == old.node && owner.token > old.token);
        let late = format!("commit late --collection books --channel {channel}");
        cluster.refuses(format!("{late} --owner-token {}", old.token), "token");
    }
}

#[test]
fn from_the_third_crash_in_a_row_other_nodes_take_over_at_once_and_a_lone_node_still_serves() {
    let cluster = cluster();
    start_first(&cluster, "--state-dir state");
    let crash = || {
        cluster.kill("w1");
        let before = acquired(&cluster, "w1");
        cluster.restart("w1");
        before
    };
    for _ in 0..3 {
        let before = crash();
        until("four owners", || acquired(&cluster, "w1") == before + 4);
    }
    cluster.worker("w2", "");
    cluster.wait_for_nodes(2);
    cluster.run("wait");
    assert_eq!(acquired(&cluster, "w2"), 2);
    crash();
    until("w2 to own all", || acquired(&cluster, "w2") == 4);
}

#[test]
fn a_frozen_predecessor_proves_nothing_until_it_is_killed() {
    let cluster = cluster();
    start_first(&cluster, "--state-dir state");
    cluster.freeze("w1");
    check_second_waits(&cluster, "state", "an earlier process");
    cluster.kill("w1");
    until("the proof", || acquired(&cluster, "second") == 4);
}

#[test]
fn a_childs_descendant_or_a_hook_that_outlives_the_worker_holds_the_lock() {
    let stays = "trap '' TERM; echo >> started; while [ -e stay ]; do sleep 0.02; done";
    let descendant = format!("(setsid sh -c \"{stays}\" &); exec sleep 600");
    let hook = format!("({stays}) &");
    for (flag, script) in [("--exec", descendant), ("--hook", hook)] {
        let cluster = cluster();
        cluster.write("stay", "");
        start_first(&cluster, ["--state-dir", "state", flag, &script]);
        until("a process", || cluster.path("started").exists());
        cluster.kill("w1");
        check_second_waits(&cluster, "state", "an earlier process");
        fs::remove_file(cluster.path("stay")).unwrap();
        until("the proof", || acquired(&cluster, "second") == 4);
    }
}

#[test]
fn a_copied_directory_or_another_boot_proves_nothing() {
    let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    for (dir, boot, why) in [
        (
            "copy",
            boot_id.trim(),
            "the record was written to another file",
        ),
        (
            "state",
            "earlier",
            "the record was written on another machine",
        ),
    ] {
        let cluster = cluster();
        start_first(&cluster, "--state-dir state");
        cluster.kill("w1");
        let record = fs::read_to_string(cluster.path("state/w1.lock")).unwrap();
        fs::create_dir_all(cluster.path(dir)).unwrap();
        let record = record.replace(boot_id.trim(), boot);
        fs::write(cluster.path(dir).join("w1.lock"), record).unwrap();
        check_second_waits(&cluster, dir, why);
    }
}

#[test]
fn a_true_proof_leaves_the_lease_of_the_same_id_on_another_machine() {
    let cluster = cluster();
    start_first(&cluster, "--state-dir state");
    cluster.terminate("w1");
    cluster.spawn("elsewhere", cluster.worker_command("w1"));
    until("four owners", || acquired(&cluster, "elsewhere") == 4);
    cluster.kill("elsewhere");
    cluster.restart("w1");
    cluster.wait_for_log("w1", "last process here is gone");
    until("the registration", || {
        cluster.run("events").matches("it has restarted").count() == 2
    });
    throughout(Duration::from_millis(500), || {
        assert_eq!(acquired(&cluster, "w1"), 4)
    });
}

#[test]
fn a_directory_that_cannot_be_made_is_refused() {
    let cluster = Cluster::start(1);
    cluster.write("file", "");
    cluster.refuses(
        "worker --id w1 --state-dir file/state",
        "can't use the state directory",
    );
}
