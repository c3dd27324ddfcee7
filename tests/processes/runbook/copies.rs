//! Data directories that are copied: put back later, or started beside the originals.

use super::steps::{copy, serve_books, wait_for_fatal_error, wipe};
use crate::harness::*;

#[test]
fn a_member_that_is_put_back_to_an_old_copy_issues_no_token_again_and_goes_on_after_a_restore() {
    let cluster = Cluster::start(1);
    cluster.run("config set lease 2s");
    serve_books(&cluster);
    cluster.terminate("m1");
    copy(&cluster, "m1", "old");
    for _ in 0..2 {
        cluster.restart("m1");
        cluster.wait_until_ready("m1");
    }
    cluster.terminate("w1");
    let issued = eventually("w2 to own every channel", || {
        let owners = cluster.owners("books");
        let tokens = owners.values().filter(|owner| owner.node == "w2");
        let tokens: Vec<u64> = tokens.map(|owner| owner.token).collect();
        tokens.iter().max().copied().filter(|_| tokens.len() == 4)
    });

    cluster.kill("m1");
    wipe(&cluster, "m1");
    copy(&cluster, "old", "m1");
    cluster.restart("m1");
    let caller = cluster.http("m1");
    until("m1 to name the remedy", || {
        let response = caller.get("/readyz");
        response.is_some_and(|response| response.text().contains("shardwright restore"))
    });
    until("w2 to stop owning", || {
        let events = cluster.events("w2");
        count(&events, "acquired") == count(&events, "lost") + count(&events, "released")
    });
    let earlier = cluster.events("w1").len();
    cluster.restart("w1");
    until("w2's lease to end", || {
        let nodes = cluster.json("node list");
        row(&nodes, "id", "w2")["state"] == "down"
    });

    cluster.run("backup saved");
    cluster.terminate("m1");
    wipe(&cluster, "m1");
    cluster.run("restore saved --id m1 --data-dir m1");
    cluster.restart("m1");
    cluster.wait_for_nodes(2);
    cluster.run("wait");
    let tokens = eventually("w1 to own a channel", || {
        let events = cluster.events("w1").split_off(earlier);
        let tokens: Vec<u64> = events.iter().filter_map(|event| event.token).collect();
        Some(tokens).filter(|tokens| !tokens.is_empty())
    });
    assert!(tokens.iter().all(|&token| token > issued), "{tokens:?}");
}

#[test]
fn copies_of_all_members_that_start_on_other_ports_stop_and_the_cluster_carries_on() {
    let cluster = Cluster::start(3);
    let pairs = [("m1", "c1"), ("m2", "c2"), ("m3", "c3")];
    let members = cluster.json("member list");
    for (id, name) in pairs {
        cluster.terminate(id);
        copy(&cluster, id, name);
        cluster.restart(id);
        cluster.wait_until_ready(id);
    }
    let writers = Writers::start(&cluster);
    for (_, name) in pairs {
        cluster.reserve_address(name).unwrap();
    }
    let initial = pairs.map(|(id, name)| format!("{id}={}", cluster.address(name)));
    for (id, name) in pairs {
        let initial = initial.join(",");
        let server = format!("server --id {id} --data-dir {name} --members {initial}");
        cluster.background(name, server);
    }
    for (_, name) in pairs {
        wait_for_fatal_error(&cluster, name, "shardwright restore");
    }
    writers.finish();
    cluster.wait_for_members(3);
    let addresses = |members| column(members, "address");
    let now = cluster.json("member list");
    assert_eq!(addresses(&now), addresses(&members));
}
