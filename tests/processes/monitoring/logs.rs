//! Members and workers whose output nobody reads.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use shardwright::testbed::Process;

use crate::harness::*;

/// A stream whose buffer is full. Returns the lines that are written to it later, and its writing end.
fn full_stream() -> (impl Iterator<Item = String>, OwnedFd) {
    let (reader, mut writer) = UnixStream::pair().unwrap();
    writer.set_nonblocking(true).unwrap();
    while writer.write(b"\n").is_ok() {}
    writer.set_nonblocking(false).unwrap();
    reader.set_read_timeout(Some(TIMEOUT)).unwrap();
    let lines = BufReader::new(reader).lines().map(Result::unwrap);
    (lines.filter(|line| !line.is_empty()), writer.into())
}

fn terminate(process: &Process) {
    process.signal(Signal::TERM).unwrap();
    assert_eq!(eventually("the exit", || process.exit()), Exit::Code(0));
}

#[test]
fn a_leader_whose_log_is_full_replaces_a_dead_worker_and_stops_when_asked() {
    let cluster = Cluster::new(1);
    let (_unread, stderr) = full_stream();
    let member = Process::spawn(cluster.server("m1", "").stderr(stderr)).unwrap();
    cluster.run("config set lease 2s join-window 0s");
    cluster.worker("w1", "");
    cluster.run("collection create books --channels 2 --wait");
    cluster.kill("w1");
    cluster.worker("w2", "");
    until("the failover", || cluster.events("w2").len() >= 2);
    terminate(&member);
}

#[test]
fn dropped_lines_are_counted_and_reported_and_the_last_ones_get_out() {
    let cluster = Cluster::new(1);
    let (mut log, stderr) = full_stream();
    let member = Process::spawn(cluster.server("m1", "--log trace").stderr(stderr)).unwrap();
    let caller = cluster.http("m1");
    cluster.run("config set join-window 0s");
    until("a drop", || {
        caller.metrics()["log_lines_dropped_total"] > 0.0
    });
    assert!(log.any(|line| line.contains("log lines were dropped")));
    member.signal(Signal::TERM).unwrap();
    assert!(log.any(|line| line.ends_with("server: stopped")));
}

#[test]
fn a_worker_whose_outputs_are_full_keeps_its_lease_and_all_its_events() {
    let cluster = Cluster::start(1);
    cluster.run("config set lease 2s join-window 0s");
    let ((events, stdout), (_unread, stderr)) = (full_stream(), full_stream());
    // The failed load makes it log.
    let mut command = cluster.command("worker --json --id w1 --log debug --fail-loads broken");
    let worker = Process::spawn(command.stdout(stdout).stderr(stderr)).unwrap();
    drop(command);
    cluster.run("collection create books --channels 3 --wait");
    cluster.run("collection create broken --channels 1");
    let caller = cluster.http("m1");
    until("a failed load and two leases' renewals", || {
        let now = caller.metrics();
        now["load_failures_total"] > 0.0 && now["lease_renewals_total"] > 10.0
    });

    let events = std::thread::spawn(|| Vec::from_iter(events));
    terminate(&worker);
    let event = |line: &String| serde_json::from_str::<Event>(line).expect(line).event;
    let events = Vec::from_iter(events.join().unwrap().iter().map(event));
    assert_eq!(events, [["acquired"; 3], ["released"; 3]].concat());
}
