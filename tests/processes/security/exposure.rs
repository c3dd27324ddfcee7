//! What a member refuses to start with.

use crate::harness::*;

fn start(cluster: &Cluster, listen: &str, args: &str) -> Outcome {
    cluster.attempt(format!(
        "server --id m1 --data-dir m1 --listen {listen} {args}"
    ))
}

/// Even a broken check would serve nothing here: the port is taken, and there is no address to
/// advertise.
#[test]
fn beyond_loopback_a_member_needs_both_tls_and_authentication() {
    let cluster = Cluster::new(1);
    pki::write_credentials(&cluster);
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let listen = format!("0.0.0.0:{}", taken.local_addr().unwrap().port());
    let line = start(&cluster, &listen, "").refused("without TLS");
    assert!(
        line.contains("and authentication") && line.contains("--insecure"),
        "{line}"
    );
    start(&cluster, &listen, pki::SERVE_TLS).refused("without authentication");
    start(&cluster, &listen, "--tokens-file tokens").refused("without TLS");
    assert!(!cluster.path("m1").exists());
}

#[test]
fn a_mistake_in_the_security_options_gets_one_line_and_changes_nothing() {
    let cluster = Cluster::new(3);
    pki::write_credentials(&cluster);
    cluster.write("no-peer", format!("admin {}", pki::token("admin")));
    cluster.write("empty", "");
    let initial = format!("--members {} --tokens-file no-peer", cluster.members_flag());
    for (args, cause) in [
        (
            "--tokens-file missing",
            "cannot read the tokens file missing",
        ),
        ("--tokens-file empty", "no token"),
        ("--tokens-file admin.token", "admin.token: line 1"),
        ("--tls-client-ca ca.pem", "need TLS"),
        (
            "--tls-ca ca.pem --tls-cert peer.pem --tls-key admin.key",
            "cannot use the key admin.key",
        ),
        (
            "--tls-ca ca.pem --tls-cert peer.key --tls-key peer.pem",
            "holds no PEM certificate",
        ),
        (
            "--tls-ca empty --tls-cert peer.pem --tls-key peer.key",
            "CA file empty",
        ),
        (&initial, "no credential for the other members"),
    ] {
        start(&cluster, &cluster.address("m1"), args).refused(cause);
    }
    start(&cluster, &cluster.address("m1"), "--tls-cert peer.pem").usage_error("--tls-key");
    start(&cluster, &cluster.address("m1"), "--token-file tokens").usage_error("--tokens-file");
    let mut server = cluster.server("m1", "");
    server.env("SHARDWRIGHT_TOKEN", "admin 0123456789abcdef");
    Outcome::of(server).usage_error("SHARDWRIGHT_TOKENS");
    assert!(!cluster.path("m1").exists());
}

#[test]
fn a_client_that_is_refused_is_told_why() {
    let (cluster, _) = pki::secured(1, "");
    cluster.write("other.pem", pki::Authority::new("other").pem());
    let without = |variable| {
        let mut command = cluster.command("node list");
        command.env_remove(variable);
        Outcome::of(command)
    };
    without("SHARDWRIGHT_TOKEN").refused("needs an access token");
    without("SHARDWRIGHT_TLS_CA").refused("speaks only TLS");
    cluster.write("bad.token", "not-a-token-of-this-cluster");
    cluster.refuses(
        "node list --token-file bad.token",
        "does not know that access token",
    );
    cluster.refuses("node list --tls-ca other.pem --timeout 2s", "certificate");
    cluster.refuses(
        "collection create books --channels 1 --token-file worker.token",
        "it needs the role admin",
    );
    cluster.run("node list --token-file read-only.token");
}
