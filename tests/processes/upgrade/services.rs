//! A worker of a service waits out release 1, and release 1's workers run `default`.

use std::time::Duration;

use crate::harness::*;

#[test]
#[ignore = "builds release 1 from the git history"]
fn a_worker_of_a_service_registers_once_with_release_1_takes_nothing_and_joins_after_the_upgrade() {
    let cluster = Cluster::new(1);
    for id in ["m1", "w1"] {
        cluster.set_binary(id, Some(Build::Release1.path()));
    }
    let cluster = cluster.started();
    cluster.run("config set join-window 0s");
    cluster.workers(1, "");
    cluster.run("collection create books --channels 4 --wait");
    cluster.run("wait --node w1");
    cluster.refuses(
        "wait --node v1 --timeout 2s",
        "no node v1 has joined; the nearest known node is w1",
    );
    cluster.run("segment add books --channel 3 a:10");
    let channels = cluster.json("channel list books");
    assert_eq!(channels[3]["owner"], "w1");
    assert_eq!(channels[3]["version"], 1);
    cluster.refuses(
        "collection create index --channels 2 --service search",
        "cluster upgrade",
    );

    cluster.worker("s1", "--service search");
    cluster.wait_for_log("s1", "ignored the node's service");
    throughout(Duration::from_secs(4), || {
        assert_eq!(cluster.run("events").matches("node s1 is up").count(), 1);
    });
    cluster.run("wait");
    assert_eq!(cluster.events("s1"), []);

    cluster.terminate("m1");
    cluster.set_binary("m1", None);
    cluster.start_member("m1");
    until("the upgrade", || {
        cluster.attempt("cluster upgrade").succeeded()
    });
    cluster.run("collection create index --channels 2 --service search --wait");
    let nodes = cluster.json("node list");
    for (id, service, owners) in [("s1", "search", 2), ("w1", "default", 4)] {
        assert_eq!(row(&nodes, "id", id)["service"], service);
        assert_eq!(row(&nodes, "id", id)["owners"], owners);
    }
}
