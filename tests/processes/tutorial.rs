//! Runs the commands of docs/tutorial.md as one script.

use std::env;
use std::path::Path;

use shardwright::testbed::isolated_command;

use crate::harness::{Build, Cluster, Outcome};

/// The tutorial's shell blocks, with the cluster's free ports in place of the default ones.
fn script(cluster: &Cluster) -> String {
    let blocks = include_str!("../../docs/tutorial.md").split("```sh\n");
    let commands = blocks.skip(1).filter_map(|rest| rest.split("```").next());
    let addresses = (7400..).zip(cluster.endpoints());
    addresses.fold(commands.collect(), |script: String, (port, address)| {
        script.replace(&format!("127.0.0.1:{port}"), &address)
    })
}

#[test]
fn the_tutorials_service_counts_every_payment_once_through_two_kills_and_a_drain() {
    let cluster = Cluster::new(3);
    cluster.write("tutorial.sh", script(&cluster));
    let binaries = Build::This.path().parent().unwrap().display();
    let mut bash = isolated_command(Path::new("bash"));
    bash.args(["-e", "tutorial.sh"])
        .current_dir(cluster.path(""))
        .env("PATH", format!("{binaries}:{}", env::var("PATH").unwrap()));

    let output = Outcome::of(bash).success();

    let channels = |total, node| output.matches(&format!("total {total}, on {node}")).count();
    let by_node = |total| ["w1", "w2", "w3"].map(|node| channels(total, node));
    assert_eq!(by_node(10), [2, 2, 2], "{output}");
    assert_eq!(by_node(30), [3, 0, 3], "{output}");
    assert_eq!(by_node(40), [3, 0, 3], "{output}");
    assert_eq!(by_node(50), [6, 0, 0], "{output}");
}
