//! Replicas that are spread over zones, through the command line.

use serde_json::json;

use crate::harness::*;

#[test]
fn once_spread_by_is_set_any_zone_can_be_lost_and_a_second_loss_is_foretold() {
    let cluster = Cluster::start(1);
    cluster.run("config set join-window 0s release-delay 0s");
    for id in ["a1", "a2", "b1", "b2"] {
        cluster.worker(id, format!("--label zone=eu-{}", &id[..1]));
    }
    cluster.wait_for_nodes(4);
    cluster.run("collection create books --channels 4");
    cluster.run("segment add books --channel 0 s1:10 s2:10 s3:10 s4:10");
    cluster.run("collection load books --replicas 2 --wait");
    assert!(cluster.run("status").contains("config set spread-by zone"));
    let preview = cluster.json("config set spread-by zoen --dry-run");
    assert!(
        preview["warnings"]
            .to_string()
            .contains("the nearest is zone"),
        "{preview}"
    );
    cluster.refuses("explain --lose zoen=eu-a", "the nearest is zone");
    cluster.refuses("explain --lose zone=us-b", "the nearest is zone=eu-b");

    cluster.run("config set spread-by zone rebuild-delay 1h --wait");
    assert!(!cluster.run("status").contains("spread-by"));
    for zone in ["eu-a", "eu-b"] {
        let loss = cluster.json(format!("explain --lose zone={zone}"));
        let answer = ["channels_without_reads", "owners_to_move", "fits"].map(|key| &loss[key]);
        assert_eq!(answer, [&json!(0), &json!(2), &json!(true)]);
    }

    cluster.kill("a1");
    cluster.kill("a2");
    cluster.wait_for_output("explain books", "until rebuild-delay is over, in");
    let loss = cluster.json("explain --lose zone=eu-b");
    assert_eq!(
        [&loss["channels_without_reads"], &loss["fits"]],
        [&json!(4), &json!(false)]
    );
}
