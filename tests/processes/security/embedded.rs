//! An embedded member among members that require certificates.

use shardwright::member::{Member, MemberOptions, Security};
use tokio::runtime::Runtime;
use tokio::time::timeout;

use crate::harness::*;

#[test]
fn an_embedded_member_joins_over_mutual_tls_and_asks_only_remote_callers_for_a_certificate() {
    let (cluster, _) = pki::secured(1, "");
    let [cert, key, ca] = ["peer.pem", "peer.key", "ca.pem"].map(|file| cluster.path(file));
    let security = Security::default().tls(cert, key, &ca).client_ca(&ca);
    let options = MemberOptions::new("inside", cluster.path("inside"))
        .listen("127.0.0.1:0")
        .join(cluster.address("m1"))
        .security(security.tokens_file(cluster.path("tokens")));
    let runtime = Runtime::new().unwrap();
    let member = runtime.block_on(async {
        let member = Member::start(options).await.unwrap();
        timeout(TIMEOUT, member.ready()).await.unwrap().unwrap();
        member.store().put("greeting", "hello").await.unwrap();
        member
    });

    let get = |flags: &str| {
        let address = member.address().unwrap();
        let mut command = cluster.command(format!("kv get greeting --endpoints {address} {flags}"));
        command.env_remove("SHARDWRIGHT_TOKEN").output().unwrap()
    };
    let read = get("--tls-cert read-only.pem --tls-key read-only.key");
    assert_eq!(String::from_utf8_lossy(&read.stdout).trim(), "hello");
    let refusal = String::from_utf8(get("").stderr).unwrap();
    assert!(refusal.contains("certificate"), "{refusal}");
    runtime.block_on(member.shutdown());
}
