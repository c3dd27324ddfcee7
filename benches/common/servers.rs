//! Three real members on loopback, of Shardwright or of etcd.

use std::fs::{self, File};
use std::process::Command;
use std::time::Duration;

use shardwright::testbed::{Port, Process, Signal};
use tempfile::TempDir;
use tonic::transport::{Channel, Endpoint};

use super::etcd::maintenance_client::MaintenanceClient;
use super::etcd::{StatusRequest, StatusResponse};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Product {
    Etcd,
    Shardwright,
}

pub struct Servers {
    processes: Vec<Process>,
    commands: Vec<Command>,
    ports: Vec<Port>,
    _folder: TempDir,
}

impl Servers {
    /// Returns once there is a leader. The data goes under `target`, since `/tmp` may be memory.
    pub async fn start(product: Product, args: &[&str]) -> Self {
        let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        // etcd needs a second port for its peers.
        let ports: Vec<_> = (0..6).map(|_| Port::reserve().unwrap()).collect();
        let command = |n| {
            let mut command = member_command(product, n, &ports);
            let log = File::create(folder.path().join(format!("m{n}.log"))).unwrap();
            command.args(args).current_dir(&folder).stderr(log);
            command
        };
        let mut commands: Vec<_> = (0..3).map(command).collect();
        let spawn = |command| Process::spawn(command).expect("etcd must be on PATH");
        let processes = commands.iter_mut().map(spawn).collect();
        let servers = Self {
            processes,
            commands,
            ports,
            _folder: folder,
        };
        servers.leader().await;
        servers
    }

    pub fn address(&self, member: usize) -> String {
        self.ports[member].address().to_string()
    }

    /// A connection of its own.
    pub fn connect(&self, member: usize) -> Channel {
        Endpoint::from_shared(format!("http://{}", self.address(member)))
            .unwrap()
            .connect_lazy()
    }

    pub async fn status(&self, member: usize) -> Option<StatusResponse> {
        let mut client = MaintenanceClient::new(self.connect(member));
        let answer = tokio::time::timeout(Duration::from_secs(2), client.status(StatusRequest {}));
        Some(answer.await.ok()?.ok()?.into_inner())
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

    /// It rises with each election.
    pub async fn term(&self) -> u64 {
        self.status(self.leader().await).await.unwrap().raft_term
    }

    pub fn signal(&self, member: usize, signal: Signal) {
        self.processes[member].signal(signal).unwrap();
    }

    /// Starts a member again, once the signal that it was sent has ended it.
    pub async fn restart(&mut self, member: usize) {
        while self.processes[member].exit().is_none() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        self.processes[member] = Process::spawn(&mut self.commands[member]).unwrap();
    }

    /// One of the member's files under `/proc`.
    pub fn proc_file(&self, member: usize, name: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{name}", self.processes[member].id())).unwrap()
    }

    /// `VmRSS` for the resident size, or `VmHWM` for its peak.
    pub fn megabytes(&self, member: usize, field: &str) -> f64 {
        let status = self.proc_file(member, "status");
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace()
            .nth(1)
            .unwrap()
            .parse::<f64>()
            .unwrap()
            / 1024.0
    }
}

fn member_command(product: Product, n: usize, ports: &[Port]) -> Command {
    let address = |n: usize| ports[n].address();
    let list = |entry: &dyn Fn(usize) -> String| (0..3).map(entry).collect::<Vec<_>>().join(",");
    let (program, words) = match product {
        Product::Shardwright => {
            let members = list(&|n| format!("m{n}={}", address(n)));
            let listen = address(n);
            let words = format!("server --id m{n} --listen {listen} --members {members}");
            (env!("CARGO_BIN_EXE_shardwright"), words)
        }
        Product::Etcd => {
            let members = list(&|n| format!("m{n}=http://{}", address(n + 3)));
            let (client, peer) = (address(n), address(n + 3));
            let words = format!(
                "--name m{n} --initial-cluster {members} \
                 --listen-client-urls http://{client} --advertise-client-urls http://{client} \
                 --listen-peer-urls http://{peer} --initial-advertise-peer-urls http://{peer}"
            );
            ("etcd", words)
        }
    };
    let mut command = Command::new(program);
    command
        .args(words.split_whitespace())
        .args(["--data-dir", &format!("m{n}")]);
    command
}
