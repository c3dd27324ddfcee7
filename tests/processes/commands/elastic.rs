//! `channel split|merge|cancel`, `collection reshard`, `--auto-split` and `locate`.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::harness::*;

const KEYS: &str = "alice bob carol dave erin frank grace heidi ivan judy mallory oscar";

fn started(members: usize, worker_args: &str) -> Cluster {
    let cluster = Cluster::start(members);
    cluster.run("config set join-window 0s");
    cluster.run("config set release-delay 0s");
    cluster.write("loads.json", "{}");
    cluster.workers(3, worker_args);
    cluster
}

fn numbers(cluster: &Cluster) -> Value {
    column(&cluster.json("routes books")["channels"], "channel")
}

/// Each key's channel is the one whose range holds its hash, and its node is that channel's owner.
fn assert_keys_are_located(cluster: &Cluster) {
    let routes = cluster.json("routes books");
    for location in rows(&cluster.json(format!("locate books {KEYS}"))) {
        let hash = shardwright::client::hash_of(location["key"].as_str().unwrap().as_bytes());
        let holds = |route: &&Value| {
            let end = |name: &str| {
                u64::from_str_radix(route["range"][name].as_str().unwrap(), 16).unwrap()
            };
            route["range"]["root"] == hash % 2 && (end("first")..=end("last")).contains(&hash)
        };
        let holders = Vec::from_iter(rows(&routes["channels"]).iter().filter(holds));
        assert_eq!(holders.len(), 1);
        assert_eq!(
            [&location["channel"], &location["node"]],
            [&holders[0]["channel"], &holders[0]["owner"]["node"]]
        );
    }
}

#[test]
fn a_loaded_collection_becomes_elastic_splits_and_merges_with_its_checkpoints() {
    let cluster = started(1, "");
    cluster.run("collection create books --channels 2");
    cluster.run("collection load books --wait");
    cluster.refuses("channel split books 0", "is not elastic");
    let (located, owners) = (
        cluster.json(format!("locate books {KEYS}")),
        cluster.owners("books"),
    );
    cluster.background("watcher", "routes books --watch --json");
    cluster.run("collection alter books --elastic --wait");
    // The request of a router that does not follow ranges: only the collection's name.
    let old_router = cluster
        .http("m1")
        .call("/shardwright.v1.Placement/GetRoutes", b"\x0a\x05books");
    assert_eq!(old_router.unwrap().code(), tonic::Code::FailedPrecondition);
    assert_eq!(
        (
            cluster.json(format!("locate books {KEYS}")),
            cluster.owners("books")
        ),
        (located, owners.clone())
    );

    let commit = |channel: u64, token: u64, text: &str| {
        format!("commit {text} --collection books --channel {channel} --owner-token {token}")
    };
    cluster.run(commit(0, owners[&0].token, "parent"));
    cluster.run("channel split books 0 --dry-run");
    cluster.run("channel split books 0 --wait");
    assert_eq!(numbers(&cluster), json!([1, 2, 3]));
    assert_keys_are_located(&cluster);
    let children = cluster.owners("books");
    assert!(children[&2].node == owners[&0].node && children[&3].node != owners[&0].node);
    assert_eq!(
        column(&cluster.json("channel list books"), "checkpoint"),
        json!(["", "parent", "parent"])
    );
    cluster.refuses(commit(0, owners[&0].token, "late"), "does not own");
    cluster.refuses("channel split books 0", "is retired");
    cluster.refuses("channel merge books 1 2", "not neighbours");

    cluster.run(commit(3, children[&3].token, "upper"));
    cluster.run("channel merge books 3 2 --wait");
    let merged = &cluster.json("channel list books")[1];
    assert_eq!(
        column(&merged["inherited"], "checkpoint"),
        json!(["parent", "upper"])
    );
    assert_keys_are_located(&cluster);
    let history = cluster.json("history --collection books");
    for (kind, command) in [
        ("split", "channel split books 0"),
        ("merged", "channel merge books 3 2"),
    ] {
        let cause = row(&history, "kind", kind)["cause"]["message"].to_string();
        assert!(cause.contains(command), "{cause}");
    }
    assert!(
        rows(&history)
            .iter()
            .all(|event| event["cause"]["kind"] != "unknown"),
        "{history}"
    );
    let expected = cluster.json("routes books")["channels"].clone();
    until("the watcher has the same routes", || {
        let last = cluster
            .output("watcher")
            .lines()
            .last()
            .map(serde_json::from_str::<Value>);
        last.is_some_and(|routes| routes.unwrap()["channels"] == expected)
    });
}

#[test]
fn a_reshard_shows_its_progress_outlasts_the_leader_and_can_be_changed() {
    let cluster = started(3, "");
    cluster.write(
        "books.toml",
        "[collections.books]\nchannels = 2\nelastic = true\n",
    );
    cluster.run("apply -f books.toml --wait");
    cluster.refuses("collection reshard books --channels 1", "can't have fewer");
    ["w1", "w2", "w3"]
        .iter()
        .for_each(|node| drop(cluster.run(["node", "cordon", node])));
    cluster.run("collection reshard books --channels 30");
    assert_eq!(
        cluster.json("collection show books")["reshard"],
        json!({"from": 2, "to": 30})
    );
    cluster.wait_for_output("explain books", "channel 0 is splitting into 2 and 3");
    cluster.refuses("channel split books 1", "being resharded");

    cluster.kill(&cluster.leader());
    cluster.leader();
    cluster.run("collection reshard books --channels 13");
    ["w1", "w2", "w3"]
        .iter()
        .for_each(|node| drop(cluster.run(["node", "uncordon", node])));
    cluster.run("wait books");
    let shown = cluster.json("collection show books");
    assert_eq!(
        [
            &shown["channels"],
            &shown["current_channels"],
            &shown["reshard"]
        ],
        [&json!(2), &json!(13), &Value::Null]
    );
    assert_keys_are_located(&cluster);
    cluster.run("apply -f books.toml");
    cluster.run("collection reshard books --channels 2 --wait");
    assert_eq!(cluster.owners("books").len(), 2);
}

#[test]
fn a_worker_that_has_not_opted_in_blocks_the_change_and_later_gets_nothing() {
    let cluster = started(1, "");
    cluster.worker("old", ["--exec", "exec sleep 600"]);
    cluster.wait_for_nodes(4);
    cluster.refuses(
        "collection create books --channels 8 --elastic",
        "worker old",
    );
    cluster.refuses(
        "collection create books --channels 8 --auto-split",
        "needs an elastic collection",
    );
    cluster.terminate("old");
    cluster.wait_for_nodes(3);
    cluster.run("collection create books --channels 8 --elastic");
    cluster.restart("old");
    cluster.wait_for_nodes(4);
    cluster.run("wait");
    assert!(
        cluster
            .owners("books")
            .values()
            .all(|owner| owner.node != "old")
    );
    assert!(cluster.run("explain books").contains("get none of it: old"));
}

#[test]
fn auto_split_spreads_a_hot_channel_and_merges_it_when_it_is_idle() {
    let cluster = started(1, "--loads loads.json");
    cluster.run("config set load-half-life 500ms");
    cluster
        .run("collection create books --channels 1 --elastic --auto-split --max-channels 3 --wait");
    let report = |loads: &[f64]| {
        let loads = loads
            .iter()
            .enumerate()
            .map(|(channel, cpu)| (format!("books/{channel}"), json!({"cpu": cpu})));
        cluster.write("loads.json", Value::from_iter(loads).to_string());
    };
    report(&[90.0, 60.0, 30.0, 30.0, 30.0]);
    until("three nodes own a channel each", || {
        BTreeSet::from_iter(
            cluster
                .owners("books")
                .into_values()
                .map(|owner| owner.node),
        )
        .len()
            == 3
    });
    assert_eq!(numbers(&cluster), json!([2, 3, 4]));
    assert!(cluster.run("events").contains("its load blocked balance"));
    report(&[0.0; 9]);
    until("two have merged", || rows(&numbers(&cluster)).len() < 3);
}
