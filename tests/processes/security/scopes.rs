//! Credentials that are limited to a service and a prefix, used through a follower.

use std::process::Command;

use shardwright::testbed::Exit;
use tonic::Code;

use super::access::field;
use crate::harness::*;

const LIMITS: &str = "service=search prefix=/search/";

/// A command that calls `member` with the limited token.
fn as_search(cluster: &Cluster, member: &str, args: &str) -> Command {
    let mut command = cluster.command(format!("--endpoints {} {args}", cluster.address(member)));
    command.env("SHARDWRIGHT_TOKEN", pki::token("search"));
    command
}

/// `caller` has `LIMITS`, and the key `/other/k` has the value `secret`.
fn check_etcd_api(cluster: &Cluster, caller: &RawClient) {
    let call = |method: &str, message: &[u8]| {
        let response = caller
            .call(&format!("/etcdserverpb.{method}"), message)
            .unwrap();
        assert!(!response.text().contains("secret"), "{method}");
        response.code()
    };
    let (on_success, on_failure, put_op) = (2, 3, 2);
    for (key, code) in [
        ("/search/etcd", Code::Ok),
        ("/other/k", Code::PermissionDenied),
    ] {
        let key = field(1, key.as_bytes());
        let put = [key.clone(), field(2, b"from etcd")].concat();
        assert_eq!(call("KV/DeleteRange", &key), code);
        assert_eq!(call("KV/Put", &put), code);
        assert_eq!(call("KV/Range", &key), code);
        for branch in [on_success, on_failure] {
            assert_eq!(call("KV/Txn", &field(branch, &field(put_op, &put))), code);
        }
    }
    let range = |end: &[u8]| [field(1, b"/search/"), field(2, end)].concat();
    assert_eq!(call("KV/Range", &range(b"/search0")), Code::Ok);
    assert_eq!(call("KV/Range", &range(b"\0")), Code::PermissionDenied);
    let revision_1 = [1 << 3, 1];
    assert_eq!(call("KV/Compact", &revision_1), Code::PermissionDenied);
    assert!(cluster.run("kv get /search/etcd").contains("from etcd"));
    assert!(cluster.run("kv get /other/k").contains("secret"));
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
    check_etcd_api(&cluster, &pages);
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
fn a_certificate_carries_its_limits_beside_its_role_in_both_apis() {
    let (cluster, authority) = pki::secured(3, "");
    authority.issue(&cluster, "search", &format!("admin {LIMITS}"));
    cluster.run("config set join-window 0s");
    cluster.workers(1, "");
    cluster.run("collection create books --channels 1 --wait");
    cluster.run("kv put /other/k secret");

    let follower = &cluster.followers()[0];
    let command = |args: &str| {
        let identity = "--tls-cert search.pem --tls-key search.key";
        let mut command = as_search(&cluster, follower, &format!("{identity} {args}"));
        command.env_remove("SHARDWRIGHT_TOKEN");
        command
    };
    let attempt = |args: &str| Outcome::of(command(args));
    cluster.spawn("s1", command("worker --id s1 --service search"));
    attempt("collection create index --channels 1 --service search --wait").success();
    attempt("kv put /search/k v").success();
    attempt("kv put /other/k v").refused("begin with /search/");
    let token = cluster.owners("books")[&0].token;
    for denied in [
        "collection create films --channels 1",
        "collection drop books",
        &format!("commit bad --collection books --channel 0 --owner-token {token}"),
        "node drain w1",
        "worker --id w2",
    ] {
        attempt(denied).refused("limited to the service search");
    }
    check_etcd_api(&cluster, &cluster.https(follower, "ca.pem", Some("search")));
}
