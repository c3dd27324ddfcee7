//! Members that are started on copies of running members' disks.

use std::collections::BTreeMap;

use super::net::{Net, ms};
use crate::consensus::Bootstrap;

const LIVE: [&str; 3] = ["m1", "m2", "m3"];

/// Adds the machines `c1` and so on, each with a copy of a member's disk and a list of the copies' addresses.
fn copy_disks(net: &mut Net, members: &[&str]) -> Vec<String> {
    let machine = |id: &str| id.replace('m', "c");
    let initial_members: BTreeMap<_, _> = members
        .iter()
        .map(|id| (id.to_string(), format!("{}:7400", machine(id))))
        .collect();
    for id in members {
        net.add(&machine(id), Bootstrap::Members(initial_members.clone()));
        let content = net.host(id).disk.content.lock().clone();
        let mut copy = net.host(&machine(id));
        *copy.disk.content.lock() = content;
        copy.options.id = id.to_string();
    }
    members.iter().map(|id| machine(id)).collect()
}

fn assert_copies_stop(net: &mut Net, copies: &[String], live: &[&str]) {
    let view = |net: &Net| (net.members("m1"), net.view("m1"));
    let before = view(net);
    copies.iter().for_each(|copy| net.start(copy));
    net.run_for(ms(4000));
    assert_eq!(view(net), before);
    net.write("m1", 5, 1);
    net.agreed(live);
    for copy in copies {
        net.assert_stopped(copy, "shardwright restore");
        net.start(copy);
        assert!(net.running(copy).is_none(), "{copy} started again");
    }
}

#[test]
fn copies_of_a_running_cluster_stop_and_leave_it_alone() {
    for live in [&LIVE[..], &LIVE[..1]] {
        let mut net = Net::started(live.len());
        net.write("m1", 5, 1);
        let copies = copy_disks(&mut net, live);
        assert_copies_stop(&mut net, &copies, live);
    }
}

#[test]
fn a_copy_that_cannot_reach_its_original_is_refused_by_the_others() {
    // The second one also advertises the original's address.
    for address in ["c3:7400", "m3:7400"] {
        let mut net = Net::started(3);
        net.write("m1", 5, 1);
        net.run_for(ms(1000));
        let copies = copy_disks(&mut net, &["m3"]);
        net.host("c3").options.address = address.to_owned();
        net.sim.partition("c3", "m3");
        assert_copies_stop(&mut net, &copies, &LIVE);
    }
}

#[test]
fn a_disk_can_move_to_another_machine_though_calls_to_the_old_address_hang() {
    let mut net = Net::started(3);
    net.crash("m3");
    copy_disks(&mut net, &["m3"]);
    for other in ["m1", "m2", "c3"] {
        net.sim.hold("m3", other);
    }
    net.start("c3");
    net.until("the new address to be recorded", |net| {
        net.members("m1")[2].address == "c3:7400"
    });
    net.agreed(&["m1", "m2", "c3"]);
}
