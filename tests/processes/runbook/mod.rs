//! The procedures of docs/runbook.md, while clients write and workers own channels.

mod copies;
mod members;
mod rebirth;
mod writers;

use std::process::Command;

pub use writers::Writers;

use crate::caller::Caller;
use crate::harness::{Cluster, Exit, until};

/// Two workers that own the four channels of `books`.
fn serve_books(cluster: &Cluster) {
    cluster.run("config set join-window 100ms");
    cluster.workers(2, "");
    cluster.run("collection create books --channels 4 --wait");
}

/// Whether the member answers `/readyz` with 200.
fn is_ready(cluster: &Cluster, id: &str) -> bool {
    let answer = Caller::plain(cluster, id).get("/readyz");
    answer.is_some_and(|answer| answer.status == 200)
}

#[track_caller]
pub fn until_ready(cluster: &Cluster, id: &str) {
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

fn copy(cluster: &Cluster, from: &str, to: &str) {
    let paths = [cluster.path(from), cluster.path(to)];
    let status = Command::new("cp").arg("-r").args(paths).status();
    assert!(status.unwrap().success());
}
