//! Rolling the workers with `deploy/roll-workers`.

use serde_json::Value;

use crate::harness::*;

const NODES: [&str; 3] = ["w1", "w2", "w3"];
const FLAGS: &str = "--restart-grace 2m";

fn serving() -> Cluster {
    let cluster = Cluster::start(1);
    cluster.run("config set join-window 0s release-delay 0s");
    cluster.workers(NODES.len(), FLAGS);
    cluster.install_units(&NODES);
    cluster.run("collection create books --channels 6");
    cluster.run("collection load books --replicas 2 --wait");
    cluster
}

fn permits(cluster: &Cluster) -> Vec<(String, Value)> {
    let nodes = cluster.json("node list");
    let holders = rows(&nodes).iter().filter(|node| !node["permit"].is_null());
    let permit = |node: &Value| (node["id"].as_str().unwrap().into(), node["permit"].clone());
    holders.map(permit).collect()
}

#[test]
fn two_rolls_at_once_restart_each_node_under_a_permit_of_its_own() {
    let cluster = serving();
    let (before, mut restarted) = (cluster.layout(), Vec::new());
    cluster.start_roll("here", "1m", &NODES);
    cluster.start_roll("there", "1m", &NODES);
    let exits = cluster.serve_rolls(&["here", "there"], |node| {
        assert_eq!(permits(&cluster), [(node.into(), "unused".into())]);
        cluster.terminate(node);
        cluster.restart(node);
        restarted.push(node.to_owned());
    });
    assert_eq!(exits, [Exit::Code(0); 2]);
    restarted.sort();
    assert_eq!(restarted, ["w1", "w1", "w2", "w2", "w3", "w3"]);
    assert_eq!(permits(&cluster), []);
    cluster.run("wait");
    assert_eq!(cluster.layout(), before);
}

#[test]
fn a_bad_version_halts_the_roll_and_the_same_command_mends_it() {
    let cluster = serving();
    let before = cluster.layout();
    let roll = |timeout, targets: &[&str], flags: &str| {
        let mut restarted = Vec::new();
        cluster.start_roll("roll", timeout, targets);
        let exits = cluster.serve_rolls(&["roll"], |node| {
            cluster.terminate(node);
            cluster.worker(node, format!("{FLAGS} {flags}"));
            restarted.push(node.to_owned());
        });
        (exits[0], restarted.join(" "))
    };
    let halted = |restarted: &str| (Exit::Code(1), restarted.to_owned());

    assert_eq!(roll("1m", &["w1=elsewhere"], ""), halted(""));
    assert!(cluster.log("roll").contains("there is no unit worker"));
    assert_eq!(permits(&cluster), []);

    assert_eq!(roll("2s", &["w2", "w3"], "--fail-loads *"), halted("w2"));
    assert!(cluster.log("roll").contains("halted at node w2"));
    assert_eq!(roll("1s", &["w3"], "--fail-loads *"), halted(""));

    assert_eq!(roll("1m", &NODES, ""), (Exit::Code(0), "w2 w1 w3".into()));
    cluster.run("wait");
    assert_eq!(cluster.layout(), before);
}

#[test]
fn min_ready_halts_the_roll_at_a_version_that_fails_after_it_was_ready() {
    let cluster = serving();
    let mut restarted = Vec::new();
    cluster.start_roll_with("roll", "2m", "1m", &NODES);
    let exits = cluster.serve_rolls(&["roll"], |node| {
        cluster.terminate(node);
        let child = "until [ -e crash ]; do sleep 0.1; done; sleep 0.5; exit 3";
        cluster.worker(node, ["--restart-grace", "2m", "--exec", child]);
        cluster.run(format!("wait --node {node}"));
        cluster.write("crash", "");
        restarted.push(node.to_owned());
    });
    assert_eq!(exits, [Exit::Code(1)]);
    assert_eq!(restarted, ["w1"]);
    let log = cluster.log("roll");
    assert!(
        log.contains("node w1 has not stayed ready for 1m") && log.contains("exit status: 3"),
        "{log}"
    );
}
