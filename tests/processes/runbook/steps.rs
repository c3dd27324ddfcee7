//! Steps that several procedures share.

use std::process::Command;

use crate::harness::*;

/// Two workers that own the four channels of `books`.
pub fn serve_books(cluster: &Cluster) {
    cluster.run("config set join-window 100ms");
    cluster.workers(2, "");
    cluster.run("collection create books --channels 4 --wait");
}

/// Waits for a member to exit with code 1 and `remedy` in its last line.
#[track_caller]
pub fn wait_for_fatal_error(cluster: &Cluster, id: &str, remedy: &str) {
    let exit = cluster.wait_for_exit(id);
    let log = cluster.log(id);
    assert!(
        exit == Exit::Code(1) && log.lines().last().unwrap().contains(remedy),
        "{exit:?}: {log}"
    );
}

pub fn wipe(cluster: &Cluster, id: &str) {
    std::fs::remove_dir_all(cluster.path(id)).unwrap();
}

pub fn copy(cluster: &Cluster, from: &str, to: &str) {
    let paths = [cluster.path(from), cluster.path(to)];
    let status = Command::new("cp").arg("-r").args(paths).status();
    assert!(status.unwrap().success());
}
