//! Certificates and tokens that are replaced while a cluster serves.

use crate::harness::pki::SERVE_TLS;
use crate::harness::*;

fn until_all(what: &str, holds: impl Fn(&str) -> bool) {
    until(what, || MEMBERS.into_iter().all(&holds));
}

fn is_accepted(caller: &RawClient) -> bool {
    caller
        .get("/metrics")
        .is_some_and(|response| response.status == 200)
}

/// Makes every member open new connections to the others, and write through them.
fn assert_members_can_reconnect(cluster: &Cluster) {
    let restarted = cluster.leader();
    cluster.terminate(&restarted);
    cluster.restart(&restarted);
    cluster.wait_for_members(3);
    cluster.run(format!("member transfer-leader {restarted}"));
    for member in MEMBERS {
        let address = cluster.address(member);
        cluster.run(format!(
            "collection create via-{member} --channels 1 --endpoints {address}"
        ));
    }
}

#[test]
fn a_cluster_on_mutual_tls_moves_to_another_authority_without_a_restart_or_a_lost_lease() {
    let cluster = Cluster::new(3)
        .server_args(format!("{SERVE_TLS} --tls-client-ca ca.pem"))
        .client_env("SHARDWRIGHT_TLS_CA", "ca.pem")
        .client_env("SHARDWRIGHT_TLS_CERT", "admin.pem")
        .client_env("SHARDWRIGHT_TLS_KEY", "admin.key");
    let (first, second) = (
        pki::write_credentials(&cluster),
        pki::Authority::new("second"),
    );
    let cluster = cluster.started();
    cluster.worker("w1", "--tls-cert worker.pem --tls-key worker.key");
    cluster.run("collection create books --channels 4 --wait");
    first.issue(&cluster, "old", "admin");
    second.issue(&cluster, "new", "admin");
    cluster.write("second.pem", second.pem());
    let caller = |member: &str, ca, identity| cluster.https(member, ca, Some(identity));
    assert!(!is_accepted(&caller("m1", "ca.pem", "new")));

    cluster.write("ca.pem", first.pem() + &second.pem());
    until_all("both to be trusted", |member| {
        is_accepted(&caller(member, "ca.pem", "new"))
    });
    for role in pki::ROLES {
        second.issue(&cluster, role, role);
    }
    until_all("new certificates", |member| {
        is_accepted(&caller(member, "second.pem", "old"))
    });
    cluster.write("ca.pem", second.pem());
    until_all("the first to be shut out", |member| {
        !is_accepted(&caller(member, "ca.pem", "old"))
    });

    assert_members_can_reconnect(&cluster);
    cluster.run("wait");
    let events = cluster.output("w1");
    assert!(
        !events.contains("lost") && !events.contains("released"),
        "{events}"
    );
}

#[test]
fn a_cluster_on_tokens_replaces_them_without_a_restart() {
    let cluster = Cluster::new(3)
        .server_args("--tokens-file tokens")
        .client_env("SHARDWRIGHT_TOKEN_FILE", "admin.token");
    pki::write_credentials(&cluster);
    let cluster = cluster.started();
    let (admin, old, new) = (pki::token("admin"), pki::token("peer"), pki::token("next"));
    let knows = |member: &str, token| is_accepted(&cluster.http(member).bearer(token));

    cluster.write("tokens", format!("admin {admin}\npeer {old}\npeer {new}"));
    until_all("the new token", |member| knows(member, &new));
    cluster.write("tokens", format!("admin {admin}\npeer {new}"));
    until_all("the old token to go", |member| !knows(member, &old));
    assert_members_can_reconnect(&cluster);
}

#[test]
fn a_damaged_file_is_reported_and_the_last_good_one_stays_in_use() {
    let (cluster, authority) = pki::secured(1, "");
    let reports = |failed| {
        let metrics = cluster
            .https("m1", "ca.pem", Some("admin"))
            .page("/metrics");
        metrics.contains(&format!("shardwright_credentials_reload_failed {failed}"))
    };
    cluster.write("peer.key", "half a key");
    until("the failure to show", || reports(1));
    cluster.run("node list");
    cluster.wait_for_log("m1", "peer.key holds no unencrypted PEM");
    authority.issue(&cluster, "peer", "peer");
    until("the failure to clear", || reports(0));
}
