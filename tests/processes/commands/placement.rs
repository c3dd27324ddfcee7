//! Replicas, groups, segments and the balancer, through each of their commands.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::harness::*;

/// `books`, with 2 channels and 8 segments, loaded once.
fn serving(members: usize, workers: usize, worker_args: &str) -> Cluster {
    let cluster = Cluster::start(members);
    cluster.run("config set join-window 0s release-delay 100ms");
    cluster.workers(workers, worker_args);
    cluster.run("collection create books --channels 2");
    cluster.run("segment add books --channel 0 a:100 b:100 c:100 d:100");
    cluster.run("segment add books --channel 1 e:100 f:100 g:100 h:100");
    cluster.run("collection load books --wait");
    cluster
}

fn replicas(cluster: &Cluster, key: &str) -> Value {
    column(&cluster.json("replica list books"), key)
}

fn watch(cluster: &Cluster) {
    cluster.background("router", "routes books --watch --json --timeout 60s");
    until("the first routes", || !cluster.output("router").is_empty());
}

/// Checks that the watcher never saw a channel without a complete route, and returns all that it saw.
fn watched_routes(cluster: &Cluster) -> Vec<Value> {
    let version = cluster.json("routes books")["version"].as_u64();
    let tables = || {
        let output = cluster.output("router");
        let parse = |line| serde_json::from_str::<Value>(line).unwrap();
        Vec::from_iter(output.lines().map(parse))
    };
    let now = cluster.json("routes books")["channels"].clone();
    until("the watcher to catch up", || {
        tables()
            .last()
            .is_some_and(|last| last["version"].as_u64() >= version || last["channels"] == now)
    });
    let mut routes = Vec::new();
    for table in tables() {
        for channel in rows(&table["channels"]) {
            assert_ne!(channel["readers"], json!([]), "a gap in {table}");
            routes.extend_from_slice(rows(&channel["readers"]));
        }
    }
    routes
}

#[test]
fn replicas_change_in_each_of_four_ways_with_no_gap_though_the_leader_is_killed() {
    let cluster = serving(3, 3, "--load-delay 100ms");
    watch(&cluster);
    for (way, level) in [
        ("config set replicas", "cluster"),
        ("database alter default --replicas", "database"),
        ("collection alter books --replicas", "collection"),
        ("collection load books --replicas", "collection"),
    ] {
        for count in [3, 2, 1] {
            cluster.run(format!("{way} {count}"));
            if (level, count) == ("database", 3) {
                cluster.restart(&cluster.leader());
            }
            cluster.run("wait books");
            assert_eq!(replicas(&cluster, "state"), json!(vec!["serving"; count]));
        }
        assert_eq!(
            cluster.json("collection show books")["replicas_from"],
            level
        );
    }
    cluster.run("collection alter books --inherit");
    let output = cluster.run("collection show books");
    assert!(output.contains("1 (from the database)"));
    assert!(
        watched_routes(&cluster)
            .iter()
            .all(|route| rows(&route["segments"]).len() == 4)
    );
}

#[test]
fn every_worker_can_be_rolled_and_every_segment_compacted_with_no_gap() {
    let cluster = serving(1, 3, "--load-delay 100ms");
    watch(&cluster);
    cluster.run("node drain w1 --wait");
    let w1 = row(&cluster.json("node list"), "id", "w1");
    assert_eq!(
        (&w1["state"], &w1["safe_to_stop"]),
        (&json!("draining"), &json!(true))
    );
    assert_eq!(cluster.json("assignments --node w1"), json!([]));
    cluster.run("node undrain w1 --wait");
    for worker in ["w1", "w2", "w3"] {
        cluster.terminate(worker);
        cluster.restart(worker);
        cluster.wait_for_nodes(3);
    }
    cluster.run("segment add books --channel 0 merged:300 --drop a,b,c --wait");
    cluster.run("segment drop books e f --wait");
    let ids = |route: &Value| {
        let ids = rows(&route["segments"])
            .iter()
            .map(|s| s["id"].as_str().unwrap());
        Vec::from_iter(BTreeSet::from_iter(ids)).join(" ")
    };
    let seen = BTreeSet::from_iter(watched_routes(&cluster).iter().map(ids));
    assert_eq!(
        Vec::from_iter(seen),
        ["a b c d", "d merged", "e f g h", "g h"]
    );
}

#[test]
fn replicas_beyond_the_nodes_wait_say_why_and_load_when_nodes_join() {
    let cluster = serving(1, 3, "");
    let asked = cluster.attempt("collection load books --replicas 5");
    assert!(
        asked.succeeded() && asked.stderr.starts_with("warning: "),
        "{asked:#?}"
    );
    let three = json!(["serving", "serving", "serving", "waiting", "waiting"]);
    until("three replicas", || replicas(&cluster, "state") == three);
    assert!(cluster.run("explain books").contains("replica 5"));
    cluster.refuses("wait --timeout 300ms", "replica");
    cluster.refuses("wait --timeout 0s", "not settled after 0s");
    cluster.worker("more", "--count 2");
    cluster.run("wait");
    assert_eq!(replicas(&cluster, "state"), json!(vec!["serving"; 5]));
    cluster.run("collection release books --wait");
    assert_eq!(
        column(&cluster.json("assignments"), "kind"),
        json!(["owner", "owner"])
    );
    cluster.run("collection drop books --wait");
    assert_eq!(cluster.json("assignments"), json!([]));
}

#[test]
fn nodes_and_replicas_pass_between_groups_with_no_gap() {
    let cluster = serving(1, 4, "--load-delay 50ms");
    watch(&cluster);
    let nodes = |group| row(&cluster.json("group list"), "name", group)["nodes"].clone();
    cluster.run("node label w4 disk=ssd rack=1");
    cluster.run("node label w4 rack-");
    assert_eq!(
        row(&cluster.json("node list"), "id", "w4")["labels"],
        json!({"disk": "ssd"})
    );
    cluster.run(
        "group set fast --requests 1 --limits 1 --label disk=ssd --transfer-from default --wait",
    );
    assert_eq!(nodes("fast"), json!(["w4"]));
    cluster.run("group set spare --requests 0 --limits 0");
    cluster.run("group transfer --from default --to spare --count 1 --wait");
    assert_eq!(rows(&nodes("spare")).len(), 1);

    cluster.run("replica transfer books --from default --to fast --wait");
    assert_eq!(replicas(&cluster, "rw"), json!([["w4"]]));
    cluster.refuses("group drop fast", "books");
    cluster.refuses(
        "collection load books --replicas 3 --groups fast,spare",
        "books",
    );
    cluster.run("collection load books --replicas 2 --groups default,spare --wait");
    let groups = replicas(&cluster, "group");
    assert!(contains(&groups, "default") && contains(&groups, "spare"));
    cluster.run("group set fast --requests 0 --limits 0 --wait");
    cluster.run("group drop fast --wait");

    cluster.worker("s1", "--streaming");
    cluster.wait_for_nodes(5);
    cluster.run("wait");
    assert!(rows(&replicas(&cluster, "rw_streaming")).contains(&json!(["s1"])));
    let kinds = column(&cluster.json("assignments --node s1"), "kind");
    assert!(contains(&kinds, "reader") && !contains(&kinds, "segment"));
    watched_routes(&cluster);
}

#[test]
fn a_dry_run_predicts_the_moves_and_changes_nothing() {
    let cluster = serving(1, 3, "");
    let before = cluster.json("assignments");
    let held = rows(&cluster.json("assignments --node w1")).len();
    let preview = cluster.json("node drain w1 --dry-run");
    let leaving = rows(&preview["moves"])
        .iter()
        .filter(|step| step["from"] == "w1");
    assert_eq!(leaving.count(), held);
    let output = cluster.run("collection drop books --dry-run");
    assert!(output.contains("Nothing was changed"));
    cluster.run("wait");
    assert_eq!(cluster.json("assignments"), before);
    cluster
        .attempt("node drain w1 --dry-run --wait")
        .usage_error("--wait");
}

#[test]
fn what_is_moved_by_hand_stays_until_it_is_unpinned() {
    let cluster = serving(1, 2, "");
    cluster.background("events", "events --follow --json");
    let on = |node| {
        column(
            &cluster.json(format!("assignments --collection books --node {node}")),
            "kind",
        )
    };
    // Moving there and back pins everything, so the balancer has nothing to even the load with.
    cluster.run("balance pause");
    cluster.run("move books --all --from w2 --to w1 --wait");
    cluster.run("move books --all --from w1 --to w2 --wait");
    cluster.run("balance resume --wait");
    assert_eq!(on("w1"), json!([]));
    cluster.run("move books --channel 0 --from w2 --wait");
    cluster.run("move books --channel 1 --reader --from w2 --to w1 --wait");
    cluster.run("move books --segment a --from w2 --to w1 --wait");
    let kinds = on("w1");
    for kind in ["owner", "reader", "segment"] {
        assert!(contains(&kinds, kind));
    }
    cluster.refuses("move books --segment a --from w2", "w2");
    assert!(cluster.run("explain books --segment a").contains("pinned"));
    assert!(cluster.run("explain books --channel 0").contains("w1"));
    assert_ne!(cluster.json("explain --node w1"), json!([]));

    cluster.run("checker disable balance");
    assert_eq!(
        row(&cluster.json("checker list"), "name", "balance")["enabled"],
        false
    );
    cluster.run("balance pause --for 1h");
    cluster.run("unpin books");
    cluster.run("checker enable balance --wait");
    assert_eq!(on("w1"), kinds);
    cluster.run("balance resume --wait");
    assert_eq!(
        column(&cluster.json("node list"), "rows"),
        json!([400, 400])
    );

    let events = cluster.json("events");
    let last = rows(&events).last().unwrap();
    assert_ne!(last["reason"], "");
    until("the follower to catch up", || {
        let output = cluster.output("events");
        output
            .lines()
            .any(|line| serde_json::from_str::<Value>(line).unwrap() == *last)
    });
}

#[test]
fn every_listing_has_a_table_and_the_promised_json_keys() {
    let cluster = serving(1, 1, "--address host:1");
    cluster.run("database create shop");
    cluster.run("collection create films --channels 1 --database shop --wait");
    for (command, cell, pointer, keys) in [
        ("status", "settled", "", "cluster_id leader settled members"),
        ("member list", "leader", "/0", "id address role applied"),
        (
            "assignments",
            "shop/films",
            "/0",
            "kind collection channel segment replica node state token",
        ),
        (
            "routes books",
            "w1:4",
            "/channels/0/owner",
            "node address token",
        ),
        (
            "routes books",
            "OWNER",
            "/channels/0/readers/0",
            "replica node address segments",
        ),
        (
            "node list",
            "data,query",
            "/0",
            "id state group labels cordoned safe_to_stop",
        ),
        (
            "replica list books",
            "10/10",
            "/0",
            "id group state rw ro rw_streaming ro_streaming",
        ),
        ("group list", "default", "/0", "name requests limits nodes"),
        (
            "collection list",
            "800",
            "/0",
            "name channels loaded replicas groups",
        ),
        ("database list", "shop", "/0", "name replicas groups"),
        (
            "config get",
            "100ms",
            "",
            "lease join-window release-delay replicas groups balancer",
        ),
    ] {
        let table = cluster.run(command);
        assert!(table.split_whitespace().any(|word| word == cell), "{table}");
        let json = cluster.json(command);
        for key in keys.split(' ') {
            assert!(
                json.pointer(&format!("{pointer}/{key}")).is_some(),
                "no {key} in {json}"
            );
        }
    }
    cluster.refuses("database drop shop", "shop");
    cluster.run("collection drop shop/films --wait");
    cluster.run("database drop shop");
    cluster.run("node remove w1");
    cluster.wait_for_exit("w1");
    until("the node to be forgotten", || {
        cluster.json("node list") == json!([])
    });
}
