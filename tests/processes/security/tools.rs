//! Third-party clients against a member with TLS and roles.

use std::fs::File;
use std::process::Command;

use shardwright::testbed::etcd_program;

use crate::harness::*;

/// Its standard output if it succeeded, and otherwise its standard error.
fn run(cluster: &Cluster, program: &str, args: &str, input: &str) -> Result<String, String> {
    cluster.write("input", input);
    let output = Command::new(program)
        .args(args.split_whitespace())
        .current_dir(cluster.path(""))
        .stdin(File::open(cluster.path("input")).unwrap())
        .output()
        .expect(program);
    let text = |bytes| String::from_utf8(bytes).unwrap();
    match output.status.success() {
        true => Ok(text(output.stdout)),
        false => Err(text(output.stderr)),
    }
}

#[test]
#[ignore = "needs etcdctl"]
fn etcdctl_gets_its_role_from_a_password_or_a_certificate() {
    let (cluster, _) = pki::secured(1, "");
    let member = format!(
        "--endpoints https://{} --cacert ca.pem",
        cluster.address("m1")
    );
    let program = etcd_program("etcdctl").unwrap();
    let etcdctl = |who: &str, args: &str, input| {
        run(
            &cluster,
            program.to_str().unwrap(),
            &format!("{member} --command-timeout 60s {who} {args}"),
            input,
        )
    };
    let user = |role| format!("--user anyone:{}", pki::token(role));
    let refused = |result: Result<_, String>, cause| {
        let error = result.unwrap_err();
        assert!(error.contains(cause), "{error}");
    };
    etcdctl(&user("worker"), "put a 1", "").unwrap();
    etcdctl("--cert worker.pem --key worker.key", "put b 2", "").unwrap();
    assert_eq!(etcdctl(&user("read-only"), "get a", "").unwrap(), "a\n1\n");
    assert!(
        etcdctl(&user("read-only"), "txn", "\nget b\n\n\n")
            .unwrap()
            .contains("b\n2")
    );
    refused(
        etcdctl(&user("read-only"), "txn", "\nget b\n\ndel b\n\n"),
        "permission denied",
    );
    refused(
        etcdctl(&user("read-only"), "put a 3", ""),
        "permission denied",
    );
    refused(
        etcdctl(&user("nobody"), "get a", ""),
        "authentication failed",
    );
    refused(etcdctl("", "get a", ""), "user name is empty");
}

#[test]
#[ignore = "needs curl"]
fn http_1_works_over_tls_with_a_password_and_clear_text_is_told_to_use_https() {
    let (cluster, _) = pki::secured(1, "");
    let address = cluster.address("m1");
    let curl = |args: String| {
        let common = "--silent --include --http1.1 --noproxy * --cacert ca.pem";
        run(&cluster, "curl", &format!("{common} {args}"), "").unwrap()
    };
    let challenge = curl(format!("https://{address}/"));
    assert!(challenge.starts_with("HTTP/1.1 401") && challenge.contains("Basic realm"));
    let page = curl(format!(
        "--user me:{} https://{address}/",
        pki::token("read-only")
    ));
    assert!(page.starts_with("HTTP/1.1 200") && page.contains("<title>Shardwright"));
    assert!(curl(format!("http://{address}/healthz")).contains("use https"));
}
