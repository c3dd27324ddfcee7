//! Workers do not notice when a member fails.

use std::time::Duration;

use crate::harness::*;

/// The default lease, and the margin after which the leader acts on its end.
const PAST_A_LEASE: Duration = Duration::from_secs(7);

fn serving(cluster: Cluster) -> Cluster {
    cluster.run("config set join-window 0s");
    cluster.workers(3, "");
    cluster.run("collection create books --channels 6 --wait");
    cluster
}

/// Checks that after `fault` no worker sees an event for more than a lease.
fn nothing_moves(cluster: &Cluster, fault: impl FnOnce()) {
    let (owners, events) = (cluster.owners("books"), cluster.events_of(3));
    assert_eq!((owners.len(), events.len()), (6, 6));
    fault();
    throughout(PAST_A_LEASE, || assert_eq!(cluster.events_of(3), events));
    assert_eq!(cluster.owners("books"), owners);
}

#[test]
fn after_the_leader_is_killed_writes_resume_and_no_worker_sees_an_event() {
    let cluster = serving(Cluster::start(3));
    let leader = cluster.leader();
    nothing_moves(&cluster, || {
        cluster.kill(&leader);
        cluster.attempt("database create shop").success();
    });
    assert_ne!(cluster.leader(), leader);
}

#[test]
fn a_leader_that_is_told_to_stop_hands_over_without_an_election_timeout() {
    let cluster = Cluster::start(3);
    // Without a leader transfer, the followers would have to wait for their long election timeout.
    let slow = cluster.followers();
    for member in &slow {
        cluster.kill(member);
        let args = format!(
            "--members {} --election-timeout 50s",
            cluster.members_flag()
        );
        cluster.spawn(member, cluster.server(member, args));
        cluster.wait_for_members(3);
    }
    let leader = cluster.leader();
    assert!(!slow.contains(&leader));
    cluster.terminate(&leader);
    cluster.attempt("database create shop").success();
}

/// Workers that are given only a follower's address learn the other members from their welcome, and switch to one.
#[test]
fn workers_keep_everything_when_a_follower_and_then_the_leader_become_unreachable() {
    let cluster = Cluster::new(3).proxied().started();
    let (follower, network) = (cluster.followers().remove(0), cluster.network());
    cluster.run("config set join-window 0s");
    for worker in ["w1", "w2", "w3"] {
        cluster.worker(worker, ["--endpoints", &cluster.address(&follower)]);
    }
    cluster.wait_for_nodes(3);
    cluster.run("collection create books --channels 6 --wait");
    nothing_moves(&cluster, || {
        drop(network.between(&follower, ANY, Flow::Drop))
    });
    network.heal();
    cluster.wait_for_members(3);
    let leader = cluster.leader();
    nothing_moves(&cluster, || drop(network.between(&leader, ANY, Flow::Drop)));
    until("another leader", || cluster.leader() != leader);
}

#[test]
fn a_leader_that_wakes_from_a_long_freeze_takes_nothing_away() {
    let cluster = serving(Cluster::start(3));
    let (leader, events) = (cluster.leader(), cluster.events_of(3));
    nothing_moves(&cluster, || cluster.freeze(&leader));
    cluster.thaw(&leader);
    cluster.wait_for_members(3);
    cluster.run("wait");
    assert_eq!(cluster.events_of(3), events);
}
