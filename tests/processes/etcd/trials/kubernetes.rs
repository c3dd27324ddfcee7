//! kube-apiserver, with a member's store as its etcd.

use std::process::Command;

use rcgen::KeyPair;

use super::through_failures;
use crate::harness::*;

#[test]
#[ignore = "needs kube-apiserver, kubectl and curl"]
fn slow_trial_kube_apiserver_writes_lists_and_watches_through_failures() {
    // Its start opens hundreds of TLS connections at once, which a debug build is slow to accept.
    let (cluster, _) = pki::secured(3, "--election-timeout 2s");
    let (port, key) = (Port::reserve().unwrap(), KeyPair::generate().unwrap());
    cluster.write("accounts.key", key.serialize_pem());
    cluster.write("accounts.pub", key.public_key_pem());
    cluster.write("users", "secret,admin,admin,system:masters\n");
    let program = |name: &str, args: String| {
        let mut command = Command::new(name);
        command.args(args.to_args()).current_dir(cluster.path(""));
        command
    };
    let flags = format!(
        "--etcd-servers https://{} --etcd-cafile ca.pem --etcd-certfile admin.pem --etcd-keyfile admin.key \
         --etcd-compaction-interval 5s --bind-address 127.0.0.1 --secure-port {} --advertise-address 127.0.0.1 \
         --endpoint-reconciler-type none --tls-cert-file peer.pem --tls-private-key-file peer.key \
         --token-auth-file users --service-cluster-ip-range 10.0.0.0/24 --service-account-issuer trial \
         --service-account-key-file accounts.pub --service-account-signing-key-file accounts.key",
        cluster.endpoints().join(",https://"),
        port.address().port(),
    );
    cluster.spawn("apiserver", program("kube-apiserver", flags));
    let kubectl = |args: &str| {
        let server = format!("--server https://{}", port.address());
        let access = "--kubeconfig /dev/null --certificate-authority ca.pem --token secret";
        program(
            "kubectl",
            format!("{server} {access} --cache-dir cache {args}"),
        )
    };
    let run = |args: &str| Outcome::of(kubectl(args));
    // Polling with `kubectl` would take most of a small machine.
    let readyz = format!(
        "-sf --noproxy * --cacert ca.pem --oauth2-bearer secret https://{}/readyz",
        port.address()
    );
    let is_ready = || Outcome::of(program("curl", readyz.clone())).succeeded();
    let wait_until_ready = || until("the API server", is_ready);
    // On a busy machine, its whole start takes longer than one wait allows.
    for stage in ["Using reconciler", "GroupVersion batch", "Serving securely"] {
        cluster.wait_for_log("apiserver", stage);
    }
    wait_until_ready();
    run("create namespace trial").success();
    cluster.spawn("watch", kubectl("-n trial get configmaps --watch -o name"));

    let mut names = String::new();
    through_failures(&cluster, |step| {
        for n in 0..3 {
            run(&format!("-n trial create configmap c{step}-{n}")).success();
            names += &format!("configmap/c{step}-{n}\n");
        }
        assert_eq!(
            run("-n trial get configmaps -o name --chunk-size 2").success(),
            names
        );
        until("the watch's events", || cluster.output("watch") == names);
        wait_until_ready();
    });

    // It answers consistent lists from its cache only if the version that we report has sound progress responses.
    let metrics = run("get --raw /metrics").success();
    let mut lines = metrics.lines();
    assert!(lines.any(|line| {
        line.starts_with("apiserver_watch_cache_consistent_read_total")
            && line.contains("success=\"true\"")
    }));
    cluster.restart("apiserver");
    wait_until_ready();
    assert_eq!(run("-n trial get configmaps -o name").success(), names);
}
