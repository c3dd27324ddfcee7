//! Secrets stay out of everything that a process prints.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::harness::pki::SERVE_TLS;
use crate::harness::*;

#[test]
fn no_token_or_key_reaches_a_log_even_at_the_finest_level() {
    let cluster = Cluster::new(2)
        .server_args(format!("{SERVE_TLS} --tokens-file tokens"))
        .client_env("SHARDWRIGHT_TLS_CA", "ca.pem")
        .client_env("SHARDWRIGHT_TOKEN", &pki::token("admin"));
    pki::write_credentials(&cluster);
    let spawn = |name, mut command: std::process::Command| {
        command.env("SHARDWRIGHT_LOG", "trace,openraft=info,sled=info");
        cluster.spawn(name, command);
    };
    spawn(
        "m1",
        cluster.server("m1", ["--members", &cluster.members_flag()]),
    );
    cluster.start_member("m2");
    cluster.wait_for_members(2);
    spawn(
        "w1",
        cluster.command("worker --id w1 --token-file worker.token"),
    );
    spawn(
        "client",
        cluster.command("collection create books --channels 1 --wait"),
    );
    cluster.wait_for_exit("client");

    let basic = BASE64_STANDARD.encode(format!("me:{}", pki::token("read-only")));
    let caller = || cluster.https("m1", "ca.pem", None);
    let metrics = caller()
        .header("authorization", format!("Basic {basic}"))
        .page("/metrics");
    let refusal = caller()
        .bearer(&pki::token("mistyped"))
        .get("/metrics")
        .unwrap()
        .text();
    caller()
        .header("token", pki::token("worker"))
        .call_empty("/etcdserverpb.KV/Put")
        .unwrap();
    cluster.write("tokens", format!("{} admin", pki::token("swapped")));
    cluster.wait_for_log("m1", "keeping the previous");
    let mut help = cluster.command("server --help");
    help.env(
        "SHARDWRIGHT_TOKENS",
        format!("admin {}", pki::token("admin")),
    );

    assert!(cluster.log("m1").contains("TRACE") && cluster.log("w1").contains("TRACE"));
    let key = fs::read_to_string(cluster.path("peer.key")).unwrap();
    let secrets = [&pki::token(""), &basic, key.lines().nth(2).unwrap()];
    let logs = ["m1", "m2", "w1", "client"].map(|name| cluster.log(name) + &cluster.output(name));
    for text in logs
        .iter()
        .chain([&metrics, &refusal, &Outcome::of(help).success()])
    {
        let leak = text
            .lines()
            .find(|line| secrets.iter().any(|secret| line.contains(secret)));
        assert_eq!(leak, None);
    }
}
