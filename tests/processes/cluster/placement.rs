//! Channels are placed evenly, and at the first try.

use std::thread::sleep;
use std::time::Duration;

use serde_json::json;

use crate::harness::*;

const WORKERS: [&str; 4] = ["w1", "w2", "w3", "w4"];

/// Starts the workers 300 ms apart, and checks that each is granted 8 channels and no more.
fn arrive_one_by_one(cluster: &Cluster, earlier_events: [usize; 4]) {
    for worker in WORKERS {
        cluster.worker(worker, "");
        sleep(Duration::from_millis(300));
    }
    cluster.wait_for_nodes(4);
    for (worker, earlier) in WORKERS.into_iter().zip(earlier_events) {
        until("a first grant", || cluster.events(worker).len() > earlier);
    }
    cluster.run("wait");
    for (worker, earlier) in WORKERS.into_iter().zip(earlier_events) {
        let events = &cluster.events(worker)[earlier..];
        assert_eq!(
            (count(events, "acquired"), events.len()),
            (8, 8),
            "{worker}: {events:#?}"
        );
    }
}

fn restart_after(signal: Signal) {
    let cluster = Cluster::start(3);
    cluster.run("collection create books --channels 32");
    arrive_one_by_one(&cluster, [0; 4]);
    for names in [&WORKERS[..], &MEMBERS[..]] {
        names.iter().for_each(|name| cluster.signal(name, signal));
        for name in names {
            cluster.wait_for_exit(name);
        }
    }
    MEMBERS.iter().for_each(|member| cluster.restart(member));
    cluster.wait_for_members(3);
    arrive_one_by_one(&cluster, WORKERS.map(|worker| cluster.events(worker).len()));

    let earlier = cluster.events_of(4).len();
    cluster.worker("w5", "");
    cluster.wait_for_nodes(5);
    cluster.run("wait");
    let (givers, taker) = (&cluster.events_of(4)[earlier..], cluster.events("w5"));
    assert_eq!((count(givers, "released"), givers.len()), (6, 6));
    assert_eq!((count(&taker, "acquired"), taker.len()), (6, 6));
}

#[test]
fn workers_that_arrive_one_by_one_get_equal_shares_at_once_also_after_a_crash_of_everything() {
    restart_after(Signal::KILL);
}

#[test]
fn workers_that_arrive_one_by_one_get_equal_shares_at_once_also_after_an_orderly_stop() {
    restart_after(Signal::TERM);
}

#[test]
fn a_cordon_and_a_pause_outlast_a_change_of_leader_and_a_restart_of_all_members() {
    let cluster = Cluster::start(3);
    cluster.workers(3, "");
    cluster.run("node cordon w1");
    cluster.run("balance pause");
    cluster.run(["member", "transfer-leader", &cluster.followers()[0]]);
    MEMBERS.iter().for_each(|member| cluster.kill(member));
    MEMBERS.iter().for_each(|member| cluster.restart(member));
    cluster.run("collection create books --channels 6 --wait");
    let nodes = cluster.json("node list");
    assert_eq!(column(&nodes, "cordoned"), json!([true, false, false]));
    assert_eq!(column(&nodes, "owners"), json!([0, 3, 3]));
    assert_eq!(cluster.json("status")["balance_paused"], true);
}
