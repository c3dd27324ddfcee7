//! Credentials that are limited to a service and a prefix, used through a follower.

use std::process::Command;

use shardwright::testbed::Exit;

use crate::harness::*;

const LIMITS: &str = "service=search prefix=/search/";

/// A command that calls `member` with the limited token.
fn as_search(cluster: &Cluster, member: &str, args: &str) -> Command {
    let mut command = cluster.command(format!("--endpoints {} {args}", cluster.address(member)));
    command.env("SHARDWRIGHT_TOKEN", pki::token("search"));
    command
}

#[test]
fn a_limited_token_runs_its_own_service_and_touches_no_other() {
    let (cluster, _) = pki::secured(3, "");
    let tokens = std::fs::read_to_string(cluster.path("tokens")).unwrap();
    cluster.write(
        "tokens",
        format!("{tokens}admin {} name=ci {LIMITS}\n", pki::token("search")),
    );
    for member in ["m1", "m2", "m3"] {
        cluster.wait_for_log(member, "reloaded the certificates and tokens");
    }
    cluster.run("config set join-window 0s");
    cluster.workers(1, "");
    cluster.run("collection create books --channels 1 --wait");
    cluster.run("kv put /other/k secret");

    let follower = &cluster.followers()[0];
    let attempt = |args: &str| Outcome::of(as_search(&cluster, follower, args));
    cluster.spawn(
        "s1",
        as_search(&cluster, follower, "worker --id s1 --service search"),
    );
    for allowed in [
        "collection create index --channels 1 --service search --wait",
        "channel set-checkpoint index 0 seed",
        "node cordon s1",
        "routes books",
        "kv put /search/k v",
        "kv get /search/ --prefix",
    ] {
        attempt(allowed).success();
    }
    let token = cluster.owners("books")[&0].token;
    let as_owner = format!("--collection books --channel 0 --owner-token {token}");
    for denied in [
        "collection create other --channels 1",
        "collection drop books",
        "collection drop books --dry-run",
        "channel set-checkpoint books 0 bad",
        &format!("commit bad {as_owner}"),
        &format!("kv put /search/k v {as_owner}"),
        &format!("report cpu=1 {as_owner}"),
        "node drain w1",
        "config set lease 1s",
        "member transfer-leader m1",
        "cluster upgrade",
        "backup all.backup",
        "kv get /other/k",
        "kv get /search --prefix",
        "kv watch /other/k",
        "kv del / --prefix",
        "worker --id w2",
    ] {
        attempt(denied).refused("this credential is limited");
    }

    cluster.terminate("w1");
    cluster.spawn(
        "thief",
        as_search(&cluster, follower, "worker --id w1 --service search"),
    );
    assert_eq!(cluster.wait_for_exit("thief"), Exit::Code(1));
    assert!(
        cluster
            .log("thief")
            .contains("node w1 is in the service default")
    );

    let pages = cluster
        .https(follower, "ca.pem", None)
        .bearer(&pki::token("search"));
    for page in ["/metrics", "/dashboard/data", "/dashboard/view"] {
        assert!(!pages.page(page).contains("/other/"), "{page}");
    }
    let history = pages.page("/dashboard/view?view=history&service=default");
    assert!(
        history.contains("limited to the service search"),
        "{history}"
    );
}

#[test]
fn a_certificate_carries_its_limits_beside_its_role() {
    let (cluster, authority) = pki::secured(1, "");
    authority.issue(&cluster, "search", &format!("admin {LIMITS}"));
    let attempt = |args: &str| {
        let identity = "--tls-cert search.pem --tls-key search.key";
        let mut command = cluster.command(format!("{identity} {args}"));
        command.env_remove("SHARDWRIGHT_TOKEN");
        Outcome::of(command)
    };
    attempt("kv put /search/k v").success();
    attempt("kv put /other/k v").refused("begin with /search/");
    attempt("collection create books --channels 1").refused("limited to the service search");
}
