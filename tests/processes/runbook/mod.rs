//! The procedures of docs/runbook.md, while clients write and workers own channels.

mod members;
mod rebirth;
mod writers;

pub use writers::Writers;

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::harness::{Cluster, PATIENCE, until};

/// Two workers that own the four channels of `books`.
fn serve_books(cluster: &Cluster) {
    cluster.run("config set join-window 100ms");
    cluster.workers(2, "");
    cluster.run("collection create books --channels 4 --wait");
}

fn is_ready(cluster: &Cluster, id: &str) -> bool {
    let ask = || {
        let (mut socket, mut answer) = (TcpStream::connect(cluster.address(id))?, String::new());
        socket.set_read_timeout(Some(PATIENCE))?;
        socket
            .write_all(b"GET /readyz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")?;
        socket.read_to_string(&mut answer).map(|_| answer)
    };
    ask().is_ok_and(|answer: String| answer.starts_with("HTTP/1.1 200"))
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
        exit == crate::harness::Exit::Code(1) && log.lines().last().unwrap().contains(remedy),
        "{exit:?}: {log}"
    );
}

fn wipe(cluster: &Cluster, id: &str) {
    std::fs::remove_dir_all(cluster.path(id)).unwrap();
}
