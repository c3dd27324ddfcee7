//! A child process that never outlives its owner, even one that is killed.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

pub use rustix::process::Signal;
use rustix::process::{Pid, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid};

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// By itself, with this code.
    Code(i32),
    /// By this signal.
    Signal(i32),
}

/// A child in a process group of its own. Dropping it kills the whole group.
pub struct Process {
    /// Reaped only on drop, so that its id cannot be reused by another process that we would then signal.
    child: Child,
    /// A shell that kills the group when our end of its input closes, however we end.
    guard: Child,
}

impl Process {
    /// Starts `command` with no input.
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let mut child = command.stdin(Stdio::null()).process_group(0).spawn()?;
        let guard = Command::new("/bin/sh")
            .args(["-c", r#"read -r _; kill -s KILL -- "-$0""#])
            .arg(child.id().to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .inspect_err(|_| kill_and_reap(&mut child))?;
        Ok(Self { child, guard })
    }

    /// The id of the process, and of its group.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Signals the process, but not its children.
    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Signals the process and its children.
    pub fn signal_group(&self, signal: Signal) -> io::Result<()> {
        Ok(kill_process_group(Pid::from_child(&self.child), signal)?)
    }

    /// How it ended, if it has. Its files and ports are free by then.
    pub fn exit(&self) -> Option<Exit> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let status = waitid(WaitId::Pid(Pid::from_child(&self.child)), options).ok()??;
        let by_signal = status.terminating_signal().map(Exit::Signal);
        status.exit_status().map(Exit::Code).or(by_signal)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.signal_group(Signal::KILL);
        kill_and_reap(&mut self.guard);
        kill_and_reap(&mut self.child);
    }
}

fn kill_and_reap(child: &mut Child) {
    let _ = child.kill();
    let _ = child.wait();
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    /// A shell and its child, and a pipe that ends when both are gone.
    fn shell_with_child() -> (Process, io::PipeReader) {
        let (mut reader, writer) = io::pipe().unwrap();
        let mut command = Command::new("/bin/sh");
        command.args(["-c", "(sleep 20; echo alive) & echo; wait"]);
        let process = Process::spawn(command.stdout(writer)).unwrap();
        reader.read_exact(&mut [0]).unwrap();
        (process, reader)
    }

    #[test]
    fn dropping_a_process_ends_its_children() {
        let (process, output) = shell_with_child();
        assert_eq!(process.exit(), None);
        drop(process);
        assert_eq!(io::read_to_string(output).unwrap(), "");
    }

    #[test]
    fn a_frozen_process_group_is_killed_when_its_owner_dies() {
        let (mut process, output) = shell_with_child();
        process.signal_group(Signal::STOP).unwrap();
        drop(process.guard.stdin.take());
        process.guard.wait().unwrap();
        let _ = process.signal_group(Signal::CONT);
        assert_eq!(io::read_to_string(output).unwrap(), "");
    }
}
