//! Three members roll forward, back and forward again, under release 1's workers, routers and writers.

use std::process::Command;

use serde_json::{Value, json};

use super::writers::{self, Writers};
use crate::harness::*;

const WORKERS: [&str; 3] = ["w1", "w2", "w3"];
/// Small, so that each build opens the other's snapshots.
const SNAPSHOT_ENTRIES: &str = "40";

/// Covers each way to configure release 1: `m1` uses its systemd unit and a file, `m2` the environment, and `m3` flags.
fn start_member(cluster: &Cluster, id: &str, build: Build) {
    cluster.set_binary(id, Some(build.path()));
    let initial = cluster.members_flag();
    let mut command = match id {
        "m1" => {
            let member = |id| format!("{id} = \"{}\"", cluster.address(id));
            let config = format!(
                "id = \"m1\"\nlog-format = \"json\"\nheartbeat-interval = \"50ms\"\nelection-timeout = \"450ms\"\n\
                 snapshot-entries = {SNAPSHOT_ENTRIES}\nmax-connections = 500\n\n[members]\n{}\n",
                MEMBERS.map(member).join("\n")
            );
            cluster.write("member.toml", config);
            shardwright(build, arguments_in_release_1s_unit())
        }
        "m2" => {
            let mut command = shardwright(build, "server");
            command.envs([
                ("SHARDWRIGHT_ID", id),
                ("SHARDWRIGHT_DATA_DIR", id),
                ("SHARDWRIGHT_LISTEN", &cluster.listen_address(id)),
                ("SHARDWRIGHT_ADVERTISE", &cluster.address(id)),
                ("SHARDWRIGHT_MEMBERS", &initial),
                ("SHARDWRIGHT_SNAPSHOT_ENTRIES", SNAPSHOT_ENTRIES),
                ("SHARDWRIGHT_LOG_FORMAT", "text"),
            ]);
            command
        }
        _ => cluster.server(
            id,
            format!("--members {initial} --snapshot-entries {SNAPSHOT_ENTRIES}"),
        ),
    };
    command.current_dir(cluster.path("."));
    cluster.spawn(id, command);
}

fn arguments_in_release_1s_unit() -> String {
    let mut git = Command::new("git");
    git.current_dir(env!("CARGO_MANIFEST_DIR"));
    git.args(["show", "97cf139:deploy/shardwright.service"]);
    let unit = Outcome::of(git).success();
    let start = unit.lines().find(|line| line.starts_with("ExecStart="));
    let (_program, arguments) = start.unwrap().split_once(' ').unwrap();
    arguments
        .replace("/etc/shardwright/", "")
        .replace("/var/lib/shardwright/data", "m1")
}

/// Release 1 throughout, with a loaded collection and a router that follows it.
fn start_release_1() -> Cluster {
    let cluster = Cluster::new(3);
    for id in MEMBERS {
        start_member(&cluster, id, Build::Release1);
    }
    cluster.wait_for_members(3);
    for id in WORKERS {
        cluster.set_binary(id, Some(Build::Release1.path()));
        cluster.worker(id, "");
    }
    cluster.wait_for_nodes(3);
    cluster.run("collection create books --channels 6");
    cluster.run("segment add books --channel 0 a:100 b:200 c:300");
    cluster.run("collection load books --replicas 2 --wait");
    cluster.run("wait");
    let router = cluster.command_of(Build::Release1, "routes books --watch --json");
    cluster.spawn("router", router);
    until("the first routes", || !cluster.output("router").is_empty());
    cluster
}

/// Commands whose records differ from version 2, which version 1 must go on applying as release 1 does.
fn use_what_version_2_changes(cluster: &Cluster) {
    for command in [
        "kv put scratch/a 1",
        "kv put scratch/b 2",
        "kv del scratch/ --prefix",
        "balance pause --for 1h",
        "balance resume",
        "collection create scratch --channels 1",
        "segment add scratch --channel 0 a:1 b:1",
        "collection load scratch --wait",
        "collection release scratch",
        "collection drop scratch",
        "wait",
    ] {
        cluster.run(command);
    }
}

/// Waits until every member has a digest of its last entry, and compares them.
#[track_caller]
fn check_digests(cluster: &Cluster) {
    let digests = eventually("digests at one index", || {
        let members = cluster.json("member list");
        let at_last = |member: &Value| {
            let current = member["digest"]["index"] == rows(&members)[0]["applied"];
            current.then(|| member["digest"]["value"].clone())
        };
        rows(&members)
            .iter()
            .map(at_last)
            .collect::<Option<Vec<_>>>()
    });
    assert_eq!(digests, vec![digests[0].clone(); 3]);
    for id in MEMBERS {
        let metrics = cluster.http(id).page("/metrics");
        assert!(metrics.contains("shardwright_digest_mismatch 0"), "{id}");
    }
}

/// All that would show a move of the collection `books`.
fn placement(cluster: &Cluster) -> impl PartialEq + std::fmt::Debug + use<> {
    let events = WORKERS.map(|id| {
        let events = cluster.events(id).into_iter();
        Vec::from_iter(events.filter(|event| event.collection == "books"))
    });
    let routes = |line| serde_json::from_str::<Value>(line).unwrap()["channels"].clone();
    let mut routes: Vec<_> = cluster.output("router").lines().map(routes).collect();
    routes.dedup();
    let assignments = cluster.json("assignments --collection books");
    (assignments, events, routes)
}

fn roll(cluster: &Cluster, writers: &Writers, build: Build) {
    for id in MEMBERS {
        writers.during(cluster, || {
            cluster.terminate(id);
            start_member(cluster, id, build);
            cluster.wait_until_ready(id);
            // So that each build leads the other.
            until("a transfer of leadership", || {
                let transfer = cluster.attempt(["member", "transfer-leader", id]);
                transfer.succeeded()
            });
            use_what_version_2_changes(cluster);
        });
        check_digests(cluster);
    }
}

#[track_caller]
fn expect_version(cluster: &Cluster, in_force: u32, supported: u32, can_roll_back: bool) {
    let expected =
        json!({"in_force": in_force, "supported": supported, "can_roll_back": can_roll_back});
    until(&expected.to_string(), || {
        cluster.json("status")["version"] == expected
    });
}

/// A cluster of one member of `build`, from the backup `file`.
fn restored(file: &std::path::Path, build: Build) -> Cluster {
    let cluster = Cluster::new(1);
    let members = cluster.members_flag();
    let args = format!("restore --id m1 --data-dir m1 --members {members}");
    let mut restore = cluster.command_of(build, args);
    restore.arg(file);
    Outcome::of(restore).success();
    cluster.set_binary("m1", Some(build.path()));
    cluster.spawn("m1", cluster.server("m1", ""));
    cluster.wait_until_ready("m1");
    cluster
}

#[test]
#[ignore = "builds release 1 from the git history"]
fn members_roll_forward_back_and_forward_and_then_the_version_is_raised() {
    let (cluster, writers) = (start_release_1(), Writers::default());
    let before = placement(&cluster);
    cluster.refuses("cluster upgrade", "not older than this client");

    for (build, supported) in [(Build::This, 2), (Build::Release1, 1), (Build::This, 2)] {
        roll(&cluster, &writers, build);
        expect_version(&cluster, 1, supported, true);
        assert_eq!(placement(&cluster), before, "after the roll to {build:?}");
        writers::check(&cluster, &writers.acknowledged());
    }

    let backed_up = writers.acknowledged();
    cluster.run("backup before");
    let raise = |dry_run| json!({"dry_run": dry_run, "from": 1, "to": 2});
    assert_eq!(cluster.json("cluster upgrade --dry-run"), raise(true));
    expect_version(&cluster, 1, 2, true);
    writers.during(&cluster, || {
        assert_eq!(cluster.json("cluster upgrade"), raise(false));
        use_what_version_2_changes(&cluster);
    });
    expect_version(&cluster, 2, 2, false);
    check_digests(&cluster);
    assert_eq!(placement(&cluster), before);
    writers::check(&cluster, &writers.acknowledged());
    cluster.run("backup after");

    // Release 1's command line, workers and router go on working.
    let drain = cluster.command_of(Build::Release1, "node drain w1 --wait --timeout 60s");
    Outcome::of(drain).success();
    until("the router to follow", || {
        let routes = cluster.output("router");
        !routes.lines().last().unwrap().contains("\"w1\"")
    });

    // Release 1 refuses the data now, and leaves it usable.
    cluster.terminate("m3");
    start_member(&cluster, "m3", Build::Release1);
    assert_eq!(cluster.wait_for_exit("m3"), Exit::Code(1));
    start_member(&cluster, "m3", Build::This);
    cluster.wait_until_ready("m3");
    check_digests(&cluster);

    for (file, build, version) in [
        ("before", Build::Release1, 1),
        ("before", Build::This, 1),
        ("after", Build::This, 2),
    ] {
        let restored = restored(&cluster.path(file), build);
        writers::check(&restored, &backed_up);
        assert_eq!(restored.json("status")["version"]["in_force"], version);
    }
}
