//! The processes of a run, each member behind a proxy, with their logs and their data.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::time::sleep;

use super::options::{CLUSTER_TIMEOUT, Options};
use super::record::{Binary, Recorder, Start};
use crate::chaos::history::{self, Event};
use crate::testbed::{self, Network, Port, Process, Signal};

/// Few, so that members that are away for some seconds need a snapshot.
pub(super) const SNAPSHOT_ENTRIES: u64 = 200;
/// How long a worker may take to obey SIGTERM before it is killed.
const GRACE: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// An owner's load prints the checkpoint that came with it into the worker's log, which the
/// worker's events leave out.
const PRINT_CHECKPOINT: &str = r#"[ "$SHARDWRIGHT_EVENT $SHARDWRIGHT_KIND" != "load owner" ] ||
    echo "checkpoint of token $SHARDWRIGHT_OWNER_TOKEN: $SHARDWRIGHT_CHECKPOINT""#;

pub(super) struct RecordedCluster {
    running: Mutex<BTreeMap<String, Process>>,
    /// Names that a fault is at work on.
    claimed: Mutex<BTreeSet<String>>,
    seats: Mutex<BTreeMap<String, (Port, String)>>,
    /// Names whose next start is on the old binary.
    on_old_binary: Mutex<BTreeSet<String>>,
    old_binary: Option<PathBuf>,
    pub network: Network,
    pub initial_members: Vec<String>,
    pub workers: Vec<String>,
    worker_command: Option<String>,
    logs: PathBuf,
    data: TempDir,
    recorder: Arc<Recorder>,
}

/// The sole right to stop and start one process.
pub(super) struct Claim<'a> {
    cluster: &'a RecordedCluster,
    pub name: String,
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.cluster.claimed.lock().remove(&self.name);
    }
}

impl RecordedCluster {
    pub fn new(options: &Options, recorder: Arc<Recorder>) -> Result<Self> {
        let logs = options.out.join("logs");
        fs::create_dir_all(&logs).with_context(|| format!("cannot create {}", logs.display()))?;
        let names = |letter, count| (1..=count).map(|n| format!("{letter}{n}")).collect();
        Ok(Self {
            running: Mutex::default(),
            claimed: Mutex::default(),
            seats: Mutex::default(),
            on_old_binary: Mutex::default(),
            old_binary: options.old_binary.clone(),
            network: Network::new()?,
            initial_members: names('m', options.members),
            workers: names('w', options.workers),
            worker_command: options.worker_command.clone(),
            logs,
            data: TempDir::with_prefix("shardwright-chaos-")?,
            recorder,
        })
    }

    /// Where a member listens, and the address of its proxy.
    fn seat(&self, member: &str) -> Result<(String, String)> {
        let mut seats = self.seats.lock();
        if !seats.contains_key(member) {
            let port = Port::reserve()?;
            let proxy = self.network.expose(member, port.address())?;
            seats.insert(member.into(), (port, proxy.to_string()));
        }
        let (port, proxy) = &seats[member];
        Ok((port.address().to_string(), proxy.clone()))
    }

    pub fn endpoints(&self) -> Result<Vec<String>> {
        let address = |member: &String| Ok(self.seat(member)?.1);
        self.initial_members.iter().map(address).collect()
    }

    pub fn claim(&self, name: &str) -> Option<Claim<'_>> {
        let free = self.claimed.lock().insert(name.into());
        free.then(|| Claim {
            cluster: self,
            name: name.into(),
        })
    }

    /// The founders, and any other member that runs.
    pub fn members(&self) -> BTreeSet<String> {
        let running = self.running.lock();
        let members = running.keys().filter(|name| !self.is_worker(name));
        members.chain(&self.initial_members).cloned().collect()
    }

    pub fn unused_member_id(&self) -> String {
        format!("m{}", self.seats.lock().len() + 1)
    }

    pub fn is_worker(&self, name: &str) -> bool {
        self.workers.iter().any(|worker| worker == name)
    }

    pub fn has_two_binaries(&self) -> bool {
        self.old_binary.is_some()
    }

    pub fn has_custom_workers(&self) -> bool {
        self.worker_command.is_some()
    }

    pub fn binary(&self, name: &str) -> Binary {
        match self.on_old_binary.lock().contains(name) {
            true => Binary::Old,
            false => Binary::New,
        }
    }

    /// It holds from the next start of `name`.
    pub fn set_binary(&self, name: &str, binary: Binary) {
        match binary {
            Binary::Old => self.on_old_binary.lock().insert(name.into()),
            Binary::New => self.on_old_binary.lock().remove(name),
        };
    }

    fn program(&self, name: &str) -> Result<Command> {
        Ok(match (self.binary(name), &self.old_binary) {
            (Binary::Old, Some(path)) => testbed::shielded(Command::new(path)),
            _ => testbed::ourselves()?,
        })
    }

    /// Starts a worker, a founder, or under any other name a member that joins.
    pub fn start(&self, name: &str) -> Result<()> {
        let mut command = match self.is_worker(name) {
            true => self.worker(name)?,
            false => self.member(name)?,
        };
        let start = Start {
            name: name.into(),
            binary: self.binary(name),
            at_ms: self.recorder.now_ms(),
        };
        self.recorder.with(|record| record.starts.push(start));
        let run = self.latest(name);
        command.stdout(File::create(self.file(&run, "out"))?);
        command.stderr(File::create(self.file(&run, "log"))?);
        let process = self.network.start(name, &mut command);
        let program = command.get_program().display();
        let process = process.with_context(|| format!("cannot start {program} as {name}"))?;
        self.running.lock().insert(name.into(), process);
        Ok(())
    }

    fn member(&self, id: &str) -> Result<Command> {
        let ((listen, proxy), endpoints) = (self.seat(id)?, self.endpoints()?);
        let mut command = self.program(id)?;
        command.args([
            "server",
            "--id",
            id,
            "--listen",
            &listen,
            "--advertise",
            &proxy,
        ]);
        command.env(
            "SHARDWRIGHT_LOG",
            log_filter(&env::var("SHARDWRIGHT_LOG").unwrap_or_default()),
        );
        command.arg("--data-dir").arg(self.data_dir(id));
        command.arg(format!("--snapshot-entries={SNAPSHOT_ENTRIES}"));
        if self.initial_members.iter().any(|founder| founder == id) {
            let initial_members = self.initial_members.iter().zip(&endpoints);
            command.args(initial_members.map(|(id, address)| format!("--members={id}={address}")));
        } else {
            command.args(["--join", &endpoints[0]]);
        }
        Ok(command)
    }

    fn worker(&self, id: &str) -> Result<Command> {
        let mut command;
        if let Some(line) = &self.worker_command {
            command = testbed::shielded(Command::new("/bin/sh"));
            command.args(["-c", line]).env("SHARDWRIGHT_NODE", id);
        } else {
            command = self.program(id)?;
            command.args(["worker", "--json", "--load-delay=50ms", "--id", id]);
            command.args(["--hook", PRINT_CHECKPOINT]);
        }
        command.env("SHARDWRIGHT_ENDPOINTS", self.endpoints()?.join(","));
        Ok(command)
    }

    pub fn data_dir(&self, member: &str) -> PathBuf {
        self.data.path().join(member)
    }

    pub fn signal(&self, name: &str, signal: Signal) {
        if let Some(process) = self.running.lock().get(name) {
            let _ = process.signal_group(signal);
        }
    }

    /// Sends `signal`, and waits for the end. Returns whether there was a process to end.
    pub async fn stop(&self, name: &str, signal: Signal) -> bool {
        self.reap();
        let Some(process) = self.running.lock().remove(name) else {
            return false;
        };
        let run = self.latest(name);
        if signal == Signal::TERM && self.is_worker(name) {
            self.recorder.note(Event::Leaving {
                process: run.clone(),
            });
        }
        let _ = process.signal_group(signal);
        let start = Instant::now();
        // A worker's drain may take as long as the faults make it, but a member's end may not.
        let grace = if self.is_worker(name) {
            GRACE
        } else {
            CLUSTER_TIMEOUT
        };
        while process.exit().is_none() && start.elapsed() < grace {
            sleep(POLL_INTERVAL).await;
        }
        if process.exit().is_none() && !self.is_worker(name) {
            self.recorder
                .fail(format!("{run} had not stopped after {grace:?}"));
        }
        self.bury(run, process);
        true
    }

    /// Takes a process out of the run, to end in its own time.
    pub fn detach(&self, name: &str) -> Option<Process> {
        self.running.lock().remove(name)
    }

    /// Notes the processes that have ended unbidden.
    pub fn reap(&self) {
        let has_ended = |_: &String, process: &mut Process| process.exit().is_some();
        let ended: Vec<_> = self.running.lock().extract_if(.., has_ended).collect();
        for (name, process) in ended {
            let run = self.latest(&name);
            let why = testbed::last_words(&self.file(&run, "log"));
            self.recorder.fail(format!("{run} ended by itself: {why}"));
            self.bury(run, process);
        }
    }

    fn bury(&self, run: history::Process, process: Process) {
        drop(process);
        if self.is_worker(&run.node) {
            self.recorder.note(Event::Ended { process: run });
        }
    }

    pub fn kill_all(&self) {
        self.reap();
        self.running.lock().clear();
    }

    /// The last run of `name` that had been started by then.
    pub fn run_at(&self, name: &str, at_ms: u64) -> u64 {
        self.recorder
            .with(|record| record.starts_by(name, at_ms).count() as u64)
    }

    fn latest(&self, name: &str) -> history::Process {
        history::Process {
            node: name.into(),
            run: self.run_at(name, u64::MAX),
        }
    }

    /// Every run of every process so far.
    pub fn all_runs(&self) -> Vec<history::Process> {
        let mut runs = BTreeMap::<String, u64>::new();
        let next_run = |start: &Start| {
            let run = runs.entry(start.name.clone()).or_default();
            *run += 1;
            history::Process::new(&start.name, *run)
        };
        self.recorder
            .with(|record| record.starts.iter().map(next_run).collect())
    }

    pub fn file(&self, run: &history::Process, extension: &str) -> PathBuf {
        self.logs
            .join(format!("{}.{}.{extension}", run.node, run.run))
    }

    /// Waits until a member votes and has caught up. Returns whether it did so in time.
    pub async fn until_ready(&self, member: &str) -> bool {
        let start = Instant::now();
        while !self.has_logged(member, "this member is ready") {
            if start.elapsed() > CLUSTER_TIMEOUT {
                let failure = format!("{member} was not ready after {CLUSTER_TIMEOUT:?}");
                self.recorder.fail(failure);
            }
            if self.recorder.with(|record| !record.failures.is_empty()) {
                return false;
            }
            sleep(5 * POLL_INTERVAL).await;
        }
        true
    }

    /// Whether the latest run of `name` has logged `words`.
    pub fn has_logged(&self, name: &str, words: &str) -> bool {
        read(&self.file(&self.latest(name), "log")).contains(words)
    }
}

/// The run reads members' logs, so the user's filter can only add to them.
fn log_filter(users: &str) -> String {
    let adds = |directive: &&str| directive.ends_with("debug") || directive.ends_with("trace");
    let directives = ["shardwright=info"]
        .into_iter()
        .chain(users.split(',').filter(adds));
    Vec::from_iter(directives).join(",")
}

pub(super) fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}
