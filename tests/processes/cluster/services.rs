//! Several services on one cluster, through the command line.

use serde_json::json;

use crate::harness::*;

/// `w1` and `w2` run `default`, and `s1` and `s2` run `search`.
fn two_services() -> Cluster {
    let cluster = Cluster::start(1);
    cluster.run("config set join-window 0s release-delay 0s");
    cluster.workers(2, "");
    for id in ["s1", "s2"] {
        cluster.worker(id, "--service search");
    }
    cluster.wait_for_nodes(4);
    cluster.run("collection create books --channels 4 --wait");
    cluster.run("collection create index --channels 6 --service search --wait");
    cluster
}

#[test]
fn each_service_keeps_its_work_and_is_listed_with_it() {
    let cluster = two_services();
    let nodes = cluster.json("node list");
    assert_eq!(
        column(&nodes, "service"),
        json!(["search", "search", "default", "default"])
    );
    assert_eq!(column(&nodes, "owners"), json!([3, 3, 2, 2]));
    let services = cluster.json("service list");
    assert_eq!(column(&services, "name"), json!(["default", "search"]));
    assert_eq!(column(&services, "nodes_up"), json!([2, 2]));
    assert_eq!(
        cluster.json("status")["services"],
        json!(["default", "search"])
    );
    assert_eq!(cluster.json("collection show index")["service"], "search");

    cluster.refuses(
        "move index --all --from s1 --to w1",
        "runs the service default",
    );
    cluster.refuses(
        "collection alter index --service default",
        "can't be changed",
    );
    cluster.write(
        "cluster.toml",
        "[collections.index]\nchannels = 6\nservice = \"other\"\n",
    );
    cluster.refuses("apply -f cluster.toml", "belongs to the service search");

    cluster.terminate("s1");
    cluster.terminate("s2");
    cluster.run("wait books");
    cluster.run("wait --service default");
    cluster.run("node cordon w1 --wait");
    cluster.run("node uncordon w1 --wait");
    cluster.refuses("wait --service search --timeout 1s", "has no node");
    cluster.refuses(
        "wait --service serach",
        "the nearest known service is search",
    );
    cluster.refuses("wait index --timeout 1s", "has no node");
    assert_eq!(
        column(&cluster.json("node list"), "owners"),
        json!([0, 0, 2, 2])
    );
}

#[test]
fn a_wrong_service_name_is_answered_with_the_nearest() {
    let cluster = two_services();
    let hint = "the nearest known service is search";
    let created = cluster.attempt("collection create x --channels 1 --service serach");
    assert!(
        created.succeeded() && created.stderr.contains(hint),
        "{created:?}"
    );
    cluster.worker("s3", "--service searches");
    cluster.wait_for_log("s3", hint);
    cluster.refuses(
        "collection create y --channels 1 --service a/b",
        "bad service name",
    );

    cluster.background("twin", "worker --id w1 --service search");
    cluster.wait_for_log("twin", "still in the service default");
    assert_eq!(
        row(&cluster.json("node list"), "id", "w1")["service"],
        "default"
    );
}

#[test]
fn a_collection_without_owners_has_routes_for_reads_only() {
    let cluster = Cluster::start(1);
    cluster.run("config set join-window 0s");
    cluster.workers(2, "--service cache --roles query");
    cluster.write(
        "cluster.toml",
        "[collections.b]\nchannels = 1\nservice = \"cache\"\nowners = false\n",
    );
    cluster.run("apply -f cluster.toml --wait");
    cluster.run("collection create a --channels 2 --service cache --no-owners --wait");
    cluster.run("segment add a --channel 0 x:10 y:20");
    cluster.run("collection load a --replicas 2 --wait");
    assert_eq!(
        column(&cluster.json("collection list"), "owners"),
        json!([false, false])
    );
    for channel in rows(&cluster.json("routes a")["channels"]) {
        assert!(channel["owner"].is_null());
        assert_eq!(rows(&channel["readers"]).len(), 2);
    }
    assert!(
        cluster
            .run("explain a --channel 0")
            .contains("only serves reads")
    );
    cluster.refuses("move a --channel 0 --from w1", "without owners");
}
