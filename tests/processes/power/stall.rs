//! A disk that hangs while the network works.

use std::fs;

use super::cuts::start;
use super::shadow::{Shadow, build_library};
use crate::harness::*;

#[test]
fn a_leader_whose_disk_hangs_steps_down_and_rejoins_when_the_disk_recovers() {
    let cluster = Cluster::new(3);
    let shadow = Shadow::begin(&cluster.path("m1"));
    start(&cluster, "m1", &build_library(&cluster.path("")), &shadow);
    ["m2", "m3"].iter().for_each(|id| cluster.start_member(id));
    cluster.wait_for_members(3);
    let writers = Writers::start(&cluster);
    cluster.run("member transfer-leader m1");

    let stall = shadow.folder.join("stall");
    fs::write(&stall, "").unwrap();
    let caller = cluster.http("m1");
    until("m1 to report its disk", || {
        caller.get("/readyz").is_some_and(|response| {
            response.status == 503 && response.text().contains("stalled disk")
        })
    });
    until("another leader", || cluster.leader() != "m1");
    writers.wait_for_more(20);

    fs::remove_file(stall).unwrap();
    cluster.wait_until_ready("m1");
    cluster.kill("m2");
    writers.finish();
}
