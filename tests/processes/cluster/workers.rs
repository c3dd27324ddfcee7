//! What happens to a worker's channels when it dies, freezes, stalls or stops.

use std::time::Duration;

use serde_json::json;

use crate::harness::*;

const LEASE_MS: u64 = 3_000;

/// Three workers with two channels each.
fn serving(members: usize) -> Cluster {
    let cluster = Cluster::start(members);
    cluster.run(format!("config set lease {LEASE_MS}ms join-window 0s"));
    cluster.workers(3, "");
    cluster.run("collection create books --channels 6 --wait");
    cluster
}

/// Waits for `w1`'s two channels to pass to the others, checks that nothing else has moved, and
/// returns the grants.
fn taken_over(cluster: &Cluster) -> Vec<Event> {
    let later = || [&cluster.events("w2")[2..], &cluster.events("w3")[2..]].concat();
    until("two grants", || later().len() >= 2);
    cluster.run("wait");
    let (old, new) = (cluster.events("w1"), later());
    assert_eq!((count(&new, "acquired"), new.len()), (2, 2), "{new:#?}");
    for grant in &new {
        let before = old.iter().find(|event| event.channel == grant.channel);
        assert!(grant.token > before.expect("one of w1's channels").token);
    }
    new
}

/// Checks that `w1` reported the end of each channel with the event `how`, before its next owner began.
fn ended_first(cluster: &Cluster, how: &str, grants: &[Event]) {
    let events = cluster.events("w1");
    for grant in grants {
        let end = events
            .iter()
            .find(|e| e.event == how && e.channel == grant.channel);
        assert!(end.expect(how).at_ms <= grant.at_ms, "{end:?} {grant:?}");
    }
}

#[test]
fn a_killed_workers_channels_pass_on_after_its_lease_under_higher_tokens() {
    let cluster = serving(3);
    let killed_ms = now_ms();
    cluster.kill("w1");
    for grant in taken_over(&cluster) {
        // Its last renewal may be up to half a lease old.
        assert!(grant.at_ms >= killed_ms + LEASE_MS / 2);
    }
    assert_eq!(row(&cluster.json("node list"), "id", "w1")["state"], "down");
}

#[test]
fn a_worker_frozen_past_its_lease_reports_the_loss_on_waking_and_rejoins() {
    let cluster = serving(3);
    cluster.freeze("w1");
    let grants = taken_over(&cluster);
    cluster.thaw("w1");
    until("two losses", || count(&cluster.events("w1"), "lost") == 2);
    ended_first(&cluster, "lost", &grants);
    cluster.wait_for_nodes(3);
    cluster.run("wait");
    assert_eq!(
        column(&cluster.json("node list"), "owners"),
        json!([2, 2, 2])
    );
}

#[test]
fn a_worker_that_is_told_to_stop_hands_its_channels_over_first() {
    let cluster = serving(3);
    // So long that only a hand-over can move them in time.
    cluster.run("config set lease 1h");
    cluster.terminate("w1");
    ended_first(&cluster, "released", &taken_over(&cluster));
}

#[test]
fn a_worker_that_is_told_to_stop_during_an_election_is_drained_by_the_next_leader() {
    let cluster = serving(3);
    cluster.run("config set lease 1h");
    cluster.kill(&cluster.leader());
    cluster.terminate("w1");
    ended_first(&cluster, "released", &taken_over(&cluster));
}

#[test]
fn a_load_that_outlasts_the_lease_reads_as_loading_and_holds_up_nothing_else() {
    let cluster = Cluster::start(1);
    cluster.run("config set lease 2s join-window 0s");
    let hook = r#"[ "$SHARDWRIGHT_CHANNEL" != 0 ] || until [ -e go ]; do sleep 0.1; done"#;
    for worker in ["w1", "w2"] {
        cluster.worker(worker, ["--hook", hook]);
    }
    cluster.wait_for_nodes(2);
    cluster.run("collection create books --channels 4");
    let states = || column(&cluster.json("assignments"), "state");
    let stalled = json!(["loading", "serving", "serving", "serving"]);
    until("three channels to serve", || states() == stalled);
    throughout(Duration::from_secs(6), || {
        assert_eq!(cluster.events_of(2).len(), 3)
    });
    assert_eq!(states(), stalled);
    cluster.refuses("wait --timeout 200ms", "channel 0");
    cluster.write("go", "");
    cluster.run("wait");
    assert_eq!(count(&cluster.events_of(2), "acquired"), 4);
}

#[test]
fn without_a_quorum_owners_stop_readers_go_on_and_all_rejoin_by_themselves() {
    let cluster = serving(3);
    cluster.run("segment add books --channel 0 a:10 b:10 c:10");
    cluster.run("collection load books --wait");
    let shared = || {
        let events = cluster.events_of(3).into_iter();
        Vec::from_iter(events.filter(|event| event.kind != "owner"))
    };
    let (before, stopped) = (shared(), cluster.followers());
    assert_eq!(before.len(), 6 + 3);
    stopped.iter().for_each(|member| cluster.kill(member));
    until("six losses", || count(&cluster.events_of(3), "lost") == 6);
    stopped.iter().for_each(|member| cluster.restart(member));
    until("six new grants", || {
        count(&cluster.events_of(3), "acquired") >= before.len() + 12
    });
    cluster.run("wait");
    assert_eq!(cluster.owners("books").len(), 6);
    assert_eq!(shared(), before);
}
