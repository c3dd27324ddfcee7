//! A cluster's processes by name: starting, signalling, and reading what they print.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use shardwright::testbed::{Exit, Process, Signal};

use super::{Cluster, Event, Words, eventually};

const LOG_LINES_SHOWN: usize = 40;

pub(super) struct Entry {
    command: Command,
    process: Process,
}

impl Cluster {
    /// Starts a worker whose node is `id`, without waiting for it to join.
    pub fn worker(&self, id: &str, args: impl Words) {
        let mut command = self.command(["worker", "--json", "--id", id]);
        command.args(args.words());
        self.spawn(id, command);
    }

    /// Starts anything under a name, such as a `--watch` command. An earlier process of that
    /// name is killed, and its output is kept.
    pub fn spawn(&self, name: &str, mut command: Command) {
        let append = |path| File::options().create(true).append(true).open(path);
        command.stdout(append(self.file(name, "out")).unwrap());
        command.stderr(append(self.file(name, "log")).unwrap());
        let mut processes = self.processes.lock();
        processes.remove(name);
        let process = match &self.network {
            Some(network) => network.start(name, &mut command),
            None => Process::spawn(&mut command),
        };
        let process = process.unwrap();
        processes.insert(name.into(), Entry { command, process });
    }

    /// Starts it again as before, after killing it if it still runs.
    pub fn restart(&self, name: &str) {
        let Entry { command, process } = self.processes.lock().remove(name).expect(name);
        drop(process);
        self.spawn(name, command);
    }

    /// Signals the process, but not its children.
    pub fn signal(&self, name: &str, signal: Signal) {
        self.processes.lock()[name].process.signal(signal).unwrap();
    }

    /// `kill -9`, and waits until it is gone.
    pub fn kill(&self, name: &str) {
        self.signal(name, Signal::KILL);
        self.wait_for_exit(name);
    }

    /// SIGTERM, and waits for exit code 0.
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

    pub fn is_running(&self, name: &str) -> bool {
        let processes = self.processes.lock();
        processes
            .get(name)
            .is_some_and(|entry| entry.process.exit().is_none())
    }

    #[track_caller]
    pub fn wait_for_exit(&self, name: &str) -> Exit {
        eventually(&format!("{name} to exit"), || {
            self.processes.lock()[name].process.exit()
        })
    }

    /// The whole lines of its standard output so far, over all its runs.
    pub fn output(&self, name: &str) -> String {
        let mut text = self.read(name, "out");
        text.truncate(text.rfind('\n').map_or(0, |end| end + 1));
        text
    }

    /// Its standard error so far, over all its runs.
    pub fn log(&self, name: &str) -> String {
        self.read(name, "log")
    }

    /// A worker's events so far, over all its runs.
    pub fn events(&self, name: &str) -> Vec<Event> {
        let parse = |line| serde_json::from_str(line).expect(line);
        self.output(name).lines().map(parse).collect()
    }

    fn file(&self, name: &str, extension: &str) -> PathBuf {
        self.path(&format!("{name}.{extension}"))
    }

    fn read(&self, name: &str, extension: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.file(name, extension)).unwrap()).into_owned()
    }
}

impl Drop for Cluster {
    /// Shows the logs of a failed test, and fails one in which any process panicked.
    fn drop(&mut self) {
        let processes = std::mem::take(self.processes.get_mut());
        let panicked = processes
            .keys()
            .find(|name| self.log(name).contains(" panicked at "));
        if !std::thread::panicking() && panicked.is_none() {
            return;
        }
        for (name, entry) in &processes {
            eprintln!("--- {name}, exit {:?}", entry.process.exit());
            for text in [self.log(name), self.output(name)] {
                let earlier = text.lines().count().saturating_sub(LOG_LINES_SHOWN);
                text.lines().skip(earlier).for_each(|l| eprintln!("{l}"));
            }
        }
        assert!(std::thread::panicking(), "{panicked:?} panicked");
    }
}
