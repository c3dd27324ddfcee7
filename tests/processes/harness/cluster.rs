//! A cluster of members `m1`, `m2`..., in a folder of its own, and the client commands on it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use shardwright::testbed::{Network, Port};
use tempfile::TempDir;

use super::processes::Entry;
use super::slots::{self, Slot};
use super::{Outcome, Words, eventually, shardwright, until};

/// Every process runs in the cluster's folder, so arguments can name files without a path.
/// Dropping the cluster ends the processes and removes the folder.
pub struct Cluster {
    pub(super) processes: Mutex<BTreeMap<String, Entry>>,
    pub(super) network: Option<Network>,
    seats: Mutex<BTreeMap<String, Seat>>,
    founders: Vec<String>,
    server_args: Vec<String>,
    client_env: Vec<(String, String)>,
    folder: TempDir,
    _slot: Arc<Slot>,
}

/// Where a member listens, and where others call it: the same, unless a proxy is between.
struct Seat {
    port: Port,
    address: String,
}

impl Cluster {
    /// Starts `members` members at their defaults, and waits for a leader.
    pub fn start(members: usize) -> Self {
        Self::new(members).started()
    }

    /// A cluster of which nothing runs yet.
    pub fn new(members: usize) -> Self {
        Self {
            _slot: slots::take(),
            processes: Mutex::default(),
            network: None,
            seats: Mutex::default(),
            founders: (1..=members).map(|n| format!("m{n}")).collect(),
            server_args: Vec::new(),
            client_env: Vec::new(),
            folder: TempDir::with_prefix("shardwright-test-").unwrap(),
        }
    }

    /// Puts a proxy before each member, for [`Self::network`].
    pub fn proxied(mut self) -> Self {
        self.network = Some(Network::new().unwrap());
        self
    }

    /// More arguments for every `server`.
    pub fn server_args(mut self, args: impl Words) -> Self {
        self.server_args.extend(args.words());
        self
    }

    /// An environment variable for every worker and client command.
    pub fn client_env(mut self, key: &str, value: &str) -> Self {
        self.client_env.push((key.into(), value.into()));
        self
    }

    /// Starts the founders, and waits until all of them follow one leader.
    pub fn started(self) -> Self {
        self.founders.iter().for_each(|id| self.start_member(id));
        self.wait_for_members(self.founders.len());
        self
    }

    /// Starts a founder, with the addresses as they are now.
    pub fn start_member(&self, id: &str) {
        self.spawn(id, self.server(id, ["--members", &self.founders()]));
    }

    /// The `server` command for any id, with its port and data directory, and then `args`.
    pub fn server(&self, id: &str, args: impl Words) -> Command {
        let (listen, address) = (self.listen_address(id), self.address(id));
        let mut command = shardwright(format!(
            "server --id {id} --data-dir {id} --listen {listen} --advertise {address}"
        ));
        command.args(&self.server_args).args(args.words());
        command.current_dir(&self.folder);
        command
    }

    /// The value of `--members`.
    pub fn founders(&self) -> String {
        let entry = |id: &String| format!("{id}={}", self.address(id));
        let entries: Vec<_> = self.founders.iter().map(entry).collect();
        entries.join(",")
    }

    /// Where others call a member. Any id gets one, on first use.
    pub fn address(&self, id: &str) -> String {
        self.seat(id, |seat| seat.address.clone())
    }

    /// Where a member listens, behind its proxy if it has one.
    pub fn listen_address(&self, id: &str) -> String {
        self.seat(id, |seat| seat.port.address().to_string())
    }

    fn seat(&self, id: &str, read: impl FnOnce(&Seat) -> String) -> String {
        read(self.seats.lock().entry(id.into()).or_insert_with(|| {
            let port = Port::reserve().unwrap();
            let address = match &self.network {
                Some(network) => network.expose(id, port.address()).unwrap(),
                None => port.address(),
            };
            let address = address.to_string();
            Seat { port, address }
        }))
    }

    /// Gives a stopped member another address. The old port stays reserved while the result lives.
    #[must_use]
    pub fn move_member(&self, id: &str) -> Port {
        let old = self.seats.lock().remove(id).expect(id);
        self.address(id);
        old.port
    }

    /// The address of every member that was ever named.
    pub fn endpoints(&self) -> Vec<String> {
        self.founders();
        let seats = self.seats.lock();
        seats.values().map(|seat| seat.address.clone()).collect()
    }

    /// A file in the cluster's folder. A member's data directory has the member's id as its name.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The proxies of a [`Self::proxied`] cluster. Its rules name processes.
    pub fn network(&self) -> &Network {
        self.network.as_ref().expect("the cluster is not proxied")
    }

    /// A client command that knows every member. `--endpoints` overrides that.
    pub fn command(&self, args: impl Words) -> Command {
        let mut command = shardwright(args);
        let endpoints = self.endpoints();
        if !endpoints.is_empty() {
            command.env("SHARDWRIGHT_ENDPOINTS", endpoints.join(","));
        }
        command.envs(self.client_env.iter().cloned());
        command.current_dir(&self.folder);
        command
    }

    /// Runs a client command that may fail.
    #[track_caller]
    pub fn attempt(&self, args: impl Words) -> Outcome {
        Outcome::of(self.command(args))
    }

    /// Runs a client command that must succeed, and returns its output.
    #[track_caller]
    pub fn run(&self, args: impl Words) -> String {
        self.attempt(patient(args)).done()
    }

    /// The same with `--json`.
    #[track_caller]
    pub fn json(&self, args: impl Words) -> Value {
        self.attempt([vec!["--json".into()], patient(args)].concat())
            .json()
    }

    fn status(&self) -> Option<Value> {
        let outcome = self.attempt("status --json --timeout 3s");
        outcome.succeeded().then(|| outcome.json())
    }

    /// Waits until a running member leads, and names it.
    #[track_caller]
    pub fn leader(&self) -> String {
        eventually("a leader", || {
            let leader = self.status()?["leader"].as_str()?.to_owned();
            self.is_running(&leader).then_some(leader)
        })
    }

    /// The founders other than the leader.
    #[track_caller]
    pub fn followers(&self) -> Vec<String> {
        let leader = self.leader();
        let others = self.founders.iter().filter(|id| **id != leader);
        others.cloned().collect()
    }

    /// Waits for a leader and `count` reachable voters in all.
    #[track_caller]
    pub fn wait_for_members(&self, count: usize) {
        until(&format!("{count} voters and a leader"), || {
            self.status().is_some_and(|status| {
                let members = status["members"].as_array().unwrap();
                let with = |role| members.iter().filter(|m| m["role"] == role).count();
                (with("leader"), with("follower")) == (1, count - 1)
            })
        });
    }

    /// Waits until exactly `count` nodes are up.
    #[track_caller]
    pub fn wait_for_nodes(&self, count: usize) {
        until(&format!("{count} nodes to be up"), || {
            let nodes = self.json("node list");
            let nodes = nodes.as_array().unwrap();
            nodes.iter().filter(|node| node["state"] == "up").count() == count
        });
    }
}

/// Makes a command wait as long as a test would, and then say what blocks it.
fn patient(args: impl Words) -> Vec<String> {
    let mut words = args.words();
    if !words.iter().any(|word| word == "--timeout") {
        let patience = format!("--timeout={}s", super::PATIENCE.as_secs());
        words.insert(0, patience);
    }
    words
}
