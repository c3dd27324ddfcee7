//! `history` and `assignments --at`: why things moved and who asked, through restarts, failovers and lost disks.

use std::collections::BTreeSet;
use std::fs;
use std::time::SystemTime;

use serde_json::{Value, json};

use crate::harness::*;

fn as_user(cluster: &Cluster, variable: &str, value: &str, args: &str) -> Outcome {
    let mut command = cluster.command(args);
    command.env(variable, value);
    Outcome::of(command)
}

fn of_kind(events: &Value, kind: &str) -> Vec<Value> {
    rows(events)
        .iter()
        .filter(|event| event["kind"] == kind)
        .cloned()
        .collect()
}

/// The cluster's time of its last event, which no later event shares.
fn last_moment(cluster: &Cluster) -> String {
    let at_ms = cluster.json("history --steps --last 1")[0]["at_ms"]
        .as_u64()
        .unwrap();
    let at = SystemTime::UNIX_EPOCH + std::time::Duration::from_millis(at_ms);
    until("the clock to move on", || {
        at.elapsed().is_ok_and(|since| since.as_millis() > 1)
    });
    humantime::format_rfc3339_millis(at).to_string()
}

fn sorted(list: &Value) -> BTreeSet<String> {
    rows(list).iter().map(Value::to_string).collect()
}

#[test]
fn moves_name_their_causes_and_every_moment_can_be_seen_again() {
    let cluster = Cluster::start(3);
    cluster.run("config set join-window 0s release-delay 0s lease 3s");
    cluster.workers(3, "");
    cluster.background("follower", "history --follow --json");
    as_user(
        &cluster,
        "USER",
        "alice",
        "collection create books --channels 3 --wait",
    )
    .success();
    cluster.run("segment add books --channel 0 s1:10 s2:10");
    cluster.run("collection load books --wait");
    let mut moments = vec![(last_moment(&cluster), cluster.json("assignments"))];
    let owners = cluster.owners("books");
    let [drained, killed] = [0, 1].map(|channel| owners[&channel].node.clone());

    as_user(
        &cluster,
        "USER",
        "bob",
        &format!("node drain {drained} --wait"),
    )
    .success();
    cluster.run("wait");
    moments.push((last_moment(&cluster), cluster.json("assignments")));
    let leader = cluster.leader();
    cluster.kill(&killed);
    cluster.kill(&leader);
    cluster.wait_for_output(&format!("history --node {killed}"), "is down");
    cluster.run("wait");
    as_user(&cluster, "USER", "carol", "node drain nobody").refused("no node nobody");

    let moves_of = |channel: u32| {
        let mut moves = of_kind(
            &cluster.json(format!("history --collection books --channel {channel}")),
            "moved",
        );
        moves.retain(|event| event["assignment"] == "owner");
        moves
    };
    let moves = moves_of(0);
    assert_eq!(
        (&moves[0]["from"], &moves[0]["cause"]["actor"]),
        (&Value::Null, &json!("alice"))
    );
    assert_eq!(moves[1]["from"], drained);
    assert_eq!(
        moves[1]["cause"]["message"],
        format!("`node drain {drained}` by bob (claimed)")
    );
    let failover = moves_of(1)
        .into_iter()
        .rfind(|event| event["from"] == killed)
        .unwrap();
    assert_eq!(
        (&failover["cause"]["kind"], &failover["cause"]["node"]),
        (&json!("node-died"), &json!(killed))
    );
    assert_eq!(
        column(&cluster.json("history --changes --actor carol"), "kind"),
        json!(["refused"])
    );
    assert_eq!(
        column(
            &cluster.json("history --changes --actor bob --since 1h"),
            "node"
        ),
        json!([drained])
    );

    cluster.run("collection drop books");
    for (time, assignments) in &moments {
        assert_eq!(
            sorted(&cluster.json(["assignments", "--at", time])),
            sorted(assignments),
            "{time}"
        );
    }
    assert_eq!(
        cluster.json("assignments --at 2001-02-03T04:05:06+02:00"),
        json!([])
    );
    cluster.refuses("assignments --at 2999-01-01T00:00:00Z", "in the future");
    cluster
        .attempt("assignments --at yesterday")
        .usage_error("RFC 3339");

    // The follower has lost its member or its leader, and has neither missed nor repeated an event.
    let all = cluster.json("history");
    let all = rows(&all);
    let followed = eventually("the follower to catch up", || {
        let lines = cluster.output("follower");
        let events = Vec::from_iter(
            lines
                .lines()
                .map(|line| serde_json::from_str::<Value>(line).unwrap()),
        );
        (events.len() >= all.len()).then_some(events)
    });
    assert_eq!(&followed[..all.len()], all);
    let in_an_entry = all.iter().position(|event| event["seq"] == 1).unwrap() - 1;
    let place = &all[in_an_entry];
    let resumed = cluster.json(format!(
        "history --after {}.{}",
        place["index"], place["seq"]
    ));
    assert!(rows(&resumed).starts_with(&all[in_an_entry + 1..]));
}

#[test]
fn a_history_outlasts_kills_and_purges_and_a_lost_one_comes_back_from_a_peer() {
    let cluster = Cluster::start_with(3, "--snapshot-entries 16");
    let databases = |numbers: std::ops::Range<u32>| {
        let client = cluster.client();
        block_on(async {
            for number in numbers {
                client.create_database(&format!("d{number}")).await.unwrap();
            }
        });
    };
    databases(0..40);
    MEMBERS
        .iter()
        .for_each(|member| cluster.wait_for_log(member, "wrote a snapshot"));
    databases(40..42);
    let before = cluster.json("history");
    assert_eq!(rows(&before).len(), 42);
    MEMBERS.iter().for_each(|member| cluster.kill(member));
    let lose_history =
        |member: &str| fs::remove_dir_all(cluster.path(member).join("history")).unwrap();

    // With m1 and m2 left, both histories are m1's own files or copies of them.
    lose_history("m2");
    cluster.restart("m1");
    cluster.restart("m2");
    cluster.leader();
    until("m2 to fill its gap", || {
        let files = fs::read_dir(cluster.path("m2").join("history"))
            .into_iter()
            .flatten();
        files.flatten().any(|file| {
            file.path()
                .extension()
                .is_some_and(|extension| extension == "events")
        })
    });
    assert_eq!(cluster.json("history"), before);
    cluster.kill("m1");
    lose_history("m1");
    lose_history("m3");
    cluster.restart("m3");
    until("the history to be m2's", || {
        cluster.json("history") == before
    });

    MEMBERS[1..].iter().for_each(|member| cluster.kill(member));
    MEMBERS[1..].iter().for_each(|member| lose_history(member));
    MEMBERS.iter().for_each(|member| cluster.restart(member));
    assert_eq!(cluster.json("history --actor nobody")[0]["kind"], "gap");
    cluster.refuses("assignments --at 1h", "the history lacks events");
}

#[test]
fn actors_are_credentials_and_a_limited_one_sees_only_its_service() {
    let (cluster, _) = pki::secured(1, "");
    let tokens = fs::read_to_string(cluster.path("tokens")).unwrap();
    let [search, reader] = ["search", "viewer"].map(pki::token);
    let more = format!(
        "admin {search} name=ci service=search prefix=/search/\nread-only {reader} name=viewer\n"
    );
    cluster.write("tokens", tokens + &more);
    cluster.wait_for_log("m1", "reloaded the certificates and tokens");
    let with = |token: &str, args: &str| as_user(&cluster, "SHARDWRIGHT_TOKEN", token, args);
    as_user(
        &cluster,
        "USER",
        "mallory",
        "collection create books --channels 1",
    )
    .success();
    with(
        &search,
        "collection create index --channels 1 --service search",
    )
    .success();
    with(&search, "channel set-checkpoint index 0 hunter2").success();
    with(&search, "collection drop books").refused("limited");
    with(&search, "kv put /other/hunter2 hunter2").refused("");
    with(&reader, "node drain w1").refused("");
    with("hunter2hunter2hunter2", "node drain w1").refused("");

    let all = eventually("four refusals", || {
        Some(cluster.json("history")).filter(|all| of_kind(all, "refused").len() == 4)
    });
    let causes = column(&all, "cause");
    assert_eq!(causes[0]["actor_source"], "role");
    assert_eq!(
        (&causes[1]["actor"], &causes[1]["actor_source"]),
        (&json!("ci"), &json!("token"))
    );
    assert!(
        contains(&column(&causes, "message"), "`drain node` by viewer"),
        "{causes}"
    );
    assert!(
        contains(
            &column(&causes, "message"),
            "`connect` by an unknown caller"
        ),
        "{causes}"
    );
    for hidden in ["hunter2", "mallory", &search, &reader] {
        assert!(!all.to_string().contains(hidden), "{hidden} in {all}");
    }
    let own = with(&search, "history --json").json();
    assert_eq!(column(&own, "service"), Value::from(vec!["search"; 4]));
    with(&search, "history --service default").refused("limited to the service search");
}
