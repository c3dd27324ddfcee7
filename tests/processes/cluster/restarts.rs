//! Rolling workers under permits, through the command line.

use serde_json::{Value, json};

use crate::harness::*;

const GRACE: &str = "--restart-grace 5m";

fn serving(members: usize) -> Cluster {
    let cluster = Cluster::start(members);
    cluster.run("config set join-window 0s release-delay 0s");
    cluster.workers(4, GRACE);
    cluster.run("collection create books --channels 6");
    cluster.run("segment add books --channel 0 a:10 b:10 c:10 d:10");
    cluster.run("collection load books --replicas 2 --wait");
    cluster
}

fn permit_of(cluster: &Cluster, node: &str) -> Value {
    row(&cluster.json("node list"), "id", node)["permit"].clone()
}

#[test]
fn a_roll_through_a_failover_copies_nothing_and_ends_where_it_began() {
    let cluster = serving(3);
    let before = cluster.layout();
    let segments = |node: &str| {
        let events = cluster.events(node).into_iter();
        events
            .filter(|event| event.kind == "segment" && event.event == "acquired")
            .count()
    };
    let nodes = ["w3", "w1", "w4", "w2"];
    let loaded = nodes.map(segments);
    for node in nodes {
        cluster.run(format!("node permit {node} --wait"));
        cluster.terminate(node);
        assert_eq!(permit_of(&cluster, node), "used");
        if node == "w1" {
            cluster.kill(&cluster.leader());
        }
        cluster.restart(node);
        cluster.run(format!("wait --node {node}"));
        assert_eq!(permit_of(&cluster, node), Value::Null);
    }
    cluster.run("wait");
    assert_eq!(cluster.layout(), before);
    assert_eq!(nodes.map(segments), loaded.map(|count| 2 * count));
}

#[test]
fn a_version_that_never_starts_or_cannot_load_halts_the_roll() {
    let cluster = serving(1);
    cluster.run("collection alter books --on-restart wait");
    let before = cluster.layout();
    cluster.run("node permit w1");
    cluster.terminate("w1");
    assert!(cluster.owners("books").len() < 6);
    cluster.refuses(
        "node permit w2 --wait --timeout 1s",
        "node w1 is down for a restart",
    );
    cluster.refuses("wait --node w1 --timeout 1s", "node w1 is down");

    cluster.worker("w1", format!("{GRACE} --fail-loads *"));
    cluster.wait_for_output("explain --node w1", "has failed to load");
    cluster.refuses(
        "node permit w2",
        "node w1 has restarted, and does not yet serve",
    );
    cluster.terminate("w1");
    cluster.worker("w1", GRACE);
    cluster.run("wait --node w1");
    cluster.run("wait");
    assert_eq!(cluster.layout(), before);
    cluster.run("node permit w2");
}

#[test]
fn permits_keep_to_a_budget_that_a_command_or_a_manifest_sets() {
    let cluster = serving(1);
    let budget = || column(&cluster.json("service list"), "max_unavailable");
    assert_eq!(budget(), json!(["10%"]));
    cluster.run("node permit w1 --dry-run");
    assert_eq!(permit_of(&cluster, "w1"), Value::Null);
    cluster.run("node permit w1");
    cluster.run("node permit w1");
    assert_eq!(permit_of(&cluster, "w1"), "unused");
    cluster.refuses("node permit w2", "node w1 has a permit");
    cluster.run("node unpermit w1");
    cluster.run("node permit w2 --ttl 1s");
    cluster.run("node permit w3 --wait");

    cluster.run("service set default --max-unavailable 100%");
    cluster.refuses("node permit w1 w2 w4", "would lose its last complete route");
    cluster
        .attempt("service set default --max-unavailable 0")
        .usage_error("1% to 100%");
    let manifest = "[services.default]\nmax-unavailable = 2\n[collections.logs]\nchannels = 1\non-restart = \"wait\"\n";
    cluster.write("policy.toml", manifest);
    cluster.run("apply -f policy.toml");
    assert_eq!(budget(), json!(["2"]));
    assert_eq!(
        row(&cluster.json("collection list"), "name", "logs")["on_restart"],
        "wait"
    );
}

#[test]
fn a_node_has_the_whole_wait_to_join_whatever_the_clients_timeout() {
    let (cluster, second) = (Cluster::start(1), std::time::Duration::from_secs(1));
    let (client, began) = (
        cluster.client().with_timeout(second),
        std::time::Instant::now(),
    );
    assert!(block_on(client.wait_for_node("w9", 3 * second)).is_err());
    assert!(began.elapsed() >= 3 * second);
}

#[test]
fn min_ready_counts_from_the_nodes_last_start() {
    let (cluster, period) = (serving(1), std::time::Duration::from_secs(2));
    cluster.attempt("wait --min-ready 1s").usage_error("--node");
    cluster
        .attempt("wait books --min-ready 1s")
        .usage_error("--min-ready");
    let too_short = cluster.attempt("wait --node w1 --min-ready 1m --timeout 1m");
    too_short.usage_error("longer than --min-ready");

    cluster.background("wait", "wait --node w1 --min-ready 2s --json");
    throughout(period / 4, || assert_eq!(cluster.exit("wait"), None));
    cluster.terminate("w1");
    let restarted = std::time::Instant::now();
    cluster.restart("w1");
    assert_eq!(cluster.wait_for_exit("wait"), Exit::Code(0));
    assert!(restarted.elapsed() >= period);
    let done: Value = serde_json::from_str(&cluster.output("wait")).unwrap();
    assert_eq!(done, json!({"settled": true, "node": "w1"}));

    cluster.terminate("w1");
    cluster.refuses(
        "wait --node w1 --min-ready 100ms --timeout 1s",
        "node w1 is down",
    );
}
