//! Keeps the `--exec` command running for one owned channel, each time under a new [guard](super::guard).

use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{ChildStdin, ChildStdout, Command};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::environment::Environment;
use super::guard::{COMMAND_VARIABLE, Deadlines};
use crate::worker::Ownership;

const FIRST_RESTART: Duration = Duration::from_millis(100);
const LONGEST_RESTART: Duration = Duration::from_secs(10);
/// The least time that a SIGKILL is given to take effect.
const LEAST_MARGIN: Duration = Duration::from_millis(75);

pub(super) struct Child {
    stop: CancellationToken,
    keeper: JoinHandle<()>,
}

impl Child {
    pub fn keep(command: String, environment: Environment, ownership: Ownership) -> Self {
        let stop = CancellationToken::new();
        let keeper = Keeper {
            command,
            environment,
            ownership,
            stop: stop.clone(),
        };
        Self {
            stop,
            keeper: tokio::spawn(keeper.run()),
        }
    }

    /// Returns once the child and all that it started are gone.
    pub async fn stop(self) {
        self.stop.cancel();
        let _ = self.keeper.await;
    }
}

struct Keeper {
    command: String,
    environment: Environment,
    ownership: Ownership,
    stop: CancellationToken,
}

impl Keeper {
    async fn run(mut self) {
        let mut pause = FIRST_RESTART;
        loop {
            let started = Instant::now();
            let cause = self
                .run_once()
                .await
                .unwrap_or_else(|error| format!("could not be started: {error}"));
            if self.stop.is_cancelled() || !self.ownership.is_live() {
                return;
            }
            if started.elapsed() > LONGEST_RESTART {
                pause = FIRST_RESTART;
            }
            let Environment {
                node, assignment, ..
            } = &self.environment;
            let (collection, channel) = (&assignment.collection, assignment.channel);
            tracing::warn!(
                node,
                collection,
                channel,
                "the child {cause}; restarting it in {pause:?}"
            );
            // It may have committed since it was started, and must not go back to before that.
            loop {
                let refresh = async {
                    tokio::time::sleep(pause).await;
                    self.ownership.checkpoint().await
                };
                let Some(latest) = self.stop.run_until_cancelled(refresh).await else {
                    return;
                };
                pause = LONGEST_RESTART.min(pause * 2);
                match latest {
                    Ok(checkpoint) => break self.environment.assignment.checkpoint = checkpoint,
                    Err(error) => {
                        tracing::warn!(%error, "can't read the checkpoint to restart a child from")
                    }
                }
            }
        }
    }

    /// Says how the child ended.
    async fn run_once(&self) -> io::Result<String> {
        let mut guard = self.guard_command()?.spawn()?;
        let (orders, answers) = guard
            .stdin
            .take()
            .zip(guard.stdout.take())
            .ok_or(io::ErrorKind::BrokenPipe)?;
        let mut answers = BufReader::new(answers).lines();
        answers.next_line().await?;
        // The guard's clock began before this, so deadlines counted from here come early, never late.
        let origin = Instant::now();
        let mut group = None;
        let ended = tokio::select! {
            ended = watch(&mut answers, &mut group) => ended,
            () = self.send_deadlines(orders, origin) => None,
        };
        if let Some(cause) = ended {
            guard.wait().await?;
            return Ok(cause);
        }
        // The guard is dead, or is itself frozen.
        if let Some(group) = group {
            let _ = kill_process_group(group, Signal::KILL);
        }
        guard.kill().await?;
        Ok("lost its guard".to_owned())
    }

    fn guard_command(&self) -> io::Result<Command> {
        // The link still works after an upgrade has replaced the file.
        let program = if cfg!(target_os = "linux") {
            PathBuf::from("/proc/self/exe")
        } else {
            std::env::current_exe()?
        };
        let mut command = Command::new(program);
        // Another name and another group, so that what is aimed at the worker misses the guard.
        command.arg0("exec-guard").arg("guard").process_group(0);
        command
            .env(COMMAND_VARIABLE, &self.command)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        self.environment.apply(&mut command);
        Ok(command)
    }

    /// Passes each renewal on, closes the pipe when the child is to stop, and returns when the guard is overdue.
    async fn send_deadlines(&self, mut orders: ChildStdin, origin: Instant) {
        let mut overdue = Instant::now();
        let mut until = self.ownership.live_until();
        while let Some(end) = until.filter(|_| !self.stop.is_cancelled()) {
            let margin = LEAST_MARGIN.max(end.saturating_duration_since(Instant::now()) / 10);
            let left = end.saturating_duration_since(origin);
            let deadlines = Deadlines {
                terminate: left.saturating_sub(2 * margin),
                kill: left.saturating_sub(margin),
            };
            if orders
                .write_all(deadlines.to_line().as_bytes())
                .await
                .is_err()
            {
                break;
            }
            overdue = end - margin / 2;
            let renewal = tokio::time::timeout_at(overdue.into(), self.ownership.moved_from(end));
            until = self
                .stop
                .run_until_cancelled(renewal)
                .await
                .and_then(Result::ok)
                .flatten();
        }
        drop(orders);
        tokio::time::sleep_until(overdue.into()).await;
    }
}

/// Reads the child's process group, and then how it ended.
async fn watch(
    answers: &mut Lines<BufReader<ChildStdout>>,
    group: &mut Option<Pid>,
) -> Option<String> {
    loop {
        let line = answers.next_line().await.ok()??;
        match line.parse() {
            Ok(id) => *group = Pid::from_raw(id),
            Err(_) => return Some(line),
        }
    }
}
