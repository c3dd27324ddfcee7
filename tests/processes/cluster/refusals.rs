//! What cannot be done gets one clear line, and changes nothing.

use serde_json::json;

use crate::harness::*;

#[test]
fn bad_names_and_unknown_things_are_refused() {
    let cluster = Cluster::start(1);
    cluster.run("collection create books --channels 1");
    let state =
        || ["collection list", "node list", "config get", "events"].map(|args| cluster.json(args));
    let before = state();
    for (command, cause) in [
        (
            "collection create a:b --channels 1",
            "bad collection name \"a:b\"",
        ),
        ("collection create books --channels 1", "books"),
        ("collection create films --channels 0", "channel"),
        (
            "collection create films --channels 1 --database shop",
            "shop",
        ),
        ("collection load films", "films"),
        ("node drain w9", "w9"),
        ("node cordon w9", "w9"),
        ("assignments --node w9", "w9"),
        ("routes films", "films"),
        ("routes films --watch", "films"),
        ("wait films", "films"),
        ("member transfer-leader m9", "m9"),
        ("config set join-window 1s lease 5", "setting lease"),
        ("config get leas", "lease"),
        ("checker disable all", "balance"),
    ] {
        cluster.refuses(command, cause);
    }
    assert_eq!(state(), before);
}

#[test]
fn a_data_directory_and_a_port_serve_one_member_at_a_time() {
    let cluster = Cluster::start(1);
    let free = Port::reserve().unwrap();
    let server =
        |dir, listen| cluster.attempt(format!("server --id m1 --data-dir {dir} --listen {listen}"));
    server("m1", free.address().to_string()).refused("in use");
    server("other", cluster.address("m1")).refused("already in use");
    assert!(!cluster.path("other").exists());
    cluster.run("collection create books --channels 1");
}

#[test]
fn a_cluster_without_a_quorum_refuses_writes_and_never_applies_them() {
    let cluster = Cluster::start(3);
    let stopped = cluster.followers();
    stopped.iter().for_each(|member| cluster.kill(member));
    until("the leader to know", || {
        cluster.json("status")["leader"].is_null()
    });
    cluster.refuses("database create shop --timeout 1s", "quorum");
    cluster.refuses("database list --timeout 1s", "quorum");
    stopped.iter().for_each(|member| cluster.restart(member));
    assert_eq!(
        column(&cluster.json("database list"), "name"),
        json!(["default"])
    );
}

#[test]
fn an_endpoint_where_nothing_listens_is_named() {
    let port = Port::reserve().unwrap();
    let address = port.address().to_string();
    attempt(["status", "--timeout", "500ms", "--endpoints", &address]).refused(&address);
    attempt("status --endpoints nonsense").refused("host:port");
}

#[test]
fn initial_members_wait_for_each_other_in_any_order() {
    let cluster = Cluster::new(3);
    cluster.start_member("m3");
    cluster.start_member("m1");
    assert_eq!(cluster.json("status")["leader"], json!(null));
    cluster.refuses("database create shop --timeout 1s", "m2");
    cluster.start_member("m2");
    cluster.run("database create shop");
}
