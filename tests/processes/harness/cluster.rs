//! A `ProcessSet` for tests: its methods panic on failure, and a failed test shows its logs.

use std::fs;
use std::ops::Deref;
use std::process::Command;
use std::sync::Arc;

use serde_json::Value;
use shardwright::client::Client;
use shardwright::testbed::{Exit, ProcessSet, Signal};
use tempfile::TempDir;

use super::command::{Args, Outcome};
use super::event::Event;
use super::releases::Build;
use super::slots::{self, Slot};
use super::wait::{TIMEOUT, eventually, until};

/// The initial members of a cluster of three.
pub const MEMBERS: [&str; 3] = ["m1", "m2", "m3"];
const LOG_LINES_SHOWN: usize = 40;

pub struct Cluster {
    processes: ProcessSet,
    _slot: Arc<Slot>,
}

impl Cluster {
    /// Starts `members` members with default settings, and waits for a leader.
    pub fn start(members: usize) -> Self {
        Self::new(members).started()
    }

    /// The same, with more arguments for every `server`.
    pub fn start_with(members: usize, server_args: &str) -> Self {
        Self::new(members).server_args(server_args).started()
    }

    /// A cluster in which nothing runs yet. With no members, it is a directory to run commands in.
    pub fn new(members: usize) -> Self {
        let _slot = slots::take();
        let dir = TempDir::with_prefix("shardwright-test-").unwrap();
        let processes = ProcessSet::new(Build::This.path(), dir, members).unwrap();
        Self { processes, _slot }
    }

    /// Puts a proxy in front of each member, for `network()`.
    pub fn proxied(mut self) -> Self {
        self.processes.add_proxies().unwrap();
        self
    }

    pub fn server_args(mut self, args: impl Args) -> Self {
        self.processes.add_server_args(args.to_args());
        self
    }

    pub fn client_env(mut self, key: &str, value: &str) -> Self {
        self.processes.add_client_env(key, value);
        self
    }

    /// Starts the initial members, and waits until all of them follow one leader.
    pub fn started(self) -> Self {
        let ids = self.initial_members();
        ids.iter().for_each(|id| self.start_member(id));
        self.wait_for_members(ids.len());
        self
    }

    /// The `server` command for any id, with its address and data directory, and then `args`.
    pub fn server(&self, id: &str, args: impl Args) -> Command {
        let mut command = self.server_command(id).unwrap();
        command.args(args.to_args());
        command
    }

    /// A client command that knows every member.
    pub fn command(&self, args: impl Args) -> Command {
        self.command_of(Build::This, args)
    }

    pub fn command_of(&self, build: Build, args: impl Args) -> Command {
        let mut command = self.client_command(build.path());
        command.args(args.to_args());
        command
    }

    /// The client library, with every member as an endpoint.
    pub fn client(&self) -> Client {
        Client::new(self.endpoints()).unwrap().with_timeout(TIMEOUT)
    }

    /// Runs a client command that may fail.
    #[track_caller]
    pub fn attempt(&self, args: impl Args) -> Outcome {
        Outcome::of(self.command(args))
    }

    /// Runs a client command that must fail with one line that contains `cause`.
    #[track_caller]
    pub fn refuses(&self, args: impl Args, cause: &str) {
        self.attempt(args).refused(cause);
    }

    /// Runs a client command that must succeed, and returns its output.
    #[track_caller]
    pub fn run(&self, args: impl Args) -> String {
        self.attempt(with_timeout(args)).success()
    }

    /// The same with `--json`.
    #[track_caller]
    pub fn json(&self, args: impl Args) -> Value {
        let args = [vec!["--json".into()], with_timeout(args)].concat();
        self.attempt(args).json()
    }

    pub fn spawn(&self, name: &str, command: Command) {
        self.processes.spawn(name, command).unwrap();
    }

    /// Starts a client command that keeps running, such as a `--watch`.
    pub fn background(&self, name: &str, args: impl Args) {
        self.spawn(name, self.command(args));
    }

    pub fn start_member(&self, id: &str) {
        self.processes.start_member(id).unwrap();
    }

    /// Starts a new member that joins through the member `through`.
    pub fn join(&self, id: &str, through: &str) {
        self.spawn(id, self.server(id, ["--join", &self.address(through)]));
    }

    /// Starts a worker for the node `id`, without waiting for it to join.
    pub fn worker(&self, id: &str, args: impl Args) {
        let mut command = self.worker_command(id);
        command.args(args.to_args());
        self.spawn(id, command);
    }

    /// Starts the workers `w1` to `wN`, and waits until they are up.
    pub fn workers(&self, count: usize, args: &str) {
        (1..=count).for_each(|n| self.worker(&format!("w{n}"), args));
        self.wait_for_nodes(count);
    }

    pub fn restart(&self, name: &str) {
        self.processes.restart(name).expect(name);
    }

    pub fn signal(&self, name: &str, signal: Signal) {
        self.processes.signal(name, signal).expect(name);
    }

    /// Sends SIGKILL, and waits for the exit.
    pub fn kill(&self, name: &str) {
        self.signal(name, Signal::KILL);
        self.wait_for_exit(name);
    }

    /// Sends SIGTERM, and waits for exit code 0.
    #[track_caller]
    pub fn terminate(&self, name: &str) {
        self.signal(name, Signal::TERM);
        assert_eq!(self.wait_for_exit(name), Exit::Code(0), "{name}");
    }

    pub fn freeze(&self, name: &str) {
        self.signal(name, Signal::STOP);
    }

    pub fn thaw(&self, name: &str) {
        self.signal(name, Signal::CONT);
    }

    /// The complete lines of a process's standard output so far, over all its runs.
    pub fn output(&self, name: &str) -> String {
        let mut text = self.logs().text(name, "out");
        text.truncate(text.rfind('\n').map_or(0, |end| end + 1));
        text
    }

    /// Its standard error so far, over all its runs.
    pub fn log(&self, name: &str) -> String {
        self.logs().text(name, "log")
    }

    /// A worker's events so far, over all its runs.
    pub fn events(&self, name: &str) -> Vec<Event> {
        let parse = |line| serde_json::from_str(line).expect(line);
        self.output(name).lines().map(parse).collect()
    }

    /// Replaces a file in the cluster's directory in one step, as an operator should.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path("new"), contents).unwrap();
        fs::rename(self.path("new"), self.path(name)).unwrap();
    }

    fn status(&self) -> Option<Value> {
        let outcome = self.attempt("status --json --timeout 3s");
        outcome.succeeded().then(|| outcome.json())
    }

    /// Waits until a running member leads, and returns its id.
    #[track_caller]
    pub fn leader(&self) -> String {
        eventually("a leader", || {
            let leader = self.status()?["leader"].as_str()?.to_owned();
            self.is_running(&leader).then_some(leader)
        })
    }

    /// The initial members other than the leader.
    #[track_caller]
    pub fn followers(&self) -> Vec<String> {
        let leader = self.leader();
        let others = self.initial_members().iter().filter(|id| **id != leader);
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

    #[track_caller]
    pub fn wait_for_exit(&self, name: &str) -> Exit {
        eventually(&format!("{name} to exit"), || self.exit(name))
    }

    #[track_caller]
    pub fn wait_for_log(&self, name: &str, text: &str) {
        until(&format!("{name} to log {text:?}"), || {
            self.log(name).contains(text)
        });
    }

    /// Waits until the output of a client command contains `text`.
    #[track_caller]
    pub fn wait_for_output(&self, args: &str, text: &str) {
        until(&format!("`{args}` to print {text:?}"), || {
            self.run(args).contains(text)
        });
    }
}

/// Makes a command wait as long as a test would, and then say what blocks it.
fn with_timeout(args: impl Args) -> Vec<String> {
    let mut args = args.to_args();
    if !args.iter().any(|arg| arg == "--timeout") {
        args.insert(0, format!("--timeout={}s", TIMEOUT.as_secs()));
    }
    args
}

impl Deref for Cluster {
    type Target = ProcessSet;

    fn deref(&self) -> &ProcessSet {
        &self.processes
    }
}

impl Drop for Cluster {
    /// Shows the logs of a failed test, and fails a test in which any process panicked.
    fn drop(&mut self) {
        let names = self.names();
        let panicked = names
            .iter()
            .find(|name| self.log(name).contains(" panicked at "));
        if !std::thread::panicking() && panicked.is_none() {
            return;
        }
        for name in &names {
            eprintln!("--- {name}, exit {:?}", self.exit(name));
            for text in [self.log(name), self.output(name)] {
                let earlier = text.lines().count().saturating_sub(LOG_LINES_SHOWN);
                text.lines().skip(earlier).for_each(|l| eprintln!("{l}"));
            }
        }
        assert!(std::thread::panicking(), "{panicked:?} panicked");
    }
}
