//! Planned changes, crashes and skewed traffic.

use super::nodes::{NODES, run_example_if_asked, start_example, start_node};
use super::workload::Workload;
use crate::harness::*;

const CHANNELS: u32 = 4;

fn wait_for_replicas(cluster: &Cluster, count: usize) {
    until(&format!("{count} replicas"), || {
        let replicas = cluster.json("replica list ledger");
        replicas.as_array().is_some_and(|replicas| {
            replicas.len() == count && replicas.iter().all(|replica| replica["state"] == "serving")
        })
    });
}

fn an_owner(cluster: &Cluster) -> String {
    eventually("an owner", || {
        Some(cluster.owners("ledger").remove(&0)?.node)
    })
}

fn planned_changes(cluster: &Cluster, workload: &Workload) {
    for replicas in [3, 1] {
        cluster.run(format!("collection load ledger --replicas {replicas}"));
        wait_for_replicas(cluster, replicas);
        workload.expect_no_failure(&format!("going to {replicas} replicas"));
    }
    for node in NODES {
        cluster.terminate(node);
        cluster.restart(node);
        workload.expect_no_failure(&format!("restarting {node}"));
        cluster.wait_for_nodes(NODES.len());
    }
    cluster.kill(&cluster.leader());
    cluster.leader();
    workload.expect_no_failure("killing the leader");
}

fn faults(cluster: &Cluster, workload: &Workload) {
    let killed = an_owner(cluster);
    cluster.kill(&killed);
    until("another owner", || an_owner(cluster) != killed);
    cluster.restart(&killed);
    workload.expect_exact_answers("killing an owner");

    let frozen = an_owner(cluster);
    cluster.freeze(&frozen);
    until("another owner", || an_owner(cluster) != frozen);
    cluster.thaw(&frozen);
    workload.expect_exact_answers("freezing an owner");
}

#[test]
fn no_query_fails_through_planned_changes_and_sums_stay_exact_through_faults() {
    if run_example_if_asked() {
        return;
    }
    let cluster = Cluster::start(3);
    cluster.run("config set lease 4s join-window 200ms release-delay 500ms");
    NODES.iter().for_each(|id| start_node(&cluster, id, ""));
    cluster.wait_for_nodes(NODES.len());
    cluster.run(format!(
        "collection create ledger --channels {CHANNELS} --standbys 1"
    ));
    cluster.run("collection load ledger --wait");

    let mut workload = Workload::start(&cluster, CHANNELS);
    planned_changes(&cluster, &workload);
    faults(&cluster, &workload);

    // With the producers stopped, only one answer is right.
    workload.stop_producing();
    cluster.wait_for_nodes(NODES.len());
    cluster.run("wait");
    let files = std::fs::read_dir(cluster.path("data/segments")).unwrap();
    let files = Vec::from_iter(files.map(|file| file.unwrap().path()));
    workload.expect_exact_answers("the end");
    workload.take_tally();
    workload.expect_no_failure("the end");
    drop(workload);

    let routes = cluster.json("routes ledger");
    let sealed: usize = (0..CHANNELS as usize)
        .map(|channel| rows(&routes["channels"][channel]["readers"][0]["segments"]).len())
        .sum();
    let written = files.len();
    assert!(
        sealed > 0 && written > 2 * sealed,
        "too little was sealed and compacted: {sealed} of {written}"
    );

    cluster.run("balance pause");
    cluster.run("wait");
    // A standby has read each segment as it was committed, so it takes over without their files.
    files
        .iter()
        .for_each(|file| std::fs::remove_file(file).unwrap());
    for (channel, owner) in cluster.owners("ledger") {
        let standbys =
            || cluster.json("routes ledger")["channels"][channel as usize]["standbys"].clone();
        let standby = eventually("a warm standby", || {
            Some(standbys()[0]["node"].as_str()?.to_owned())
        });
        cluster.run(format!(
            "move ledger --channel {channel} --from {}",
            owner.node
        ));
        until("the standby to serve", || {
            (cluster.owners("ledger").get(&channel)).is_some_and(|owner| owner.node == standby)
        });
    }
}

#[test]
fn skewed_traffic_is_evened_out_from_the_owners_own_reports() {
    let cluster = Cluster::start(1);
    cluster.run("config set load-half-life 1s");
    NODES.iter().for_each(|id| start_node(&cluster, id, ""));
    cluster.wait_for_nodes(NODES.len());
    cluster.run("collection create ledger --channels 32 --wait");
    let first = cluster.owners("ledger");
    start_example(&cluster, "traffic", "traffic --rate 200");
    until("an even load", || {
        let nodes = cluster.json("node list");
        let used =
            |node: &serde_json::Value| node["resources"]["postings"]["used"].as_f64().unwrap();
        let loads = Vec::from_iter(rows(&nodes).iter().map(used));
        let mean = loads.iter().sum::<f64>() / loads.len() as f64;
        let moved = cluster
            .owners("ledger")
            .iter()
            .any(|(channel, owner)| first[channel].node != owner.node);
        moved && mean > 10.0 && loads.iter().all(|&load| load < mean * 1.15)
    });
}
