//! One run of the binary, to its end.

use std::fs::File;
use std::io::{Read, Seek};
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;
use shardwright::testbed::{Exit, Process, shielded};

use super::PATIENCE;

/// Arguments: a line that is split at spaces, or an array where an argument holds some.
pub trait Words {
    fn words(&self) -> Vec<String>;
}

impl Words for str {
    fn words(&self) -> Vec<String> {
        self.split_whitespace().map(String::from).collect()
    }
}

impl Words for String {
    fn words(&self) -> Vec<String> {
        self.as_str().words()
    }
}

impl<S: AsRef<str>> Words for [S] {
    fn words(&self) -> Vec<String> {
        self.iter().map(|word| word.as_ref().into()).collect()
    }
}

impl<S: AsRef<str>, const N: usize> Words for [S; N] {
    fn words(&self) -> Vec<String> {
        self[..].words()
    }
}

impl<S: AsRef<str>> Words for Vec<S> {
    fn words(&self) -> Vec<String> {
        self[..].words()
    }
}

impl<W: Words + ?Sized> Words for &W {
    fn words(&self) -> Vec<String> {
        (**self).words()
    }
}

/// The binary, shielded from the settings of whoever runs the tests, but for `SHARDWRIGHT_LOG`.
pub fn shardwright(args: impl Words) -> Command {
    let mut command = shielded(Command::new(env!("CARGO_BIN_EXE_shardwright")));
    command.args(args.words());
    command
}

/// Runs a command that needs no cluster.
#[track_caller]
pub fn attempt(args: impl Words) -> Outcome {
    Outcome::of(shardwright(args))
}

#[derive(Debug)]
pub struct Outcome {
    pub command: String,
    pub exit: Exit,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn of(mut command: Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        command.stdout(stdout.try_clone().unwrap());
        command.stderr(stderr.try_clone().unwrap());
        let start = Instant::now();
        let process = Process::spawn(&mut command).unwrap();
        while process.exit().is_none() && start.elapsed() < 2 * PATIENCE {
            std::thread::sleep(Duration::from_millis(3));
        }
        let args: Vec<_> = command.get_args().map(|a| a.to_string_lossy()).collect();
        let (command, stderr) = (args.join(" "), text(stderr));
        let Some(exit) = process.exit() else {
            panic!("`{command}` never ended:\n{stderr}");
        };
        Self {
            command,
            exit,
            stdout: text(stdout),
            stderr,
        }
    }

    pub fn succeeded(&self) -> bool {
        self.exit == Exit::Code(0)
    }

    /// The output of a command that must have succeeded.
    #[track_caller]
    pub fn done(self) -> String {
        let (command, stderr) = (&self.command, &self.stderr);
        assert!(self.succeeded(), "`{command}`: {:?}\n{stderr}", self.exit);
        self.stdout
    }

    /// The one JSON document of a command that must have succeeded.
    #[track_caller]
    pub fn json(self) -> Value {
        let stdout = self.done();
        serde_json::from_str(&stdout).expect(&stdout)
    }

    /// Checks for exit 1 with one line on standard error that holds `cause`, and returns the line.
    #[track_caller]
    pub fn refused(self, cause: &str) -> String {
        assert_eq!(self.exit, Exit::Code(1), "{self:#?}");
        assert_eq!(self.stderr.lines().count(), 1, "{self:#?}");
        assert!(self.stderr.contains(cause), "no {cause:?} in {self:#?}");
        self.stderr
    }

    /// Checks for exit 2 with `cause` on standard error.
    #[track_caller]
    pub fn misused(self, cause: &str) {
        assert_eq!(self.exit, Exit::Code(2), "{self:#?}");
        assert!(self.stderr.contains(cause), "no {cause:?} in {self:#?}");
    }
}

fn text(mut file: File) -> String {
    let mut bytes = Vec::new();
    file.rewind().unwrap();
    file.read_to_end(&mut bytes).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}
