//! A collection of release 1 becomes elastic after the upgrade.

use shardwright::testbed::Exit;

use crate::harness::*;

#[test]
#[ignore = "builds release 1 from the git history"]
fn an_opt_in_from_before_the_upgrade_counts_and_a_router_of_release_1_is_told_why_it_ends() {
    let cluster = Cluster::new(1);
    for id in ["m1", "old"] {
        cluster.set_binary(id, Some(Build::Release1.path()));
    }
    let cluster = cluster.started();
    cluster.run("config set join-window 0s");
    for id in ["old", "new"] {
        cluster.worker(id, "");
    }
    cluster.wait_for_nodes(2);
    cluster.run("collection create books --channels 2 --wait");
    let located = cluster.json("locate books alice bob carol");
    cluster.refuses("collection alter books --elastic", "cluster upgrade");

    cluster.terminate("m1");
    cluster.set_binary("m1", None);
    cluster.start_member("m1");
    until("the upgrade", || {
        cluster.attempt("cluster upgrade").succeeded()
    });
    until("only the old worker is in the way", || {
        let outcome = cluster.attempt("collection alter books --elastic");
        outcome.refused("has not opted in").contains("worker old")
    });
    cluster.spawn(
        "router",
        cluster.command_of(Build::Release1, "routes books --watch"),
    );
    until("the router has a table", || {
        cluster.output("router").contains("CHANNEL")
    });
    cluster.terminate("old");
    until("the collection is elastic", || {
        cluster
            .attempt("collection alter books --elastic")
            .succeeded()
    });

    assert_eq!(cluster.wait_for_exit("router"), Exit::Code(1));
    assert!(cluster.log("router").contains("does not follow ranges"));
    let channels = column(&cluster.json("locate books alice bob carol"), "channel");
    assert_eq!(channels, column(&located, "channel"));
    cluster.run("channel split books 1 --wait");
    assert_eq!(cluster.owners("books").len(), 3);
}
