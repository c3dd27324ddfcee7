//! The process between a worker and its `--exec` child. It ends the child, and all that the child has started, before
//! the lease ends, which a worker that is frozen or killed can't do.
//!
//! It prints `ready`, reads [`Deadlines`] from standard input, starts the child at the first, and prints the child's
//! id. The end of its input asks it to stop. Last, when nothing is left, it prints how the child ended.

use std::io::{self, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, wait};

use crate::cli::signals::Stop;

pub(super) const COMMAND_VARIABLE: &str = "SHARDWRIGHT_GUARDED_COMMAND";

/// Both count from the guard's start.
#[derive(Clone, Copy)]
pub(super) struct Deadlines {
    pub terminate: Duration,
    pub kill: Duration,
}

impl Deadlines {
    pub fn to_line(self) -> String {
        format!("{} {}\n", self.terminate.as_millis(), self.kill.as_millis())
    }

    fn from_line(line: &str) -> Option<Self> {
        let millis = |text: &str| text.parse().ok().map(Duration::from_millis);
        let (terminate, kill) = line.split_once(' ')?;
        Some(Self {
            terminate: millis(terminate)?,
            kill: millis(kill)?,
        })
    }
}

enum News {
    Renewed(Deadlines),
    InputEnded,
    ChildEnded(ExitStatus),
    AllEnded,
}

pub(in crate::cli) fn run() -> Result<()> {
    let command =
        std::env::var_os(COMMAND_VARIABLE).context("only `worker --exec` runs this command")?;
    // A service manager signals every process at once, and the guard must outlast the child.
    let _ignored = Stop::listen()?;
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    let origin = Instant::now();
    say("ready");

    let (sender, news) = mpsc::sync_channel(16);
    let input = sender.clone();
    thread::spawn(move || read_deadlines(&input));
    let deadlines = match news.recv() {
        Ok(News::Renewed(deadlines)) if origin.elapsed() < deadlines.terminate => deadlines,
        _ => {
            say("was not started so close to the end of the lease");
            return Ok(());
        }
    };
    let mut shell = Command::new("/bin/sh");
    shell
        .arg("-c")
        .arg(command)
        .env_remove(COMMAND_VARIABLE)
        .stdin(Stdio::null())
        .stdout(io::stderr());
    let child = Pid::from_child(
        &shell
            .process_group(0)
            .spawn()
            .context("can't start /bin/sh")?,
    );
    say(child.as_raw_nonzero());
    thread::spawn(move || reap(child, &sender));

    let status = supervise(child, deadlines, origin, &news);
    let _ = kill_process_group(child, Signal::KILL);
    kill_strays(&news);
    match status {
        Some(status) => say(format_args!("ended ({status})")),
        None => say("was stopped, as the lease was about to end"),
    }
    Ok(())
}

/// Returns when it is time for SIGKILL; with the child's status if it ended unasked.
fn supervise(
    child: Pid,
    mut deadlines: Deadlines,
    origin: Instant,
    news: &Receiver<News>,
) -> Option<ExitStatus> {
    let next = |deadline: Duration| {
        news.recv_timeout(deadline.saturating_sub(origin.elapsed()))
            .ok()
    };
    loop {
        match next(deadlines.terminate) {
            Some(News::Renewed(later)) => deadlines = later,
            Some(News::ChildEnded(status)) => return Some(status),
            _ => break,
        }
    }
    let _ = kill_process_group(child, Signal::TERM);
    // The shell may die at once, while the program under it is still saving its work.
    while !matches!(next(deadlines.kill), None | Some(News::AllEnded)) {}
    None
}

/// Kills what has left the child's group. On Linux it becomes our child when its parent dies.
fn kill_strays(news: &Receiver<News>) {
    while let Ok(list) =
        std::fs::read_to_string(format!("/proc/self/task/{}/children", std::process::id()))
    {
        let strays: Vec<_> = list
            .split_whitespace()
            .filter_map(|id| Pid::from_raw(id.parse().ok()?))
            .collect();
        let killed = strays
            .into_iter()
            .filter(|stray| kill_process(*stray, Signal::KILL).is_ok())
            .count();
        if killed == 0 {
            return;
        }
        let _ = news.recv_timeout(Duration::from_millis(1));
    }
}

fn read_deadlines(news: &SyncSender<News>) {
    for deadlines in io::stdin()
        .lines()
        .map_while(|line| Deadlines::from_line(&line.ok()?))
    {
        let _ = news.send(News::Renewed(deadlines));
    }
    let _ = news.send(News::InputEnded);
}

fn reap(child: Pid, news: &SyncSender<News>) {
    loop {
        match wait(WaitOptions::empty()) {
            Ok(Some((ended, status))) if ended == child => {
                _ = news.send(News::ChildEnded(ExitStatus::from_raw(status.as_raw())))
            }
            Ok(_) | Err(Errno::INTR) => {}
            Err(_) => break,
        }
    }
    let _ = news.send(News::AllEnded);
}

/// A dead worker doesn't listen, and the guard carries on.
fn say(line: impl std::fmt::Display) {
    let _ = writeln!(io::stdout(), "{line}");
}
