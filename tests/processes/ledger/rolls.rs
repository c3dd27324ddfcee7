//! The ledger through `deploy/roll-workers`.

use super::nodes::{NODES, owners_and_readers, start_node};
use super::workload::Workload;
use crate::harness::*;

const CHANNELS: u32 = 8;

fn roll(cluster: &Cluster, workload: &Workload, nodes: &[&str]) {
    let mut restarted = Vec::new();
    cluster.start_roll("roll", "1m", nodes);
    let exits = cluster.serve_rolls(&["roll"], |node| {
        cluster.terminate(node);
        workload.expect_no_failure(&format!("stopping {node}"));
        cluster.restart(node);
        restarted.push(node.to_owned());
    });
    assert_eq!(exits, [Exit::Code(0)]);
    restarted.sort();
    assert_eq!(restarted, NODES);
    workload.expect_no_failure("a roll");
}

#[test]
fn a_roll_under_load_fails_no_request_and_ends_with_every_assignment_at_home() {
    let cluster = Cluster::start(3);
    // On a starved machine a short lease runs out, and owners that are lost in that way have no home to go back to.
    cluster.run("config set lease 1m join-window 200ms release-delay 500ms");
    for id in NODES {
        start_node(&cluster, id, "--restart-grace 2m");
    }
    cluster.install_units(&NODES);
    cluster.wait_for_nodes(NODES.len());
    cluster.run(format!(
        "collection create ledger --channels {CHANNELS} --standbys 1"
    ));
    cluster.run("collection load ledger --replicas 2 --wait");
    let before = cluster.layout();
    assert_eq!(before.len(), 4 * CHANNELS as usize);

    // Segments are sealed and compacted throughout, so they have no place to return to.
    let mut workload = Workload::start(&cluster, CHANNELS);
    roll(&cluster, &workload, &NODES);
    workload.stop_producing();
    workload.expect_no_failure("the last posting");
    cluster.run("wait");
    let with_segments = cluster.layout();
    assert!(with_segments.len() > before.len());
    let history = cluster.run("history --collection ledger --last 500");
    assert_eq!(owners_and_readers(&cluster), before, "{history}");

    roll(&cluster, &workload, &["c", "a", "d", "b"]);
    cluster.run("wait");
    assert_eq!(cluster.layout(), with_segments);
}
