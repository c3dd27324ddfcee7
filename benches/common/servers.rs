//! Three members of Shardwright or of etcd, and what benchmarks read from them.

use std::fs;
use std::time::Duration;

use shardwright::testbed::{Port, Process, ProcessSet, Signal, start_etcd};
use tempfile::TempDir;
use tonic::transport::{Channel, Endpoint};

use super::etcd::maintenance_client::MaintenanceClient;
use super::etcd::{StatusRequest, StatusResponse};

const IDS: [&str; 3] = ["m1", "m2", "m3"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Product {
    Etcd,
    Shardwright,
}

/// The members are numbered 0 to 2.
pub struct Servers {
    pub processes: ProcessSet,
    _etcd_peer_ports: Vec<Port>,
}

impl Servers {
    /// Returns once there is a leader. The data goes under `target`, since `/tmp` may be memory.
    pub async fn start(product: Product, args: &[&str]) -> Self {
        let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let mut processes = ProcessSet::new(env!("CARGO_BIN_EXE_shardwright"), dir, 3).unwrap();
        let mut _etcd_peer_ports = Vec::new();
        if product == Product::Etcd {
            _etcd_peer_ports = start_etcd(&processes, args).unwrap();
        } else {
            processes.add_server_args(args.iter().map(|arg| arg.to_string()));
            IDS.iter()
                .for_each(|id| processes.start_member(id).unwrap());
        }
        let servers = Self {
            processes,
            _etcd_peer_ports,
        };
        servers.leader().await;
        servers
    }

    /// Starts a node in a process of its own, so that it can be killed.
    pub fn start_worker(&self, id: &str, args: [&str; 2]) {
        let mut command = self.processes.worker_command(id);
        command.args(args);
        self.processes.spawn(id, command).unwrap();
    }

    pub fn address(&self, member: usize) -> String {
        self.processes.address(IDS[member])
    }

    /// A new connection.
    pub fn connect(&self, member: usize) -> Channel {
        Endpoint::from_shared(format!("http://{}", self.address(member)))
            .unwrap()
            .connect_lazy()
    }

    pub async fn status(&self, member: usize) -> Option<StatusResponse> {
        let mut client = MaintenanceClient::new(self.connect(member));
        let response =
            tokio::time::timeout(Duration::from_secs(2), client.status(StatusRequest {}));
        Some(response.await.ok()?.ok()?.into_inner())
    }

    pub async fn leader(&self) -> usize {
        for member in (0..3).cycle().take(3_000) {
            let leads = |s: StatusResponse| s.header.is_some_and(|h| h.member_id == s.leader);
            if self.status(member).await.is_some_and(leads) {
                return member;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        panic!("no leader was elected");
    }

    /// The Raft term, which rises with each election.
    pub async fn term(&self) -> u64 {
        self.status(self.leader().await).await.unwrap().raft_term
    }

    pub fn signal(&self, member: usize, signal: Signal) {
        self.processes.signal(IDS[member], signal).unwrap();
    }

    /// Starts a member again, once the signal that it was sent has ended it.
    pub async fn restart(&self, member: usize) {
        while self.processes.is_running(IDS[member]) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        self.processes.restart(IDS[member]).unwrap();
    }

    /// One of the member's files under `/proc`.
    pub fn proc_file(&self, member: usize, name: &str) -> String {
        let pid = self.processes.with_process(IDS[member], Process::id);
        fs::read_to_string(format!("/proc/{}/{name}", pid.unwrap())).unwrap()
    }

    /// `VmRSS` for the resident size, or `VmHWM` for its peak.
    pub fn megabytes(&self, member: usize, field: &str) -> f64 {
        let status = self.proc_file(member, "status");
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        let kilobytes = line.split_whitespace().nth(1).unwrap();
        kilobytes.parse::<f64>().unwrap() / 1024.0
    }
}
