//! A cluster of real member and worker processes, with their ports, data directories and logs.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use parking_lot::Mutex;
use tempfile::TempDir;

use super::environment::isolated_command;
use super::logs::Logs;
use super::network::Network;
use super::port::Port;
use super::process::{Exit, Process, Signal};

/// Named processes that run in one temporary directory, so arguments can name files without a path.
/// Dropping the set kills the processes and removes the directory.
pub struct ProcessSet {
    /// Each with the command that started it. The first field, so that they end before `dir` is removed.
    processes: Mutex<BTreeMap<String, (Process, Command)>>,
    network: Option<Network>,
    /// Each member's port, and the address that others call: the port's own, or its proxy's.
    addresses: Mutex<BTreeMap<String, (Port, String)>>,
    initial_members: Vec<String>,
    default_binary: PathBuf,
    binary_overrides: Mutex<BTreeMap<String, PathBuf>>,
    server_args: Vec<String>,
    client_env: Vec<(String, String)>,
    logs: Logs,
    dir: TempDir,
}

impl ProcessSet {
    /// Reserves ports for the initial members `m1` to `mN`, and starts nothing.
    pub fn new(binary: impl Into<PathBuf>, dir: TempDir, members: usize) -> io::Result<Self> {
        let set = Self {
            processes: Mutex::default(),
            network: None,
            addresses: Mutex::default(),
            initial_members: (1..=members).map(|n| format!("m{n}")).collect(),
            default_binary: binary.into(),
            binary_overrides: Mutex::default(),
            server_args: Vec::new(),
            client_env: Vec::new(),
            logs: Logs::new(dir.path().into()),
            dir,
        };
        for id in &set.initial_members {
            set.reserve_address(id)?;
        }
        Ok(set)
    }

    /// Puts a proxy in front of each member, for [`Self::network`]. Call it before starting any.
    pub fn add_proxies(&mut self) -> io::Result<()> {
        let network = self.network.insert(Network::new()?);
        for (id, (port, address)) in self.addresses.get_mut() {
            *address = network.expose(id, port.address())?.to_string();
        }
        Ok(())
    }

    /// Writes logs to an existing directory that outlives the set.
    pub fn set_log_dir(&mut self, dir: PathBuf) {
        self.logs = Logs::new(dir);
    }

    /// Adds arguments to every [`Self::server_command`].
    pub fn add_server_args(&mut self, args: impl IntoIterator<Item = String>) {
        self.server_args.extend(args);
    }

    /// Adds an environment variable to every worker and client command.
    pub fn add_client_env(&mut self, key: &str, value: &str) {
        self.client_env.push((key.into(), value.into()));
    }

    /// Chooses the binary for later commands of the member or worker `name`. `None` is the default binary.
    pub fn set_binary(&self, name: &str, binary: Option<&Path>) {
        match binary {
            Some(path) => self
                .binary_overrides
                .lock()
                .insert(name.into(), path.into()),
            None => self.binary_overrides.lock().remove(name),
        };
    }

    /// What [`Self::set_binary`] chose for `name`.
    pub fn binary_override(&self, name: &str) -> Option<PathBuf> {
        self.binary_overrides.lock().get(name).cloned()
    }

    fn binary(&self, name: &str) -> PathBuf {
        self.binary_override(name)
            .unwrap_or_else(|| self.default_binary.clone())
    }

    /// The ids `m1` to `mN`.
    pub fn initial_members(&self) -> &[String] {
        &self.initial_members
    }

    /// The value of `--members`.
    pub fn members_flag(&self) -> String {
        let entry = |id: &String| format!("{id}={}", self.address(id));
        Vec::from_iter(self.initial_members.iter().map(entry)).join(",")
    }

    /// Gives the member `id` a port and an address, unless it has them.
    pub fn reserve_address(&self, id: &str) -> io::Result<()> {
        let mut addresses = self.addresses.lock();
        if !addresses.contains_key(id) {
            let port = Port::reserve()?;
            let address = match &self.network {
                Some(network) => network.expose(id, port.address())?,
                None => port.address(),
            };
            addresses.insert(id.into(), (port, address.to_string()));
        }
        Ok(())
    }

    /// Gives a stopped member another address. The old port stays reserved while the result lives.
    pub fn move_member(&self, id: &str) -> io::Result<Port> {
        let (old, _) = self
            .addresses
            .lock()
            .remove(id)
            .ok_or(io::ErrorKind::NotFound)?;
        self.reserve_address(id).map(|()| old)
    }

    /// Where others call a member. Panics if it has no address.
    pub fn address(&self, id: &str) -> String {
        self.addresses.lock()[id].1.clone()
    }

    /// Where a member listens, behind its proxy if it has one. Panics if it has no address.
    pub fn listen_address(&self, id: &str) -> String {
        self.addresses.lock()[id].0.address().to_string()
    }

    /// The addresses of all members, running or not.
    pub fn endpoints(&self) -> Vec<String> {
        let addresses = self.addresses.lock();
        Vec::from_iter(addresses.values().map(|(_, address)| address.clone()))
    }

    /// The proxies, whose rules name processes. Panics without [`Self::add_proxies`].
    pub fn network(&self) -> &Network {
        self.network.as_ref().expect("the members have no proxies")
    }

    /// A file in the set's directory. A member's data directory is named after its id.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// What the processes have printed.
    pub fn logs(&self) -> &Logs {
        &self.logs
    }

    /// The `server` command for any id, with its address and data directory, but no `--members` or `--join`.
    pub fn server_command(&self, id: &str) -> io::Result<Command> {
        self.reserve_address(id)?;
        let mut command = isolated_command(self.binary(id));
        command.args(["server", "--id", id, "--listen", &self.listen_address(id)]);
        command.args(["--advertise", &self.address(id)]);
        command.arg("--data-dir").arg(self.path(id));
        command.args(&self.server_args).current_dir(&self.dir);
        Ok(command)
    }

    /// The `worker` command for the node `id`, which prints its events as JSON.
    pub fn worker_command(&self, id: &str) -> Command {
        let mut command = self.client_command(&self.binary(id));
        command.args(["worker", "--json", "--id", id]);
        command
    }

    /// A command with no arguments yet, whose environment names every member. `--endpoints` overrides that.
    pub fn client_command(&self, binary: &Path) -> Command {
        let (mut command, endpoints) = (isolated_command(binary), self.endpoints());
        if !endpoints.is_empty() {
            command.env("SHARDWRIGHT_ENDPOINTS", endpoints.join(","));
        }
        command.envs(self.client_env.clone()).current_dir(&self.dir);
        command
    }

    /// Starts one of the initial members, with the addresses as they are now.
    pub fn start_member(&self, id: &str) -> io::Result<()> {
        let mut command = self.server_command(id)?;
        command.args(["--members", &self.members_flag()]);
        self.spawn(id, command)
    }

    /// Starts any command under a name. An earlier process of that name is killed, and its logs are kept.
    pub fn spawn(&self, name: &str, mut command: Command) -> io::Result<()> {
        drop(self.remove(name));
        self.logs.capture(name, &mut command)?;
        let process = match &self.network {
            Some(network) => network.start(name, &mut command)?,
            None => Process::spawn(&mut command)?,
        };
        self.processes
            .lock()
            .insert(name.into(), (process, command));
        Ok(())
    }

    /// Starts a process again with the same command, after killing it if it still runs.
    pub fn restart(&self, name: &str) -> io::Result<()> {
        let entry = self.processes.lock().remove(name);
        let (process, command) = entry.ok_or(io::ErrorKind::NotFound)?;
        drop(process);
        self.spawn(name, command)
    }

    /// Takes a process out of the set. It is killed when the result is dropped.
    pub fn remove(&self, name: &str) -> Option<Process> {
        Some(self.processes.lock().remove(name)?.0)
    }

    /// Takes the processes that have exited out of the set.
    pub fn remove_exited(&self) -> Vec<(String, Process)> {
        let mut processes = self.processes.lock();
        let exited = processes.extract_if(.., |_, (process, _)| process.exit().is_some());
        Vec::from_iter(exited.map(|(name, (process, _))| (name, process)))
    }

    /// The names of the processes in the set, including those that have exited.
    pub fn names(&self) -> Vec<String> {
        self.processes.lock().keys().cloned().collect()
    }

    /// Calls `action` on the process `name`, if there is one. The set is locked meanwhile.
    pub fn with_process<T>(&self, name: &str, action: impl FnOnce(&Process) -> T) -> Option<T> {
        Some(action(&self.processes.lock().get(name)?.0))
    }

    /// Signals a process, but not its children.
    pub fn signal(&self, name: &str, signal: Signal) -> io::Result<()> {
        let sent = self.with_process(name, |process| process.signal(signal));
        sent.ok_or(io::ErrorKind::NotFound)?
    }

    /// How a process ended, if it has.
    pub fn exit(&self, name: &str) -> Option<Exit> {
        self.with_process(name, Process::exit)?
    }

    /// Whether the process is in the set and has not exited.
    pub fn is_running(&self, name: &str) -> bool {
        self.with_process(name, Process::exit) == Some(None)
    }
}
