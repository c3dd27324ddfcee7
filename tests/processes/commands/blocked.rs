//! What users are told when placement can't do as they ask.

use serde_json::json;

use crate::harness::*;

/// `books`, with 2 channels, loaded once.
fn serving(workers: usize) -> Cluster {
    let cluster = Cluster::start(1);
    cluster.run("config set join-window 0s release-delay 100ms");
    cluster.workers(workers, "");
    cluster.run("collection create books --channels 2");
    cluster.run("segment add books --channel 0 a:100 b:100");
    cluster.run("collection load books --wait");
    cluster
}

#[test]
fn a_drain_says_when_it_is_over_and_when_it_cannot_be_and_a_stop_logs_the_routes_that_go() {
    let cluster = serving(2);
    let said = cluster.run("node drain w2 --wait");
    assert!(said.contains("is drained"), "{said}");
    let w2 = row(&cluster.json("node list"), "id", "w2");
    assert_eq!(
        (&w2["state"], &w2["drained"]),
        (&json!("draining"), &json!(true))
    );
    assert!(cluster.run("node list").contains("drained"));

    let preview = cluster.attempt("node drain w1 --dry-run");
    assert!(
        preview
            .stdout
            .contains("0 moves, and would not take full effect"),
        "{preview:#?}"
    );
    for words in [
        "w1 can't be emptied",
        "segment a in replica 1 has to leave w1",
    ] {
        assert!(preview.stderr.contains(words), "{preview:#?}");
    }

    cluster.terminate("w2");
    assert!(!cluster.log("w2").contains("not handed over"));
    until("w2 to be down", || {
        row(&cluster.json("node list"), "id", "w2")["state"] == "down"
    });
    cluster.refuses(
        "node undrain w2 --wait --timeout 2s",
        "node w2 is still down",
    );

    cluster.terminate("w1");
    assert!(cluster.log("w1").contains("not handed over"));
    cluster.wait_for_log("m1", "channels_losing_their_last_complete_route=2");
}

#[test]
fn a_replica_with_only_cordoned_nodes_is_waiting_and_says_why() {
    let cluster = serving(1);
    cluster.run("collection release books --wait");
    cluster.run("checker disable segment");
    cluster.run("collection load books");
    let waits_for = |cause: &str| {
        until(cause, || {
            let replica = cluster.json("replica list books")[0].clone();
            let reason = replica["reason"].as_str().unwrap_or_default();
            replica["state"] == "waiting" && reason.contains(cause)
        });
        assert!(cluster.run("replica list books").contains(cause));
    };
    waits_for("the segment checker is disabled");
    cluster.run("node cordon w1");
    cluster.run("checker enable segment");
    waits_for("all its nodes are cordoned (w1)");
    cluster.run("node uncordon w1 --wait");
    assert_eq!(cluster.json("replica list books")[0]["state"], "serving");
}

#[test]
fn failed_loads_leave_the_metrics_with_their_node() {
    let cluster = serving(1);
    let caller = cluster.http("m1");
    let none_fails = || {
        caller
            .page("/metrics")
            .contains("shardwright_assignments_failing 0")
    };
    cluster.worker("w2", "--hook false");
    until("a load to fail", || !none_fails());
    cluster.run("node remove w2");
    until("the failures to clear", none_fails);
}
