//! `/metrics`, and the alert rules and the page of the manual that name them.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn metrics_follow_placement_leases_failures_and_the_log() {
    let cluster = Cluster::start(1);
    let caller = cluster.http("m1");
    let reaches = |wanted: &[(&str, f64)]| {
        until(&format!("{wanted:?}"), || {
            let now = caller.metrics();
            wanted
                .iter()
                .all(|(name, value)| now.get(*name) == Some(value))
        });
    };
    cluster.run("config set join-window 100ms");
    cluster.run("collection create books --channels 4");
    reaches(&[
        ("channels_without_owner", 4.0),
        ("assignments_wanted", 4.0),
        ("raft_is_leader", 1.0),
        ("cluster_version", 2.0),
        ("cluster_version_supported", 2.0),
    ]);

    cluster.worker("w1", "");
    cluster.run("segment add books --channel 0 a:10 b:10");
    cluster.run("collection load books --wait");
    reaches(&[
        ("channels_without_owner", 0.0),
        ("assignments_wanted", 10.0),
        ("assignments_served", 10.0),
    ]);

    cluster.run("node label w1 zone=a");
    cluster.run("config set spread-by zone");
    reaches(&[
        ("zone_channels_at_risk{zone=\"a\"}", 4.0),
        ("zones_at_risk", 0.0),
    ]);
    cluster.run("collection load books --replicas 2");
    reaches(&[("zones_at_risk", 1.0)]);
    cluster.run("collection load books --replicas 1 --wait");

    cluster.run("balance pause");
    cluster.worker("w2", "--load-delay 1h");
    reaches(&[
        ("owner_imbalance", 2.0),
        ("row_imbalance{group=\"default\"}", 2.0),
        ("nodes{state=\"up\"}", 2.0),
    ]);
    cluster.run("move books --segment a --from w1 --to w2");
    reaches(&[
        ("moves_in_flight", 1.0),
        ("row_imbalance{group=\"default\"}", 1.0),
    ]);

    cluster.kill("w2");
    reaches(&[
        ("nodes{state=\"down\"}", 1.0),
        ("lease_expiries_total", 1.0),
        ("moves_in_flight", 0.0),
    ]);
    caller.get("/nothing").unwrap();
    let now = caller.metrics();
    assert_eq!(now["requests_refused_total{reason=\"malformed\"}"], 1.0);
    for name in [
        "raft_applied_index",
        "raft_proposals_total",
        "log_syncs_total",
        "log_sync_seconds_total",
        "log_bytes",
        "lease_renewals_total",
        "checker_runs_total",
        "loads_sent_total",
        "request_duration_seconds_count{path=\"/shardwright.v1.Placement/CreateCollection\"}",
    ] {
        assert!(now[name] > 0.0, "{name}");
    }
}

#[test]
fn a_dead_nodes_channels_count_as_unowned_before_its_lease_ends_and_only_a_leader_counts() {
    let cluster = Cluster::start(2);
    cluster.run("config set lease 1h join-window 0s");
    cluster.worker("w1", "");
    cluster.run("collection create books --channels 4 --wait");
    let callers = ["m1", "m2"].map(|id| cluster.http(id));
    let reported = |name: &str| {
        let values = callers.iter().map(|caller| caller.metrics().remove(name));
        Vec::from_iter(values.flatten())
    };
    let counts = || ["channels_without_owner", "assignments_served"].map(reported);
    until("the leader alone to count", || counts() == [[0.0], [4.0]]);

    cluster.kill("w1");
    until("the outage to show", || counts() == [[4.0], [0.0]]);

    let leader = cluster.leader();
    cluster.kill(if leader == "m1" { "m2" } else { "m1" });
    let survivor = cluster.http(&leader);
    until("the metrics that need a quorum to go", || {
        let now = survivor.metrics();
        let unknown = [
            "channels_without_owner",
            "assignments_served",
            "nodes{state=\"up\"}",
        ];
        now["assignments_wanted"] == 4.0 && !unknown.iter().any(|name| now.contains_key(*name))
    });
}

#[test]
fn each_service_has_its_own_time_without_an_owner_or_a_route_and_its_own_handovers() {
    let cluster = Cluster::start(1);
    cluster.run("config set join-window 0s");
    cluster.worker("w1", "--service search");
    cluster.worker("other", "");
    cluster.run("collection create books --channels 2 --service search");
    cluster.run("collection create films --channels 2");
    cluster.run("collection load books --wait");
    cluster.run("collection load films --wait");
    let caller = cluster.http("m1");
    let of = |service: &str, names: [&str; 2]| {
        let all = caller.metrics();
        names.map(|name| all[&format!("service_{name}{{service=\"{service}\"}}")])
    };
    let now = ["channels_without_owner", "channels_without_route"];
    let time = ["without_owner_seconds_total", "without_route_seconds_total"];
    let wanted = ["owner_wanted_seconds_total", "route_wanted_seconds_total"];
    let ended = ["handover_seconds_count", "owner_gap_seconds_count"];
    until("all to be served", || {
        of("default", wanted)[1] > 0.0 && of("default", now) == [0.0; 2]
    });
    let (healthy, before) = (of("default", time), of("search", time));

    cluster.kill("w1");
    until("the outage to show", || of("search", now) == [2.0; 2]);
    until("its time to add up", || {
        let [owner, route] = of("search", time);
        owner > before[0] + 1.0 && route > before[1] + 1.0
    });
    cluster.worker("w2", "--service search");
    until("the failovers", || of("search", ended) == [0.0, 2.0]);

    cluster.run("node drain w2");
    cluster.worker("w3", "--service search");
    until("the hand-overs", || of("search", ended) == [2.0, 4.0]);
    let moves = |kind: &str, cause: &str| {
        let labels = format!("service=\"search\",kind=\"{kind}\",cause=\"{cause}\"");
        caller.metrics()[&format!("service_moves_total{{{labels}}}")]
    };
    assert_eq!(moves("owner", "node-died"), 2.0);
    assert_eq!(
        moves("owner", "imbalance") + moves("segment", "node-died"),
        0.0
    );
    until("the outage to end", || of("search", now) == [0.0; 2]);
    assert!(of("search", time)[0] < of("search", wanted)[0]);
    assert_eq!(
        (of("default", time), of("default", ended)),
        (healthy, [0.0; 2])
    );
}

#[test]
fn a_time_without_a_leader_counts_as_time_without_owners_once_their_leases_have_ended() {
    let cluster = Cluster::start(3);
    // This member misses some entries, so that the survivor wins the next election.
    cluster.kill("m3");
    cluster.run("config set lease 1s join-window 0s");
    cluster.worker("w1", "");
    cluster.run("collection create books --channels 10 --wait");
    let survivor = cluster.leader();
    let caller = cluster.http(&survivor);
    let total = || caller.metrics()["service_without_owner_seconds_total{service=\"default\"}"];
    cluster.kill(if survivor == "m1" { "m2" } else { "m1" });
    let is_leaderless = || caller.metrics()["raft_has_leader"] == 0.0;
    until("the quorum to go", is_leaderless);
    let before = total();
    throughout(Duration::from_secs(3), || assert!(is_leaderless()));
    cluster.restart("m3");
    until("the new leader's first count", || {
        let now = caller.metrics();
        now.contains_key("service_channels_without_owner{service=\"default\"}")
    });
    assert!(total() >= before + 19.0, "{before} and then {}", total());
}

fn names_in(text: &str, prefix: &str) -> BTreeSet<String> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words
        .filter(|word| word.starts_with(prefix) && *word != prefix)
        // The series of a histogram that its buckets are in.
        .map(|word| word.strip_suffix("_bucket").unwrap_or(word))
        .map(String::from)
        .collect()
}

#[test]
fn the_alerts_and_grafana_use_only_metrics_that_exist_and_the_manual_lists_all_metrics_and_alerts()
{
    let (cluster, _) = pki::secured(1, "");
    // A metric that is by node is served only while some node has a value.
    cluster.worker("w1", "--resource cpu=1");
    cluster.worker("w2", "--restart-grace 1h");
    cluster.wait_for_nodes(2);
    cluster.terminate("w2");
    let caller = cluster.https("m1", "ca.pem", Some("read-only"));
    let page = eventually("both nodes' metrics", || {
        let page = caller.page("/metrics");
        (page.contains(r#"node="w1""#) && page.contains(r#"node="w2""#)).then_some(page)
    });
    let name = |line: &str| {
        let (name, kind) = line.strip_prefix("# TYPE ")?.split_once(' ')?;
        Some(format!(
            "{name}{}",
            if kind == "counter" { "_total" } else { "" }
        ))
    };
    let served: BTreeSet<_> = page.lines().filter_map(name).collect();
    let read = |path| fs::read_to_string(format!("{ROOT}/{path}")).unwrap();
    let (alerts, manual) = (read("deploy/alerts.yml"), read("docs/monitoring.md"));
    let unknown = &names_in(&alerts, "shardwright_") - &served;
    assert!(unknown.is_empty(), "{unknown:?}");
    let unknown = &names_in(&read("deploy/grafana.json"), "shardwright_") - &served;
    assert!(unknown.is_empty(), "{unknown:?}");
    assert_eq!(
        names_in(&alerts, "Shardwright"),
        names_in(&read("deploy/alerts.test.yml"), "Shardwright"),
        "every alert has a test"
    );
    for name in &served {
        assert!(
            manual.contains(&format!("`{}`", &name["shardwright_".len()..])),
            "{name}"
        );
    }
    assert_eq!(
        names_in(&alerts, "Shardwright"),
        names_in(&manual, "Shardwright")
    );
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_alert_rules_and_they_fire_when_they_should() {
    for args in [
        ["check", "rules", "alerts.yml"],
        ["test", "rules", "alerts.test.yml"],
    ] {
        let mut promtool = Command::new("promtool");
        promtool.args(args).current_dir(format!("{ROOT}/deploy"));
        Outcome::of(promtool).success();
    }
}

#[test]
#[ignore = "needs promtool"]
fn promtool_parses_every_query_of_the_grafana_dashboard() {
    let text = fs::read_to_string(format!("{ROOT}/deploy/grafana.json")).unwrap();
    let text = text
        .replace("$__rate_interval", "1m")
        .replace("$__range", "6h");
    let dashboard: Value = serde_json::from_str(&text).unwrap();
    let mut rules = Vec::new();
    for panel in rows(&dashboard["panels"])
        .iter()
        .filter(|panel| panel["type"] != "row")
    {
        assert!(!rows(&panel["targets"]).is_empty(), "{panel}");
        for target in rows(&panel["targets"]) {
            rules.push(
                json!({ "record": format!("query_{}", rules.len()), "expr": target["expr"] }),
            );
        }
    }
    // JSON is YAML too.
    let file = tempfile::NamedTempFile::new().unwrap();
    let groups = json!({ "groups": [{ "name": "grafana", "rules": rules }] });
    fs::write(&file, groups.to_string()).unwrap();
    let mut promtool = Command::new("promtool");
    promtool.args(["check", "rules"]).arg(file.path());
    let output = Outcome::of(promtool).success();
    assert!(
        output.contains(&format!("{} rules found", rules.len())),
        "{output}"
    );
}
