//! `worker --exec` and `worker --hook`.

use rustix::process::{Pid, kill_process, test_kill_process};
use shardwright::testbed::read_log;

use crate::harness::*;

/// A script of three processes. Each ignores SIGTERM, adds its id to `pids`, and writes the time to `beats` until it dies.
/// One has left the process group and lost its parent. All end by themselves when the test's folder is removed.
const IGNORES_SIGTERM: &str = r#"
    trap '' TERM
    beat='echo $$ >> pids; while date +%s%3N >> beats; do sleep 0.02; done'
    (setsid sh -c "$beat" &)
    sh -c "$beat" &
    eval "$beat"
"#;

fn cluster() -> Cluster {
    let cluster = Cluster::start(1);
    cluster.run("config set lease 3s join-window 0s release-delay 0s");
    cluster.run("collection create books --channels 1");
    cluster
}

fn lines(cluster: &Cluster, file: &str) -> Vec<String> {
    Vec::from_iter(read_log(&cluster.path(file)).lines().map(String::from))
}

fn pid(text: &str) -> Pid {
    Pid::from_raw(text.parse().unwrap()).unwrap()
}

/// Ends `w1`'s ownership by `fault`, and checks that no process of its child ran once `w2` owned the channel.
fn check_child_ends_before_next_owner(fault: impl FnOnce(&Cluster)) -> (Cluster, u64) {
    let cluster = cluster();
    cluster.worker("w1", ["--exec", IGNORES_SIGTERM]);
    until("three processes", || lines(&cluster, "pids").len() == 3);
    cluster.worker("w2", "");
    cluster.wait_for_nodes(2);
    fault(&cluster);

    let handed_over_at = eventually("the next owner", || cluster.events("w2").pop()).at_ms;
    for process in lines(&cluster, "pids") {
        assert!(
            test_kill_process(pid(&process)).is_err(),
            "process {process} is still there"
        );
    }
    let last_beat = lines(&cluster, "beats")
        .iter()
        .map(|beat| beat.parse::<u64>().unwrap())
        .max()
        .unwrap();
    assert!(last_beat <= handed_over_at);
    (cluster, last_beat)
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs setsid and GNU date")]
fn a_child_that_ignores_sigterm_is_gone_before_a_drain_hands_its_channel_over() {
    check_child_ends_before_next_owner(|cluster| cluster.terminate("w1"));
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs setsid and GNU date")]
fn the_child_of_a_killed_worker_is_gone_before_the_next_owner_starts() {
    check_child_ends_before_next_owner(|cluster| cluster.kill("w1"));
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs setsid and GNU date")]
fn the_child_of_a_frozen_worker_is_gone_before_the_lease_ends() {
    let (cluster, last_beat) = check_child_ends_before_next_owner(|cluster| cluster.freeze("w1"));
    cluster.thaw("w1");
    let lost = eventually("the loss", || {
        cluster.events("w1").into_iter().find(|e| e.event == "lost")
    });
    assert!(last_beat < lost.at_ms, "{last_beat} {lost:?}");
}

#[test]
fn a_child_outlives_many_renewals_and_has_time_to_finish_after_sigterm() {
    let cluster = cluster();
    let script = r#"echo noise; sh -c 'trap "sleep 0.3; echo saved >> notes; exit" TERM; echo started >> notes; while sleep 0.05; do :; done'; true"#;
    cluster.worker("w1", ["--exec", script]);
    until("the child", || !lines(&cluster, "notes").is_empty());
    throughout(std::time::Duration::from_secs(4), || {
        assert_eq!(lines(&cluster, "notes"), ["started"])
    });
    cluster.terminate("w1");
    assert_eq!(lines(&cluster, "notes"), ["started", "saved"]);
    let events = Vec::from_iter(cluster.events("w1").into_iter().map(|event| event.event));
    assert_eq!(events, ["acquired", "released"]);
    assert!(cluster.log("w1").contains("noise"));
}

#[test]
fn a_crashed_child_restarts_with_back_off_and_every_child_starts_from_the_last_commit() {
    let cluster = cluster().client_env("BINARY", env!("CARGO_BIN_EXE_shardwright"));
    let script = r#"
        echo "$SHARDWRIGHT_NODE $SHARDWRIGHT_COLLECTION $SHARDWRIGHT_CHANNEL $SHARDWRIGHT_OWNER_TOKEN $SHARDWRIGHT_CHECKPOINT" >> starts
        [ ${#SHARDWRIGHT_CHECKPOINT} -lt 18 ] || exec sleep 600
        "$BINARY" commit "$SHARDWRIGHT_CHECKPOINT"'$(id);'
        exit 3
    "#;
    cluster.worker("w1", ["--exec", script]);
    until("four starts", || lines(&cluster, "starts").len() == 4);
    let token = eventually("the event", || cluster.events("w1").first()?.token);
    assert_eq!(
        lines(&cluster, "starts"),
        [0, 1, 2, 3].map(|commits| format!("w1 books 0 {token} {}", "$(id);".repeat(commits)))
    );
    for pause in ["100ms", "200ms", "400ms"] {
        let line = format!("(exit status: 3); restarting it in {pause}");
        cluster.wait_for_log("w1", &line);
    }

    cluster.terminate("w1");
    cluster.worker("w2", ["--exec", script]);
    let start = eventually("the next owner's child", || {
        lines(&cluster, "starts").get(4).cloned()
    });
    assert!(
        start.starts_with("w2 books 0 ") && start.ends_with(&"$(id);".repeat(3)),
        "{start}"
    );
    cluster.refuses(
        format!("commit late --collection books --channel 0 --owner-token {token}"),
        "token",
    );
    cluster.terminate("w2");
}

#[test]
fn a_child_that_keeps_crashing_fails_its_channel_which_goes_to_another_node() {
    let cluster = cluster();
    let hook = "echo $SHARDWRIGHT_EVENT >> calls";
    cluster.worker(
        "w1",
        ["--hook", hook, "--exec", "echo child >> calls; exit 9"],
    );
    cluster.wait_for_output(
        "explain books --channel 0",
        "(exit status: 9), 3 times in a row",
    );
    assert_eq!(
        lines(&cluster, "calls")[..5],
        ["load", "child", "child", "child", "release"]
    );
    cluster.worker("w2", ["--exec", "exec sleep 600"]);
    until("the other node", || !cluster.events("w2").is_empty());
}

#[test]
fn a_serving_child_that_starts_to_crash_fails_its_channel_but_one_that_exits_0_does_not() {
    let cluster = cluster();
    let script = r#"
        echo $SHARDWRIGHT_OWNER_TOKEN >> starts
        case $(($(wc -l < starts))) in 1|4) exit 0;; *) exit 9;; esac
    "#;
    cluster.worker("w1", ["--exec", script]);
    cluster.wait_for_output("events", "(exit status: 9), 3 times in a row");
    let events = eventually("two events", || {
        Some(cluster.events("w1")).filter(|all| all.len() >= 2)
    });
    assert_eq!(
        [&events[0].event, &events[1].event],
        ["acquired", "released"]
    );
    let token = events[0].token.unwrap().to_string();
    let starts = lines(&cluster, "starts");
    assert_eq!(starts.iter().filter(|start| **start == token).count(), 7);
}

#[test]
fn a_channel_is_served_only_once_its_child_says_that_it_is_ready() {
    let cluster = cluster();
    let script = r#"
        echo waiting > notes
        while [ -e notes ] && [ ! -e go ]; do sleep 0.02; done
        echo >&"$SHARDWRIGHT_READY_FD"; sleep 0.1; echo again >&3; echo alive >> notes
        exec sleep 600
    "#;
    cluster.worker("w1", ["--ready-timeout", "5m", "--exec", script]);
    until("the child", || !lines(&cluster, "notes").is_empty());
    assert!(!cluster.attempt("wait --timeout 1s").succeeded());
    cluster.write("go", "");
    cluster.run("wait");
    until("the child to go on", || {
        lines(&cluster, "notes") == ["waiting", "alive"]
    });
}

#[test]
fn a_child_that_is_not_ready_in_time_is_stopped_and_fails_its_channel() {
    let cluster = cluster();
    let script = "echo $$ >> pids; exec sleep 600";
    cluster.worker("w1", ["--ready-timeout", "1s", "--exec", script]);
    let child = eventually("the child", || lines(&cluster, "pids").first().cloned());
    cluster.wait_for_output(
        "explain books --channel 0",
        "did not signal readiness within 1s",
    );
    until("its end", || test_kill_process(pid(&child)).is_err());
}

#[test]
fn a_child_whose_guard_is_killed_is_replaced_and_never_runs_twice() {
    let cluster = cluster();
    let script = "echo $PPID >> guards; while echo $$ >> beats; do sleep 0.02; done";
    cluster.worker("w1", ["--exec", script]);
    until("the first child", || !lines(&cluster, "beats").is_empty());
    kill_process(pid(&lines(&cluster, "guards")[0]), Signal::KILL).unwrap();
    let first = lines(&cluster, "beats").remove(0);
    until("the second child", || {
        let beats = lines(&cluster, "beats");
        beats.iter().filter(|beat| **beat != first).count() > 10
    });
    cluster.terminate("w1");
    let mut turns = lines(&cluster, "beats");
    turns.dedup();
    assert_eq!(turns.len(), 2, "{turns:?}");
}

#[test]
fn a_hook_sees_each_load_and_release_and_its_failure_is_a_failed_load() {
    let cluster = cluster();
    cluster.run("segment add books --channel 0 s1:10");
    let hook = r#"
        [ "$SHARDWRIGHT_SEGMENT" != s1 ] || [ -e fixed ] || exit 7
        echo "$SHARDWRIGHT_EVENT $SHARDWRIGHT_KIND $SHARDWRIGHT_COLLECTION/$SHARDWRIGHT_CHANNEL/$SHARDWRIGHT_SEGMENT" >> calls
    "#;
    cluster.worker("w1", ["--hook", hook]);
    cluster.run("collection load books");
    cluster.wait_for_output("explain books --segment s1", "exit status: 7");
    let events = cluster.events("w1");
    assert!(events.iter().all(|event| event.kind != "segment"));

    cluster.write("fixed", "");
    cluster.run("wait");
    cluster.terminate("w1");
    let mut calls = lines(&cluster, "calls");
    calls.sort();
    let expected = ["load", "release"].map(|event| {
        ["owner books/0/", "reader books/0/", "segment books/0/s1"]
            .map(|item| format!("{event} {item}"))
    });
    assert_eq!(calls, expected.concat());
}

#[test]
fn one_script_under_set_u_serves_as_hook_and_as_child() {
    let cluster = cluster();
    let script = r#"
        set -u
        echo "event=$SHARDWRIGHT_EVENT" >> calls
        [ -n "$SHARDWRIGHT_EVENT" ] || exec sleep 600
    "#;
    cluster.worker("w1", ["--hook", script, "--exec", script]);
    until("the child", || lines(&cluster, "calls").len() == 2);
    cluster.terminate("w1");
    assert_eq!(
        lines(&cluster, "calls"),
        ["event=load", "event=", "event=release"]
    );
}

#[test]
fn a_hook_that_hangs_is_killed_when_its_load_is_cancelled() {
    let cluster = cluster();
    cluster.worker("w1", ["--hook", "echo $$ >> pids; exec sleep 600"]);
    let hook = eventually("the hook", || lines(&cluster, "pids").pop());
    cluster.run("collection drop books");
    until("the hook's end", || test_kill_process(pid(&hook)).is_err());
    assert_eq!(cluster.events("w1"), []);
}

#[test]
fn a_child_commits_with_its_workers_credential_after_the_only_given_member_has_died() {
    const TOKEN: &str = "admin-0123456789abcdef";
    let cluster = Cluster::new(3)
        .server_args("--tokens-file tokens")
        .client_env("SHARDWRIGHT_TOKEN", TOKEN);
    let tokens = format!("admin {TOKEN}\npeer peer-0123456789abcdef\n");
    cluster.write("tokens", tokens);
    cluster.write("token", TOKEN);
    let cluster = cluster.started();
    cluster.run("config set join-window 0s");
    cluster.run("collection create books --channels 1");

    let script = r#"
        echo started > notes
        while [ -e notes ] && [ ! -e go ]; do sleep 0.02; done
        cd / && "$BINARY" commit done
    "#;
    let given = cluster.followers().remove(0);
    let mut worker = cluster.command("--token-file token worker --json --id w1");
    worker
        .args(["--endpoints", &cluster.address(&given), "--exec", script])
        .env_remove("SHARDWRIGHT_TOKEN")
        .env("BINARY", env!("CARGO_BIN_EXE_shardwright"));
    cluster.spawn("w1", worker);
    until("the child", || !lines(&cluster, "notes").is_empty());

    cluster.kill(&given);
    cluster.write("go", "");
    cluster.wait_for_log("w1", "is at version");
}
