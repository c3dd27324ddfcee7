//! The ledger in three zones, beside another service.

use super::nodes::start_node;
use super::workload::Workload;
use crate::harness::*;

const CHANNELS: u32 = 6;
const ZONES: [&str; 3] = ["a", "b", "c"];

/// A zone's member, its two nodes of the ledger, and its node of the other service.
fn processes(zone: &str, member: &str) -> [String; 4] {
    [
        member.to_owned(),
        format!("ledger-{zone}1"),
        format!("ledger-{zone}2"),
        format!("search-{zone}"),
    ]
}

fn has_owners_outside(cluster: &Cluster, collection: &str, lost: &[String]) -> bool {
    let owners = cluster.owners(collection);
    let outside = owners.values().filter(|owner| !lost.contains(&owner.node));
    outside.count() == CHANNELS as usize
}

#[test]
fn beside_a_second_service_every_query_is_answered_through_the_loss_of_each_zone() {
    let cluster = Cluster::start(3);
    cluster.run("config set lease 4s join-window 200ms release-delay 500ms spread-by zone");
    for (zone, member) in ZONES.into_iter().zip(MEMBERS) {
        let [_, ledger @ .., search] = processes(zone, member);
        for id in ledger {
            start_node(&cluster, &id, &format!("--service ledger --zone {zone}"));
        }
        cluster.worker(&search, format!("--service search --label zone={zone}"));
    }
    cluster.wait_for_nodes(9);
    for name in ["ledger", "search"] {
        cluster.run(format!(
            "collection create {name} --service {name} --channels {CHANNELS}"
        ));
        cluster.run(format!("collection load {name} --replicas 2 --wait"));
    }

    let mut workload = Workload::start(&cluster, CHANNELS);
    for (zone, member) in ZONES.into_iter().zip(MEMBERS) {
        // The cluster never settles while segments are being sealed.
        until(&format!("zone {zone} to be spared"), || {
            cluster.json(format!("explain --lose zone={zone}"))["channels_without_reads"] == 0
        });
        workload.expect_no_failure("the start, or a zone's return");

        // The processes of a zone that is frozen refuse no connection, like machines that have lost power.
        let (lost, is_silent) = (processes(zone, member), zone == "b");
        let signal = if is_silent {
            Signal::STOP
        } else {
            Signal::KILL
        };
        lost.iter().for_each(|name| cluster.signal(name, signal));
        until("owners in the other zones", || {
            has_owners_outside(&cluster, "ledger", &lost)
                && has_owners_outside(&cluster, "search", &lost)
        });
        cluster.wait_for_nodes(6);
        workload.expect_no_failure(&format!("losing zone {zone}"));

        for name in &lost {
            match is_silent {
                true => cluster.thaw(name),
                false => cluster.restart(name),
            }
        }
        cluster.wait_for_members(3);
        cluster.wait_for_nodes(9);
    }
    workload.stop_producing();
    cluster.run("wait");
    workload.expect_no_failure("the end");

    // A node of the ledger would have failed to load the other service's work, and held up `wait`.
    for zone in ZONES {
        let events = cluster.events(&format!("search-{zone}"));
        assert!(count(&events, "acquired") > 0);
        assert!(events.iter().all(|event| event.collection == "search"));
    }
}
