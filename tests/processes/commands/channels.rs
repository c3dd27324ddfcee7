//! `channel`, and commits that expect a version.

use serde_json::json;

use crate::harness::*;

#[test]
fn a_checkpoint_is_seeded_and_then_reset_under_a_live_pinned_owner() {
    let cluster = Cluster::start(1);
    cluster.run("config set join-window 0s");
    cluster.run("collection create books --channels 2");
    cluster.run("channel set-checkpoint books 0 seed --expect-version 0");
    cluster.refuses(
        "channel set-checkpoint books 0 again --expect-version 0",
        "version 1, not 0",
    );
    cluster.refuses("channel set-checkpoint books 2 seed", "no channel 2");
    cluster.run("channel set-checkpoint books 1 --hex 1bff00");
    cluster.run("channel set-checkpoint books 1 other --dry-run");
    let listed = cluster.json("channel list books");
    assert_eq!(column(&listed, "checkpoint"), json!(["seed", null]));
    assert_eq!(listed[1]["checkpoint_hex"], "1bff00");
    assert!(cluster.run("channel list books").contains("0x1bff00"));

    let script =
        r#"echo "$SHARDWRIGHT_CHECKPOINT" > started-$SHARDWRIGHT_OWNER_TOKEN; exec sleep 600"#;
    cluster.run("channel set-checkpoint books 1 text");
    for id in ["w1", "w2"] {
        cluster.worker(id, ["--exec", script]);
    }
    cluster.wait_for_nodes(2);
    cluster.run("collection load books --wait");
    let from = cluster.owners("books")[&0].node.clone();
    let to = if from == "w1" { "w2" } else { "w1" };
    cluster.run(format!(
        "move books --channel 0 --from {from} --to {to} --wait"
    ));
    let first = || cluster.json("channel list books")[0].clone();
    let expect_start = |token: &serde_json::Value, checkpoint: &str| {
        let path = cluster.path(&format!("started-{token}"));
        until("the owner has started from the checkpoint", || {
            std::fs::read_to_string(&path).is_ok_and(|text| text.trim() == checkpoint)
        })
    };
    let token = first()["token"].clone();
    expect_start(&token, "seed");
    let commit = format!("commit bad --collection books --channel 0 --owner-token {token}");
    cluster.refuses(format!("{commit} --expect-version 0"), "version 1, not 0");
    cluster.run(format!("{commit} --expect-version 1"));

    let reset = cluster.json("channel set-checkpoint books 0 good --wait");
    assert!(reset["warnings"][0].as_str().unwrap().contains("in use"));
    cluster.refuses(&commit, "does not own");
    let after = first();
    assert_eq!(
        [&after["owner"], &after["pin"], &after["checkpoint"]],
        [to, to, "good"]
    );
    expect_start(&after["token"], "good");
    let routes = cluster.json("routes books");
    assert_eq!(routes["channels"][0]["readers"][0]["version"], 3);
}
