//! Resources and load: declaring them, reporting use, and what the commands and metrics show.

use serde_json::{Value, json};

use crate::harness::*;

fn cluster(members: usize) -> Cluster {
    let cluster = Cluster::start(members);
    cluster.run("config set join-window 0s release-delay 0s load-half-life 500ms");
    cluster
}

fn resource(cluster: &Cluster, node: &str, name: &str) -> Value {
    row(&cluster.json("node list"), "id", node)["resources"][name].clone()
}

#[test]
fn a_skewed_load_is_evened_out_and_a_silent_node_keeps_its_last_figures() {
    let cluster = cluster(1);
    for id in ["w1", "w2"] {
        cluster.worker(id, "--resource cpu=16 memory=1.5Gi --loads loads.json");
    }
    cluster.wait_for_nodes(2);
    cluster.run("collection create books --channels 8 --wait");
    let entries = cluster.owners("books").into_iter().map(|(channel, owner)| {
        let cpu = if owner.node == "w1" { 1.0 } else { 0.5 };
        (format!("books/{channel}"), json!({ "cpu": cpu }))
    });
    let loads = Value::from_iter(entries);
    cluster.write("loads.json", loads.to_string());

    let even = |old| json!({"used": 3, "amount": 16, "old": old});
    let both_are = |expected: Value| {
        ["w1", "w2"]
            .iter()
            .all(|node| resource(&cluster, node, "cpu") == expected)
    };
    until("an even load", || both_are(even(false)));
    assert_eq!(resource(&cluster, "w1", "memory")["amount"], 3u64 << 29);
    assert_eq!(
        cluster.json("channel list books")[3]["load"]["cpu"].as_f64(),
        loads["books/3"]["cpu"].as_f64()
    );
    cluster.wait_for_output(
        "explain --node w1",
        "it uses 3 of its 16 cpu (19%); its share is 3",
    );
    let metrics = cluster.http("m1").metrics();
    assert_eq!(
        metrics[r#"node_resource_used{node="w2",resource="cpu"}"#],
        3.0
    );
    assert_eq!(
        metrics[r#"node_resource_amount{node="w2",resource="cpu"}"#],
        16.0
    );

    cluster.write("loads.json", r#"{"books/0": {"cpu": -1}}"#);
    until("old figures", || both_are(even(true)));
    cluster.wait_for_output("node list", "cpu=3/16,memory=0/1610612736,old");
    assert!(cluster.http("m1").metrics()["load_reports_refused_total"] > 0.0);
}

#[test]
fn any_member_takes_an_owners_report_and_bad_ones_are_refused_and_counted() {
    let cluster = cluster(2);
    cluster.worker("w1", "");
    cluster.run("collection create books --channels 1 --wait");
    let token = cluster.json("channel list books")[0]["token"]
        .as_u64()
        .unwrap();
    let report =
        |token, uses| format!("report --collection books --channel 0 --owner-token {token} {uses}");
    for endpoint in cluster.endpoints() {
        cluster.run(report(token, format!("qps=0.25 --endpoints {endpoint}")));
    }
    until("the report", || {
        resource(&cluster, "w1", "qps")["used"] == 0.25
    });

    for bad in ["qps=-1", "qps=NaN", "qps=inf", "qps=1e19"] {
        cluster.refuses(report(token, bad.to_owned()), "resource qps: bad amount");
    }
    cluster.refuses(report(token + 1, "qps=1".to_owned()), "does not own");
    let leader = cluster.http(&cluster.leader());
    until("the count", || {
        leader.metrics()["load_reports_refused_total"] == 5.0
    });
    assert_eq!(resource(&cluster, "w1", "qps")["used"], 0.25);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs /proc")]
fn a_childs_cpu_and_memory_are_measured_unless_it_reports_them_itself() {
    let cluster = cluster(1);
    let script = format!(
        "[ $SHARDWRIGHT_CHANNEL = 0 ] && {} report qps=7 memory=5Gi; timeout 60 sh -c 'while :; do :; done'",
        env!("CARGO_BIN_EXE_shardwright")
    );
    cluster.worker("w1", ["--resource", "cpu=4,memory=8Gi", "--exec", &script]);
    cluster.run("collection create books --channels 2 --wait");
    until("all the figures", || {
        let channels = cluster.json("channel list books");
        let (own, load) = (&channels[0]["load"], &channels[1]["load"]);
        let is_busy = |load: &Value| load["cpu"].as_f64() > Some(0.0);
        is_busy(own)
            && is_busy(load)
            && own["qps"] == 7
            && own["memory"] == 5u64 << 30
            && load["memory"].as_f64() > Some(1e5)
    });
}

#[test]
fn expected_use_decides_placement_before_any_report() {
    let cluster = cluster(1);
    cluster.worker("w1", "--resource cpu=1 disk=1T");
    cluster.worker("w2", "--resource cpu=3 disk=3T");
    cluster.wait_for_nodes(2);
    cluster.write(
        "m.toml",
        "[collections.books]\nchannels = 4\nuses = { cpu = \"250m\" }\n",
    );
    cluster.run("apply -f m.toml --wait");
    assert_eq!(column(&cluster.json("node list"), "owners"), json!([1, 3]));
    cluster.run("collection alter books --uses cpu=0.125");
    assert_eq!(
        cluster.json("collection show books")["uses"],
        json!({"cpu": 0.125})
    );
    cluster.run("collection alter books --no-uses");
    assert_eq!(cluster.json("collection show books")["uses"], json!({}));

    cluster.write(
        "s.jsonl",
        r#"{"id": "large", "channel": 0, "rows": 1, "uses": {"disk": 2e12}}"#,
    );
    cluster.run("segment add books -f s.jsonl");
    cluster.run("segment add books --channel 1 small:1000 --uses disk=500G");
    cluster.run("collection load books --wait");
    assert_eq!(
        row(&cluster.json("segment list books"), "id", "small")["uses"],
        json!({"disk": 500_000_000_000u64})
    );
    assert_eq!(
        resource(&cluster, "w2", "disk")["used"],
        2_000_000_000_000u64
    );
    cluster.refuses(
        "collection alter books --uses cpu=-1",
        "resource cpu: bad amount",
    );
    cluster.refuses("worker --id w3 --resource cpu=0", "amount of cpu is 0");
}
