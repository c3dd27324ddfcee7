//! Backing up, restoring and recovering, with workers and clients that keep running throughout.

use serde_json::json;

use super::steps::{serve_books, wait_for_fatal_error, wipe};
use crate::harness::*;

fn tokens(cluster: &Cluster) -> Vec<u64> {
    let owners = cluster.owners("books");
    owners.values().map(|owner| owner.token).collect()
}

/// Waits until every channel is owned under a token above all of `before`.
fn check_new_tokens(cluster: &Cluster, before: &[u64]) {
    let after = eventually("new owners", || {
        Some(tokens(cluster)).filter(|tokens| tokens.len() == 4)
    });
    assert!(
        after.iter().min() > before.iter().max(),
        "{after:?} after {before:?}"
    );
}

#[test]
fn a_backup_restores_into_a_new_cluster_that_running_workers_and_clients_follow() {
    let cluster = Cluster::start(3);
    cluster.run("config set lease 2s");
    serve_books(&cluster);
    let writers = Writers::start(&cluster);
    writers.wait_for_more(50);
    let backed_up = writers.acknowledged();
    let follower = cluster.address(&cluster.followers()[0]);
    let backup = cluster.json(["backup", "saved", "--endpoints", &follower]);

    cluster.run("collection create later --channels 1");
    cluster.run("node drain w1 --wait");
    let owners = tokens(&cluster);
    cluster.refuses("restore saved --id m1 --data-dir m1", "in use");
    MEMBERS.iter().for_each(|id| cluster.kill(id));
    cluster.refuses("restore saved --id m1 --data-dir m1", "already holds");
    let before = writers.acknowledged();
    for id in MEMBERS {
        wipe(&cluster, id);
        cluster.run(format!(
            "restore saved --id {id} --data-dir {id} --members {}",
            cluster.members_flag()
        ));
        cluster.spawn(id, cluster.server(id, ""));
    }
    cluster.wait_for_members(3);
    assert_eq!(cluster.json("status")["cluster_id"], backup["cluster_id"]);
    cluster.refuses("collection show later", "later");
    check_new_tokens(&cluster, &owners);

    writers.wait_for_more(20);
    writers.check(&backed_up);
    let mut after = writers.acknowledged();
    after.retain(|key, _| !before.contains_key(key));
    let highest = before.values().max().unwrap();
    assert!(after.values().all(|revision| revision > highest));
}

#[test]
fn restore_and_recover_read_the_members_config_file() {
    let cluster = Cluster::start(1);
    cluster.run("kv put k kept");
    cluster.run("backup saved");
    cluster.terminate("m1");
    let address = cluster.address("m1");
    let members = format!("members = {{ n1 = '{address}' }}");
    let config = format!("id = 'n1'\ndata-dir = 'new'\nzone = 'a'\nlog-format = 'json'\n{members}");
    let restore = "restore saved --config m.toml";

    for (line, cause) in [
        (
            members.replace("members", "member"),
            "line 5: no option \"member\"",
        ),
        (members.replace("n1", "n2"), "lacks this member"),
        ("members = []".to_owned(), "line 5: members is empty"),
        (
            format!("join = '{address}'"),
            "line 5: a restored member has no cluster to join",
        ),
    ] {
        cluster.write("m.toml", config.replace(&members, &line));
        cluster.refuses(restore, cause);
    }
    cluster.run(format!("{restore} --data-dir other --members n1={address}"));
    assert!(cluster.path("other").exists() && !cluster.path("new").exists());

    let with_variable = |file: &str, args: &str| {
        let mut command = cluster.command(args);
        command.env("SHARDWRIGHT_CONFIG", file);
        Outcome::of(command).success();
    };
    with_variable("none.toml", "restore saved --id n1 --data-dir unread");
    cluster.write(
        "m.toml",
        format!("\u{feff}{}\r\n", config.replace('\n', "\r\n")),
    );
    with_variable("m.toml", "restore -- saved");
    cluster.spawn("m1", cluster.command("server --config m.toml"));
    assert!(cluster.run("kv get k").contains("kept"));
    cluster.terminate("m1");
    assert_eq!(cluster.json("recover --config m.toml")["id"], "n1");
}

#[test]
fn a_bad_backup_or_data_directory_is_refused() {
    let cluster = Cluster::new(1);
    cluster.write("notes", "Dear diary");
    cluster.refuses("restore notes --id m1 --data-dir m1", "no usable backup");
    cluster.refuses("restore nothing --id m1 --data-dir m1", "nothing");
    cluster.refuses(
        "restore notes --id m1 --data-dir m1 --members m2=localhost:1",
        "lacks this member",
    );
    cluster.refuses("recover --data-dir m1", "no cluster's data");
    cluster.refuses("backup notes --timeout 200ms", "");
    cluster.attempt("backup -").usage_error("name a file");
    assert!(!cluster.path("m1").exists());
    assert_eq!(std::fs::read(cluster.path("notes")).unwrap(), b"Dear diary");
}

#[test]
fn one_survivor_recovers_the_cluster_and_excludes_the_old_members() {
    let cluster = Cluster::start(3);
    cluster.run("config set lease 2s");
    serve_books(&cluster);
    let writers = Writers::start(&cluster);
    writers.wait_for_more(50);
    let (status, owners) = (cluster.json("status"), tokens(&cluster));
    let (survivor, lost) = (cluster.leader(), cluster.followers());
    let written = writers.acknowledged();
    lost.iter().for_each(|id| cluster.kill(id));
    cluster.refuses(["recover", "--data-dir", &survivor], "in use");
    cluster.terminate(&survivor);

    let said = cluster.run(format!(
        "recover --data-dir {survivor} --jump 7000000000000"
    ));
    assert!(
        said.contains("are lost") && lost.iter().all(|id| said.contains(id)),
        "{said}"
    );
    cluster.restart(&survivor);
    cluster.wait_for_members(1);
    assert_eq!(cluster.json("status")["cluster_id"], status["cluster_id"]);
    writers.check(&written);
    check_new_tokens(&cluster, &owners);
    let token = &cluster.json("routes books")["channels"][0]["owner"]["token"];
    assert_eq!(token.as_u64().unwrap() / 1_000_000, 7_000_000);

    lost.iter().for_each(|id| cluster.restart(id));
    for id in &lost {
        wait_for_fatal_error(&cluster, id, "restored or recovered");
        wipe(&cluster, id);
        cluster.restart(id);
    }
    cluster.wait_for_members(3);
    assert_eq!(column(&cluster.json("member list"), "id"), json!(MEMBERS));
    writers.wait_for_more(10);
}

#[test]
fn with_no_data_and_no_backup_a_new_cluster_starts_its_tokens_above_the_old_ones() {
    let cluster = Cluster::start(1);
    cluster.run("config set lease 1s");
    cluster.terminate("m1");
    cluster.run("recover --data-dir m1 --jump 5000000");
    cluster.restart("m1");
    cluster.join("m2", "m1");
    cluster.wait_for_members(2);
    cluster.run("config set lease 5s");
    serve_books(&cluster);
    check_new_tokens(&cluster, &[5_000_000]);
}
