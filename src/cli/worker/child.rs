//! Keeps the `--exec` command running for one owned channel, each time under a new [guard](super::guard).

use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{fmt, io};

use bytes::Bytes;
use futures::TryFutureExt;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{ChildStdin, ChildStdout, Command};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::environment::Environment;
use super::guard::{COMMAND_VARIABLE, Deadlines, READY_FD, READY_VARIABLE, Report};
use crate::worker::Ownership;

const FIRST_RESTART: Duration = Duration::from_millis(100);
const LONGEST_RESTART: Duration = Duration::from_secs(10);
/// The least time that a SIGKILL is given to take effect.
const LEAST_MARGIN: Duration = Duration::from_millis(75);
/// The assignment fails at this many crashes in a row. Exit status 0, a new checkpoint, or a run longer than
/// [`LONGEST_RESTART`] starts the count again.
const CRASHES_TO_FAIL: u32 = 3;
/// A child that does not say when it is ready counts as ready once it has run this long, so that one which cannot
/// start is never routed to.
const ASSUME_READY_AFTER: Duration = Duration::from_millis(250);

/// Where the load that waits for the child is told its outcome. `None` once it has been.
type Startup = Option<oneshot::Sender<Result<(), String>>>;

pub(super) struct Child {
    stop: CancellationToken,
    keeper: JoinHandle<()>,
}

impl Child {
    /// Also returns the outcome of the start-up: the child is ready, or it keeps crashing. If it does so later, the
    /// ownership is failed.
    pub fn keep(
        command: String,
        says_ready: bool,
        environment: Environment,
        ownership: Ownership,
    ) -> (Self, impl Future<Output = Result<(), String>>) {
        let stop = CancellationToken::new();
        let (startup, outcome) = oneshot::channel();
        let keeper = Keeper {
            command,
            says_ready,
            environment,
            ownership,
            stop: stop.clone(),
        };
        let keeper = tokio::spawn(keeper.run(Some(startup)));
        let ended = |_| Err("the ownership ended before the child was ready".to_owned());
        (Self { stop, keeper }, outcome.unwrap_or_else(ended))
    }

    /// Returns once the child and all that it started are gone.
    pub async fn stop(self) {
        self.stop.cancel();
        let _ = self.keeper.await;
    }
}

/// How one run of the child ended.
#[derive(Debug, thiserror::Error)]
enum End {
    #[error("ended ({0})")]
    Exited(ExitStatus),
    #[error("was stopped, as the lease was about to end")]
    Stopped,
    #[error("lost its guard")]
    LostGuard,
    #[error("could not be started: {0}")]
    NotStarted(io::Error),
}

struct Keeper {
    command: String,
    says_ready: bool,
    environment: Environment,
    ownership: Ownership,
    stop: CancellationToken,
}

impl Keeper {
    async fn run(mut self, mut startup: Startup) {
        let (mut pause, mut crashes) = (FIRST_RESTART, 0);
        loop {
            let started = Instant::now();
            let end = self
                .run_once(&mut startup)
                .await
                .unwrap_or_else(End::NotStarted);
            if self.stop.is_cancelled() || !self.ownership.is_live() {
                return;
            }
            match end {
                _ if started.elapsed() > LONGEST_RESTART => (pause, crashes) = (FIRST_RESTART, 0),
                End::Exited(status) if status.success() => {
                    crashes = 0;
                    self.assume_ready(&mut startup);
                }
                End::Stopped => {}
                _ => crashes += 1,
            }
            if crashes >= CRASHES_TO_FAIL && !self.has_committed().await {
                return self.fail(&end, startup);
            }
            self.warn(format_args!("the child {end}; restarting it in {pause:?}"));
            // It may have committed since it was started, and must not go back to before that.
            let Some(checkpoint) = self.checkpoint_after(&mut pause).await else {
                return;
            };
            if checkpoint != self.environment.assignment.checkpoint {
                self.environment.assignment.checkpoint = checkpoint;
                crashes = 0;
                self.assume_ready(&mut startup);
            }
        }
    }

    /// Takes a sign of life for readiness, unless the child says when it is ready.
    fn assume_ready(&self, startup: &mut Startup) {
        if !self.says_ready {
            report_ready(startup);
        }
    }

    fn fail(&self, end: &End, startup: Startup) {
        let error = format!(
            "the child {end}, {CRASHES_TO_FAIL} times in a row; its output is in the worker's log"
        );
        // The library logs a load that fails.
        if startup.is_none_or(|load| load.send(Err(error.clone())).is_err()) {
            self.warn(format_args!("{error}; giving the channel up"));
            self.ownership.fail(error);
        }
    }

    fn warn(&self, message: fmt::Arguments) {
        let Environment {
            node, assignment, ..
        } = &self.environment;
        let (collection, channel) = (&assignment.collection, assignment.channel);
        tracing::warn!(node, collection, channel, "{message}");
    }

    /// Whether the checkpoint is known to have moved since the child was last started.
    async fn has_committed(&self) -> bool {
        let latest = self.stop.run_until_cancelled(self.ownership.checkpoint());
        matches!(latest.await, Some(Ok(latest)) if latest != self.environment.assignment.checkpoint)
    }

    /// Waits out the pause, doubles it, and reads the checkpoint. `None` if the child is to stop.
    async fn checkpoint_after(&self, pause: &mut Duration) -> Option<Bytes> {
        loop {
            let refresh = async {
                tokio::time::sleep(*pause).await;
                self.ownership.checkpoint().await
            };
            let latest = self.stop.run_until_cancelled(refresh).await?;
            *pause = LONGEST_RESTART.min(*pause * 2);
            match latest {
                Ok(checkpoint) => return Some(checkpoint),
                Err(error) => {
                    tracing::warn!(%error, "can't read the checkpoint to restart a child from")
                }
            }
        }
    }

    async fn run_once(&self, startup: &mut Startup) -> io::Result<End> {
        let mut guard = self.guard_command()?.spawn()?;
        let (orders, reports) = guard
            .stdin
            .take()
            .zip(guard.stdout.take())
            .ok_or(io::ErrorKind::BrokenPipe)?;
        let mut reports = BufReader::new(reports).lines();
        reports.next_line().await?;
        // The guard's clock began before this, so deadlines counted from here come early, never late.
        let origin = Instant::now();
        let mut group = None;
        let ended = tokio::select! {
            ended = self.watch(&mut reports, &mut group, startup) => ended,
            () = self.send_deadlines(orders, origin) => None,
        };
        if let Some(end) = ended {
            guard.wait().await?;
            return Ok(end);
        }
        // The guard is dead, or is itself frozen.
        if let Some(group) = group {
            let _ = kill_process_group(group, Signal::KILL);
        }
        guard.kill().await?;
        Ok(End::LostGuard)
    }

    /// Follows the guard's reports until the child has ended. `None` if they end first.
    async fn watch(
        &self,
        reports: &mut Lines<BufReader<ChildStdout>>,
        group: &mut Option<Pid>,
        startup: &mut Startup,
    ) -> Option<End> {
        loop {
            let starting = group.is_some() && startup.is_some() && !self.says_ready;
            let report = tokio::select! {
                biased;
                line = reports.next_line() => Report::from_line(&line.ok()??)?,
                () = tokio::time::sleep(ASSUME_READY_AFTER), if starting => Report::Ready,
            };
            match report {
                Report::Listening => {}
                Report::Started(id) => *group = Some(id),
                Report::Ready => report_ready(startup),
                Report::Exited(status) => return Some(End::Exited(status)),
                Report::Stopped => return Some(End::Stopped),
            }
        }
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
        if self.says_ready {
            command.env(READY_VARIABLE, READY_FD);
        }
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

fn report_ready(startup: &mut Startup) {
    if let Some(load) = startup.take() {
        let _ = load.send(Ok(()));
    }
}
