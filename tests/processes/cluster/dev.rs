//! The `dev` command.

use std::net::TcpStream;

use serde_json::{Value, json};

use crate::harness::*;

/// Starts `dev`, and returns what it prints.
fn dev(sandbox: &Cluster, name: &str, args: &str) -> Value {
    sandbox.background(name, format!("dev --json --port 0 --timeout 60s {args}"));
    eventually("dev to be ready", || {
        assert!(sandbox.is_running(name));
        serde_json::from_str(&sandbox.output(name)).ok()
    })
}

fn endpoint(shown: &Value) -> &str {
    shown["endpoints"][0].as_str().unwrap()
}

#[test]
fn dev_serves_a_sample_on_three_members_and_three_workers_and_leaves_nothing_behind() {
    let sandbox = Cluster::new(0);
    let shown = dev(&sandbox, "dev", "");
    assert_eq!(
        column(&shown["status"]["members"], "id"),
        json!(["m1", "m2", "m3"])
    );
    assert_eq!(column(&shown["nodes"], "owners"), json!([2, 2, 2]));
    let zones = ["a", "b", "c"].map(|zone| json!({ "zone": zone }));
    assert_eq!(column(&shown["nodes"], "labels"), json!(zones));
    assert_eq!(shown["status"]["warnings"], json!([]));
    for channel in rows(&shown["routes"]["channels"]) {
        assert_eq!(rows(&channel["readers"][0]["segments"]).len(), 4);
    }
    attempt(["wait", "books", "--endpoints", endpoint(&shown)]).success();
    sandbox.terminate("dev");
    for pid in rows(&column(&shown["processes"], "pid")) {
        let pid = rustix::process::Pid::from_raw(pid.as_i64().unwrap() as i32).unwrap();
        assert!(rustix::process::test_kill_process(pid).is_err());
    }
    assert!(!std::fs::exists(shown["dir"].as_str().unwrap()).unwrap());
}

#[test]
fn dev_resumes_from_its_directory_and_its_processes_end_when_it_is_killed() {
    let sandbox = Cluster::new(0);
    let args = "--members 1 --workers 1 --dir kept";
    let first = dev(&sandbox, "first", args);
    let endpoints = format!("--endpoints {}", endpoint(&first));
    attempt(format!("database create shop {endpoints}")).success();
    sandbox.refuses(format!("dev --port 0 {args}"), "m1 did not start");
    sandbox.terminate("first");
    let second = dev(&sandbox, "second", args);
    let databases = attempt(["database", "list", "--endpoints", endpoint(&second)]);
    assert!(databases.success().contains("shop"));
    sandbox.kill("second");
    until("the member to end", || {
        TcpStream::connect(endpoint(&second)).is_err()
    });
}
