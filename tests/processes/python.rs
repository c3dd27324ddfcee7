//! The Python worker of `examples/python`, beside Rust workers.

use std::process::Command;
use std::time::Duration;

use crate::harness::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn python() -> Command {
    Command::new(std::env::var_os("SHARDWRIGHT_PYTHON").unwrap_or("python3".into()))
}

fn python_worker(cluster: &Cluster, id: &str, endpoint: &str) -> Command {
    let stubs = cluster.path("");
    let mut protoc = python();
    protoc.args(["-m", "grpc_tools.protoc", "-I", &format!("{ROOT}/proto")]);
    protoc.arg("shardwright/v1/worker.proto");
    protoc.arg("--python_out").arg(&stubs);
    protoc.arg("--grpc_python_out").arg(&stubs);
    Outcome::of(protoc).success();

    let mut worker = python();
    worker.arg(format!("{ROOT}/examples/python/worker.py"));
    worker.args(["--id", id, "--endpoints", endpoint]);
    // gRPC would send even loopback calls to a proxy that the environment names.
    worker
        .env("PYTHONPATH", stubs)
        .env("no_grpc_proxy", "127.0.0.1");
    worker
}

fn owners(cluster: &Cluster, node: &str, event: &str) -> Vec<Event> {
    cluster
        .events(node)
        .into_iter()
        .filter(|seen| seen.kind == "owner" && seen.event == event)
        .collect()
}

#[test]
#[ignore = "needs SHARDWRIGHT_PYTHON to be a Python with examples/python/requirements.txt"]
fn the_python_worker_takes_channels_survives_a_leader_kill_and_gives_up_when_its_lease_ends() {
    let cluster = Cluster::start(3);
    let leader = cluster.leader();
    cluster.worker("w1", "");
    cluster.worker("w2", "");
    let endpoint = cluster.address(&leader);
    assert!(!Outcome::of(python_worker(&cluster, "bad name", &endpoint)).succeeded());
    cluster.spawn("py", python_worker(&cluster, "py", &endpoint));
    cluster.wait_for_nodes(3);
    cluster.run("collection create books --channels 6");
    cluster.run("segment add books --channel 0 a:10 b:10 c:10");
    cluster.run("collection load books --wait");
    assert_eq!(owners(&cluster, "py", "acquired").len(), 2);
    let settled = cluster.events("py");
    for kind in ["reader", "segment"] {
        assert!(settled.iter().any(|event| event.kind == kind));
    }

    // This is the only member that the worker was given.
    cluster.kill(&leader);
    throughout(Duration::from_secs(7), || {
        assert_eq!(cluster.events("py"), settled)
    });

    // The worker runs, but the cluster has no quorum.
    let next = cluster.leader();
    cluster.freeze(&next);
    until("the loss", || owners(&cluster, "py", "lost").len() == 2);
    assert_eq!(
        cluster.events("py").len(),
        settled.len() + 2,
        "readers and segments go on serving"
    );
    cluster.thaw(&next);
    until("it to rejoin", || {
        owners(&cluster, "py", "acquired").len() >= 4
    });
    cluster.run("wait");

    // The worker is frozen while the others take over.
    cluster.freeze("py");
    cluster.wait_for_nodes(2);
    cluster.run("wait");
    cluster.thaw("py");
    until("the loss", || owners(&cluster, "py", "lost").len() == 4);
    let rust_owners = ["w1", "w2"]
        .map(|id| owners(&cluster, id, "acquired"))
        .concat();
    for lost in owners(&cluster, "py", "lost") {
        let later: Vec<_> = rust_owners
            .iter()
            .filter(|next| next.channel == lost.channel && next.token > lost.token)
            .collect();
        assert!(!later.is_empty() || lost.at_ms < owners(&cluster, "py", "acquired")[2].at_ms);
        assert!(
            later.iter().all(|next| next.at_ms >= lost.at_ms),
            "{lost:?} {later:?}"
        );
    }

    cluster.wait_for_nodes(3);
    cluster.run("wait");
    let complaints = || cluster.log("py").matches("StopAsyncIteration").count();
    let before = complaints();
    cluster.terminate("py");
    assert_eq!(complaints(), before, "a clean exit prints no error");
    let count = |event| count(&cluster.events("py"), event);
    assert_eq!(count("acquired"), count("released") + count("lost"));
    assert!(owners(&cluster, "py", "released").len() >= 2);
}

#[test]
#[ignore = "needs SHARDWRIGHT_PYTHON to be a Python with examples/python/requirements.txt"]
fn the_python_worker_gets_only_its_own_services_channels() {
    let cluster = Cluster::start(1);
    cluster.worker("w1", "");
    let mut worker = python_worker(&cluster, "py", &cluster.address("m1"));
    worker.args(["--service", "search"]);
    cluster.spawn("py", worker);
    cluster.wait_for_nodes(2);
    cluster.run("collection create books --channels 4 --wait");
    cluster.run("collection create index --channels 3 --service search --wait");
    assert_eq!(owners(&cluster, "py", "acquired").len(), 3);
}
