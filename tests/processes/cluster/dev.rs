//! The `dev` command.

use std::net::TcpStream;

use serde_json::{Value, json};

use crate::harness::{Cluster, attempt, column, eventually, rows, until};

/// Starts `dev`, and returns what it prints.
fn dev(bench: &Cluster, name: &str, args: &str) -> Value {
    bench.spawn(
        name,
        bench.command(format!("dev --json --port 0 --timeout 60s {args}")),
    );
    eventually("dev to be ready", || {
        assert!(bench.is_running(name));
        serde_json::from_str(&bench.output(name)).ok()
    })
}

fn endpoint(shown: &Value) -> &str {
    shown["endpoints"][0].as_str().unwrap()
}

#[test]
fn dev_serves_a_sample_on_three_members_and_three_workers_and_leaves_nothing_behind() {
    let bench = Cluster::new(0);
    let shown = dev(&bench, "dev", "");
    assert_eq!(
        column(&shown["status"]["members"], "id"),
        json!(["m1", "m2", "m3"])
    );
    assert_eq!(column(&shown["nodes"], "owners"), json!([2, 2, 2]));
    for channel in rows(&shown["routes"]["channels"]) {
        assert_eq!(rows(&channel["readers"][0]["segments"]).len(), 4);
    }
    attempt(["wait", "books", "--endpoints", endpoint(&shown)]).done();
    bench.terminate("dev");
    for pid in rows(&column(&shown["processes"], "pid")) {
        let pid = rustix::process::Pid::from_raw(pid.as_i64().unwrap() as i32).unwrap();
        assert!(rustix::process::test_kill_process(pid).is_err());
    }
    assert!(!std::fs::exists(shown["dir"].as_str().unwrap()).unwrap());
}

#[test]
fn dev_carries_on_from_its_directory_and_takes_its_processes_along_when_killed() {
    let bench = Cluster::new(0);
    let args = "--members 1 --workers 1 --dir kept";
    let first = dev(&bench, "first", args);
    attempt([
        "database",
        "create",
        "shop",
        "--endpoints",
        endpoint(&first),
    ])
    .done();
    bench
        .attempt(format!("dev --port 0 {args}"))
        .refused("m1 did not start");
    bench.terminate("first");
    let second = dev(&bench, "second", args);
    assert!(
        attempt(["database", "list", "--endpoints", endpoint(&second)])
            .done()
            .contains("shop")
    );
    bench.kill("second");
    until("the member to end", || {
        TcpStream::connect(endpoint(&second)).is_err()
    });
}
