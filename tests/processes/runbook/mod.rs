//! The procedures of docs/runbook.md, while clients write and workers own channels.

mod members;
mod rebirth;
mod writers;

pub use writers::Writers;

use serde_json::Value;

use crate::harness::{Cluster, Exit, rows, until};

/// Two workers that own the four channels of `books`.
fn serve_books(cluster: &Cluster) {
    cluster.run("config set join-window 100ms");
    cluster.workers(2, "");
    cluster.run("collection create books --channels 4 --wait");
}

/// Whether the member itself knows a leader and counts itself a voter.
fn is_ready(cluster: &Cluster, id: &str) -> bool {
    let address = cluster.address(id);
    let outcome = cluster.attempt(format!("status --json --timeout 1s --endpoints {address}"));
    outcome.succeeded() && {
        let status = outcome.json();
        let votes = |role: &Value| role == "leader" || role == "follower";
        let mut members = rows(&status["members"]).iter();
        !status["leader"].is_null() && members.any(|m| m["id"] == id && votes(&m["role"]))
    }
}

#[track_caller]
fn until_ready(cluster: &Cluster, id: &str) {
    until(&format!("{id} to be ready"), || is_ready(cluster, id));
}

/// Waits for a member to exit with code 1 and `remedy` in its last line.
#[track_caller]
fn gives_up(cluster: &Cluster, id: &str, remedy: &str) {
    let exit = cluster.wait_for_exit(id);
    let log = cluster.log(id);
    assert!(
        exit == Exit::Code(1) && log.lines().last().unwrap().contains(remedy),
        "{exit:?}: {log}"
    );
}

fn wipe(cluster: &Cluster, id: &str) {
    std::fs::remove_dir_all(cluster.path(id)).unwrap();
}
