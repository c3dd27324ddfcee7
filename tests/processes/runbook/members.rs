//! Deploying, rolling, adding, removing, replacing and moving members.

use std::process::Command;

use serde_json::json;

use super::steps::{copy, serve_books, wait_for_fatal_error, wipe};
use crate::harness::*;

#[test]
fn members_deployed_from_files_can_be_rolled_by_readiness_alone() {
    let cluster = Cluster::new(3);
    for id in MEMBERS.into_iter().rev() {
        assert!(!cluster.is_ready("m3"));
        let config = format!(
            "id = {id:?}\nlisten = {:?}\nmembers = {:?}\n",
            cluster.address(id),
            cluster.members_flag()
        );
        cluster.write(&format!("{id}.toml"), config);
        cluster.background(id, format!("server --config {id}.toml --data-dir {id}"));
    }
    serve_books(&cluster);
    let (owners, writers) = (cluster.owners("books"), Writers::start(&cluster));
    for id in MEMBERS {
        cluster.terminate(id);
        writers.wait_for_more(10);
        cluster.restart(id);
        cluster.wait_until_ready(id);
    }
    assert_eq!(cluster.owners("books"), owners);

    ["m1", "m2"].iter().for_each(|id| cluster.kill(id));
    until("m3 to miss its quorum", || !cluster.is_ready("m3"));
    cluster.restart("m1");
    writers.finish();
    assert_eq!(column(&cluster.json("member list"), "id"), json!(MEMBERS));
}

#[test]
fn a_cluster_grows_from_one_to_three_to_five_and_shrinks_again() {
    let cluster = Cluster::start(1);
    serve_books(&cluster);
    let (owners, writers) = (cluster.owners("books"), Writers::start(&cluster));
    for (ids, through, size) in [(["m2", "m3"], "m1", 3), (["m4", "m5"], "m3", 5)] {
        ids.iter().for_each(|id| cluster.join(id, through));
        cluster.wait_for_members(size);
    }
    // Restarts the writers with the new addresses, before the only member that they know is removed.
    writers.finish();
    let writers = Writers::start(&cluster);
    cluster.refuses("member remove m9", "no member");
    for id in ["m1", "m2", "m3"] {
        cluster.run(["member", "remove", id]);
        wait_for_fatal_error(&cluster, id, "has been removed");
        writers.wait_for_more(10);
    }
    assert_eq!(
        column(&cluster.json("member list"), "id"),
        json!(["m4", "m5"])
    );
    cluster.run("member remove m4");
    cluster.refuses("member remove m5", "only voter");
    writers.finish();
    assert_eq!(cluster.owners("books"), owners);
}

#[test]
fn a_member_is_replaced_after_an_empty_disk_an_old_disk_and_the_loss_of_its_machine() {
    let cluster = Cluster::start_with(3, "--snapshot-entries 50");
    serve_books(&cluster);
    let (owners, writers) = (cluster.owners("books"), Writers::start(&cluster));
    writers.wait_for_more(100);
    cluster.kill("m3");
    wipe(&cluster, "m3");
    cluster.restart("m3");
    cluster.wait_until_ready("m3");

    cluster.terminate("m3");
    copy(&cluster, "m3", "old");
    cluster.restart("m3");
    cluster.wait_until_ready("m3");
    writers.wait_for_more(100);
    cluster.terminate("m3");
    wipe(&cluster, "m3");
    std::fs::rename(cluster.path("old"), cluster.path("m3")).unwrap();
    cluster.restart("m3");
    wait_for_fatal_error(&cluster, "m3", "--join");

    cluster.refuses("member remove m1", "would lose the quorum");
    cluster.run("member remove m3");
    cluster.join("m4", "m2");
    cluster.wait_for_members(3);
    assert_eq!(cluster.owners("books"), owners);
    cluster.kill("m1");
    writers.finish();
}

#[test]
fn members_that_all_move_form_their_cluster_again() {
    let cluster = Cluster::start(3);
    let writers = Writers::start(&cluster);
    writers.wait_for_more(20);
    MEMBERS.iter().for_each(|id| cluster.kill(id));
    let written = writers.acknowledged();
    drop(writers);

    let _old_ports = MEMBERS.map(|id| cluster.move_member(id).unwrap());
    MEMBERS.iter().for_each(|id| cluster.start_member(id));
    let addresses = json!(MEMBERS.map(|id| cluster.address(id)));
    cluster.wait_for_members(3);
    until("the new addresses", || {
        column(&cluster.json("member list"), "address") == addresses
    });
    let writers = Writers::start(&cluster);
    writers.check(&written);
    writers.finish();
}

#[test]
fn a_member_that_listens_on_another_address_than_it_advertises_says_what_to_check() {
    let cluster = Cluster::start(3);
    let initial = cluster.members_flag();
    cluster.terminate("m3");
    let earlier = cluster.log("m3").len();
    let old_port = cluster.move_member("m3").unwrap();
    let server = cluster.command(format!(
        "server --id m3 --data-dir m3 --members {initial} --listen {}",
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
fn a_signal_that_arrives_twice_at_once_still_stops_a_leader_gracefully() {
    let cluster = Cluster::start(3);
    let leader = cluster.leader();
    // Signals of two kinds are never merged, and a frozen process gets both together.
    cluster.freeze(&leader);
    cluster.signal(&leader, Signal::TERM);
    cluster.signal(&leader, Signal::INT);
    cluster.thaw(&leader);
    assert_eq!(cluster.wait_for_exit(&leader), Exit::Code(0));
}

/// A limit on the size of files stands in for a full disk.
#[test]
fn a_leader_that_cannot_write_steps_down_and_rejoins_once_it_can() {
    let cluster = Cluster::start(3);
    cluster.terminate("m1");
    let server = cluster.server("m1", ["--members", &cluster.members_flag()]);
    let mut limited = Command::new("sh");
    limited
        .args(["-c", "trap '' XFSZ; ulimit -f 128; exec \"$@\"", "sh"])
        .arg(server.get_program())
        .args(server.get_args());
    limited.current_dir(cluster.path(""));
    cluster.spawn("m1", limited);
    cluster.wait_until_ready("m1");
    cluster.run("member transfer-leader m1");

    let writers = Writers::start(&cluster);
    wait_for_fatal_error(&cluster, "m1", "cannot write the log");
    writers.wait_for_more(10);
    cluster.start_member("m1");
    cluster.wait_until_ready("m1");
    cluster.kill("m2");
    writers.finish();
}

#[test]
fn a_member_that_ran_alone_warns_that_a_list_of_members_does_not_move_it() {
    let cluster = Cluster::new(3);
    cluster.spawn("m1", cluster.server("m1", ""));
    cluster.wait_until_ready("m1");
    cluster.terminate("m1");
    cluster.start_member("m1");
    cluster.wait_for_log("m1", "serves alone");
    cluster.start_member("m2");
    cluster.start_member("m3");
    cluster.wait_for_members(3);
}
