//! Standbys on real workers: their hooks, a failover, and what the commands show.

use serde_json::{Value, json};

use crate::harness::*;

/// Each hook appends a line to the file `hooks`. A standby fails to catch up with the checkpoint `bad-NODE`.
const HOOK: &str = r#"echo "$SHARDWRIGHT_NODE $SHARDWRIGHT_EVENT [$SHARDWRIGHT_CHECKPOINT] $SHARDWRIGHT_PRESENT_OWNER_ADDRESS>$SHARDWRIGHT_NEXT_OWNER_ADDRESS" >>HOOKS
[ "$SHARDWRIGHT_CHECKPOINT" != "bad-$SHARDWRIGHT_NODE" ]"#;

fn with_hooks() -> Cluster {
    let cluster = Cluster::start(1);
    cluster.run("config set lease 3s join-window 0s");
    cluster.write("hooks", "");
    let hook = HOOK.replace("HOOKS", &format!("'{}'", cluster.path("hooks").display()));
    for id in ["w1", "w2", "w3"] {
        let address = format!("{id}:1");
        cluster.worker(
            id,
            [
                "--address",
                &address,
                "--hook",
                &hook,
                "--prepare-hook",
                &hook,
            ],
        );
    }
    cluster.wait_for_nodes(3);
    cluster.run("collection create books --channels 1 --standbys 1 --wait");
    cluster
}

/// The only channel's owner and first standby.
fn placed(cluster: &Cluster) -> Option<(String, String)> {
    let route = &cluster.json("routes books")["channels"][0];
    let node = |value: &Value| Some(value["node"].as_str()?.to_owned());
    node(&route["owner"]).zip(node(&route["standbys"][0]))
}

fn hooks(cluster: &Cluster) -> String {
    std::fs::read_to_string(cluster.path("hooks")).unwrap()
}

#[track_caller]
fn wait_for_hook(cluster: &Cluster, line: String) {
    until(&line, || hooks(cluster).lines().any(|other| other == line));
}

fn commit(cluster: &Cluster, checkpoint: &str) {
    let token = &cluster.json("routes books")["channels"][0]["owner"]["token"];
    let mut command = cluster.command(["commit", checkpoint]);
    command
        .env("SHARDWRIGHT_COLLECTION", "books")
        .env("SHARDWRIGHT_CHANNEL", "0");
    command.env("SHARDWRIGHT_OWNER_TOKEN", token.to_string());
    Outcome::of(command).success();
}

#[test]
fn a_standby_follows_the_checkpoints_and_takes_over_without_another_prepare() {
    let cluster = with_hooks();
    let (owner, standby) = placed(&cluster).unwrap();
    wait_for_hook(&cluster, format!("{standby} prepare [] {owner}:1>"));
    assert_eq!(
        row(&cluster.json("node list"), "id", &standby)["standbys"],
        1
    );
    assert_eq!(
        row(&cluster.json("assignments"), "node", &standby)["state"],
        "standby"
    );
    assert!(cluster.run("explain books").contains("1 of the 1 are warm"));
    commit(&cluster, "seven");
    wait_for_hook(&cluster, format!("{standby} catch-up [seven] {owner}:1>"));

    cluster.kill(&owner);
    wait_for_hook(&cluster, format!("{standby} load [seven] >"));
    let (_, next) = eventually("a new standby", || {
        placed(&cluster).filter(|(now, _)| *now == standby)
    });
    assert_eq!(
        hooks(&cluster)
            .matches(&format!("{standby} prepare"))
            .count(),
        1
    );
    until("the event", || cluster.events(&standby).len() == 2);
    let events = cluster
        .events(&standby)
        .into_iter()
        .map(|event| event.event);
    assert_eq!(Vec::from_iter(events), ["prepared", "acquired"]);

    cluster.run(format!("node drain {standby} --wait"));
    wait_for_hook(&cluster, format!("{standby} release [seven] >{next}:1"));
}

#[test]
fn a_standby_that_cannot_catch_up_is_replaced() {
    let cluster = with_hooks();
    let (owner, standby) = placed(&cluster).unwrap();
    commit(&cluster, &format!("bad-{standby}"));
    until("another standby", || {
        placed(&cluster).is_some_and(|(now, other)| now == owner && other != standby)
    });
    wait_for_hook(
        &cluster,
        format!("{standby} discard [bad-{standby}] {owner}:1>"),
    );
    assert!(cluster.run("events").contains("the catch-up hook failed"));

    cluster.refuses("collection alter books --standbys 9", "the limit is 8");
    cluster.refuses(
        "collection create films --channels 1 --no-owners --standbys 1",
        "no standbys",
    );
    cluster.run("collection alter books --standbys 0 --wait");
    assert_eq!(
        cluster.json("routes books")["channels"][0]["standbys"],
        json!([])
    );
}

#[test]
#[ignore = "builds release 1 from the git history"]
fn workers_and_clients_of_release_1_see_no_standby() {
    let cluster = Cluster::start(1);
    cluster.run("config set join-window 0s");
    cluster.spawn(
        "old",
        cluster.command_of(Build::Release1, "worker --json --id old"),
    );
    cluster.worker("new", "");
    cluster.wait_for_nodes(2);
    cluster.run("collection create books --channels 4 --standbys 1 --wait");
    let nodes = cluster.json("node list");
    assert_eq!(
        ["old", "new"].map(|id| row(&nodes, "id", id)["standbys"].clone()),
        [0, 2]
    );
    assert!(
        cluster
            .run("explain books")
            .contains("too few nodes for 2 standbys")
    );

    let old = |args: &str| Outcome::of(cluster.command_of(Build::Release1, args)).json();
    assert_eq!(rows(&old("assignments --json")).len(), 4);
    assert_eq!(rows(&old("routes books --json")["channels"]).len(), 4);
}
