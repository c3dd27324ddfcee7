//! Deploying, rolling, adding, removing, replacing and moving members.

use std::process::Command;

use serde_json::json;
use shardwright::testbed::Signal;

use super::{Writers, copy, gives_up, is_ready, serve_books, until_ready, wipe};
use crate::harness::{Cluster, Exit, column, until};

const FOUNDERS: [&str; 3] = ["m1", "m2", "m3"];

fn join(cluster: &Cluster, id: &str, through: &str) {
    cluster.spawn(
        id,
        cluster.server(id, ["--join", &cluster.address(through)]),
    );
}

/// F27.
#[test]
fn members_deployed_from_files_can_be_rolled_by_readiness_alone() {
    let cluster = Cluster::new(3);
    for id in FOUNDERS.into_iter().rev() {
        assert!(!is_ready(&cluster, "m3"));
        let config = format!(
            "id = {id:?}\nlisten = {:?}\nmembers = {:?}\n",
            cluster.address(id),
            cluster.founders()
        );
        std::fs::write(cluster.path(&format!("{id}.toml")), config).unwrap();
        cluster.spawn(
            id,
            cluster.command(format!("server --config {id}.toml --data-dir {id}")),
        );
    }
    serve_books(&cluster);
    let (owners, writers) = (cluster.owners("books"), Writers::start(&cluster));
    for id in FOUNDERS {
        cluster.terminate(id);
        writers.await_more(10);
        cluster.restart(id);
        until_ready(&cluster, id);
    }
    assert_eq!(cluster.owners("books"), owners);

    ["m1", "m2"].iter().for_each(|id| cluster.kill(id));
    until("m3 to miss its quorum", || !is_ready(&cluster, "m3"));
    cluster.restart("m1");
    writers.finish();
    assert_eq!(column(&cluster.json("member list"), "id"), json!(FOUNDERS));
}

#[test]
fn a_cluster_grows_from_one_to_three_to_five_and_shrinks_again() {
    let cluster = Cluster::start(1);
    serve_books(&cluster);
    let (owners, writers) = (cluster.owners("books"), Writers::start(&cluster));
    for (ids, through, size) in [(["m2", "m3"], "m1", 3), (["m4", "m5"], "m3", 5)] {
        ids.iter().for_each(|id| join(&cluster, id, through));
        cluster.wait_for_members(size);
    }
    // Clients are given the new members before the only one that they were sure to know goes.
    writers.finish();
    let writers = Writers::start(&cluster);
    cluster.attempt("member remove m9").refused("no member");
    for id in ["m1", "m2", "m3"] {
        cluster.run(["member", "remove", id]);
        gives_up(&cluster, id, "has been removed");
        writers.await_more(10);
    }
    assert_eq!(
        column(&cluster.json("member list"), "id"),
        json!(["m4", "m5"])
    );
    cluster.run("member remove m4");
    cluster.attempt("member remove m5").refused("only voter");
    writers.finish();
    assert_eq!(cluster.owners("books"), owners);
}

/// F26.
#[test]
fn a_member_is_replaced_after_an_empty_disk_an_old_disk_and_the_loss_of_its_machine() {
    let cluster = Cluster::new(3)
        .server_args("--snapshot-entries 50")
        .started();
    serve_books(&cluster);
    let (owners, writers) = (cluster.owners("books"), Writers::start(&cluster));
    writers.await_more(100);
    cluster.kill("m3");
    wipe(&cluster, "m3");
    cluster.restart("m3");
    until_ready(&cluster, "m3");

    cluster.terminate("m3");
    copy(&cluster, "m3", "old");
    cluster.restart("m3");
    until_ready(&cluster, "m3");
    writers.await_more(100);
    cluster.terminate("m3");
    wipe(&cluster, "m3");
    std::fs::rename(cluster.path("old"), cluster.path("m3")).unwrap();
    cluster.restart("m3");
    gives_up(&cluster, "m3", "--join");

    cluster
        .attempt("member remove m1")
        .refused("would lose the quorum");
    cluster.run("member remove m3");
    join(&cluster, "m4", "m2");
    cluster.wait_for_members(3);
    assert_eq!(cluster.owners("books"), owners);
    cluster.kill("m1");
    writers.finish();
}

/// F28, first part.
#[test]
fn members_that_all_move_form_their_cluster_again() {
    let cluster = Cluster::start(3);
    let writers = Writers::start(&cluster);
    writers.await_more(20);
    FOUNDERS.iter().for_each(|id| cluster.kill(id));
    let written = writers.acknowledged();
    drop(writers);

    let _old_ports = FOUNDERS.map(|id| cluster.move_member(id));
    FOUNDERS.iter().for_each(|id| cluster.start_member(id));
    let addresses = json!(FOUNDERS.map(|id| cluster.address(id)));
    cluster.wait_for_members(3);
    until("the new addresses", || {
        column(&cluster.json("member list"), "address") == addresses
    });
    let writers = Writers::start(&cluster);
    writers.check(&written);
    writers.finish();
}

#[test]
fn a_member_that_listens_elsewhere_than_it_advertises_says_what_to_check() {
    let cluster = Cluster::start(3);
    let founders = cluster.founders();
    cluster.terminate("m3");
    let earlier = cluster.log("m3").len();
    let old_port = cluster.move_member("m3");
    let server = cluster.command(format!(
        "server --id m3 --data-dir m3 --members {founders} --listen {}",
        cluster.address("m3")
    ));
    cluster.spawn("m3", server);
    let advertised = old_port.address().to_string();
    until("the warning", || {
        let log = cluster.log("m3");
        let mut lines = log[earlier..].lines();
        lines.any(|line| line.contains("not ready yet") && line.contains(&advertised))
    });
}

#[test]
fn a_signal_that_arrives_twice_at_once_still_stops_a_leader_in_good_order() {
    let cluster = Cluster::start(3);
    let leader = cluster.leader();
    // Signals of two kinds are never merged, and a frozen process gets both together.
    cluster.freeze(&leader);
    cluster.signal(&leader, Signal::TERM);
    cluster.signal(&leader, Signal::INT);
    cluster.thaw(&leader);
    assert_eq!(cluster.wait_for_exit(&leader), Exit::Code(0));
}

/// F31, with a full disk. A limit on the size of files stands in for it.
#[test]
fn a_leader_that_cannot_write_gives_way_and_rejoins_once_it_can() {
    let cluster = Cluster::start(3);
    cluster.terminate("m1");
    let server = cluster.server("m1", ["--members", &cluster.founders()]);
    let mut limited = Command::new("sh");
    limited
        .args(["-c", "trap '' XFSZ; ulimit -f 128; exec \"$@\"", "sh"])
        .arg(server.get_program())
        .args(server.get_args());
    limited.current_dir(cluster.path(""));
    cluster.spawn("m1", limited);
    until_ready(&cluster, "m1");
    cluster.run("member transfer-leader m1");

    let writers = Writers::start(&cluster);
    gives_up(&cluster, "m1", "cannot write the log");
    writers.await_more(10);
    cluster.start_member("m1");
    until_ready(&cluster, "m1");
    cluster.kill("m2");
    writers.finish();
}
