//! Keeps the `--exec` command running for one owned channel, each time under a new [guard](super::guard).

use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{fmt, io};

use futures::TryFutureExt;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{ChildStdin, ChildStdout, Command};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::environment::Environment;
use super::guard::{COMMAND_VARIABLE, Deadlines, READY_FD, READY_VARIABLE, Report};
use super::meter::Meter;
use crate::client::Checkpoint;
use crate::worker::Ownership;

const MIN_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(10);
/// The minimum time left for a SIGKILL to take effect before the lease ends.
const MIN_KILL_MARGIN: Duration = Duration::from_millis(75);
/// The most time left for that during a release with a timeout.
const RELEASE_KILL_MARGIN: Duration = Duration::from_millis(200);
/// The assignment fails at this many crashes in a row. Exit status 0, a new checkpoint, or a run longer than
/// [`MAX_BACKOFF`] starts the count again.
const CRASHES_TO_FAIL: u32 = 3;
/// A child that does not say when it is ready counts as ready once it has run this long, so that one which cannot
/// start is never routed to.
const ASSUME_READY_AFTER: Duration = Duration::from_millis(250);

/// Reports the result of the child's start to the waiting load. `None` once that is done.
type Startup = Option<oneshot::Sender<Result<(), String>>>;

/// The ownership's release timeout that gives a child all of `timeout`, and still has it killed before the ownership ends.
pub(super) fn release_timeout_for_kill(timeout: Duration) -> Duration {
    timeout.saturating_add(2 * RELEASE_KILL_MARGIN)
}

pub(super) struct Child {
    stop: CancellationToken,
    supervisor: JoinHandle<()>,
}

impl Child {
    /// Starts supervising the child. The future resolves when the child is ready, or fails if it keeps crashing. If it
    /// keeps crashing later, the ownership is failed.
    pub fn start(
        command: String,
        signals_ready: bool,
        release_timeout: Option<Duration>,
        environment: Environment,
        ownership: Ownership,
        meter: Meter,
    ) -> (Self, impl Future<Output = Result<(), String>>) {
        let stop = CancellationToken::new();
        let (startup, outcome) = oneshot::channel();
        let supervisor = ChildSupervisor {
            command,
            signals_ready,
            release_timeout,
            environment,
            ownership,
            meter,
            stop: stop.clone(),
        };
        let supervisor = tokio::spawn(supervisor.run(Some(startup)));
        let ended = |_| Err("the ownership ended before the child was ready".to_owned());
        (Self { stop, supervisor }, outcome.unwrap_or_else(ended))
    }

    /// Returns once the child and all that it started are gone.
    pub async fn stop(self) {
        self.stop.cancel();
        let _ = self.supervisor.await;
    }
}

/// How one run of the child ended.
#[derive(Debug, thiserror::Error)]
enum RunResult {
    #[error("ended ({0})")]
    Exited(ExitStatus),
    #[error("was stopped, as the lease was about to end")]
    Stopped,
    #[error("lost its guard process")]
    LostGuard,
    #[error("could not be started: {0}")]
    NotStarted(io::Error),
}

struct ChildSupervisor {
    command: String,
    signals_ready: bool,
    /// Without one, a child that is stopped has what is left of the lease.
    release_timeout: Option<Duration>,
    environment: Environment,
    ownership: Ownership,
    meter: Meter,
    stop: CancellationToken,
}

impl ChildSupervisor {
    async fn run(mut self, mut startup: Startup) {
        let (mut pause, mut crashes) = (MIN_BACKOFF, 0);
        loop {
            let started = Instant::now();
            let end = self
                .run_once(&mut startup)
                .await
                .unwrap_or_else(RunResult::NotStarted);
            if self.stop.is_cancelled() || !self.ownership.is_live() {
                return;
            }
            match end {
                _ if started.elapsed() > MAX_BACKOFF => (pause, crashes) = (MIN_BACKOFF, 0),
                RunResult::Exited(status) if status.success() => {
                    crashes = 0;
                    self.assume_ready(&mut startup);
                }
                RunResult::Stopped => {}
                _ => crashes += 1,
            }
            if crashes >= CRASHES_TO_FAIL && !self.has_committed().await {
                return self.fail(&end, startup);
            }
            self.warn(format_args!("the child {end}; restarting it in {pause:?}"));
            // The child may have committed since it started, so restart it from the latest checkpoint.
            let Some(checkpoint) = self.checkpoint_after(&mut pause).await else {
                return;
            };
            let assignment = &mut self.environment.assignment;
            // The channel's own commit replaces what it inherited, even if it has the same bytes.
            if checkpoint.version != assignment.version {
                (assignment.succeeds, assignment.inherited) = Default::default();
            }
            if checkpoint.data != assignment.checkpoint {
                assignment.checkpoint = checkpoint.data;
                crashes = 0;
                self.assume_ready(&mut startup);
            }
        }
    }

    /// Reports the child as ready, unless it is expected to signal that itself.
    fn assume_ready(&self, startup: &mut Startup) {
        if !self.signals_ready {
            report_ready(startup);
        }
    }

    fn fail(&self, end: &RunResult, startup: Startup) {
        let error = format!(
            "the child {end}, {CRASHES_TO_FAIL} times in a row; its output is in the worker's log"
        );
        // The library logs a load that fails.
        if startup.is_none_or(|load| load.send(Err(error.clone())).is_err()) {
            self.warn(format_args!("{error}; releasing the channel"));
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

    /// Sleeps for `pause`, doubles it, and reads the checkpoint. `None` if the child should stop.
    async fn checkpoint_after(&self, pause: &mut Duration) -> Option<Checkpoint> {
        let Environment {
            client, assignment, ..
        } = &self.environment;
        loop {
            let refresh = async {
                tokio::time::sleep(*pause).await;
                client
                    .checkpoint(&assignment.collection, assignment.channel)
                    .await
            };
            let latest = self.stop.run_until_cancelled(refresh).await?;
            *pause = MAX_BACKOFF.min(*pause * 2);
            match latest {
                Ok(checkpoint) => return Some(checkpoint),
                Err(error) => {
                    tracing::warn!(%error, "can't read the checkpoint to restart a child from")
                }
            }
        }
    }

    async fn run_once(&self, startup: &mut Startup) -> io::Result<RunResult> {
        let mut guard = self.guard_command()?.spawn()?;
        let (guard_input, reports) = guard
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
            () = self.send_deadlines(guard_input, origin) => None,
            () = self.meter.run(guard.id(), &self.ownership) => None,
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
        Ok(RunResult::LostGuard)
    }

    /// Reads the guard's reports until the child has ended. `None` if the guard stops reporting first.
    async fn watch(
        &self,
        reports: &mut Lines<BufReader<ChildStdout>>,
        group: &mut Option<Pid>,
        startup: &mut Startup,
    ) -> Option<RunResult> {
        loop {
            let starting = group.is_some() && startup.is_some() && !self.signals_ready;
            let report = tokio::select! {
                biased;
                line = reports.next_line() => Report::from_line(&line.ok()??)?,
                () = tokio::time::sleep(ASSUME_READY_AFTER), if starting => Report::Ready,
            };
            match report {
                Report::Listening => {}
                Report::Started(id) => *group = Some(id),
                Report::Ready => report_ready(startup),
                Report::Exited(status) => return Some(RunResult::Exited(status)),
                Report::Stopped => return Some(RunResult::Stopped),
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
        // Use another name and process group, so that signals sent to the worker by name or group do not reach the
        // guard.
        command.arg0("exec-guard").arg("guard").process_group(0);
        command
            .env(COMMAND_VARIABLE, &self.command)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        self.environment.apply(&mut command);
        if self.signals_ready {
            command.env(READY_VARIABLE, READY_FD);
        }
        Ok(command)
    }

    /// Sends the guard new deadlines at each lease renewal, through a release too if that has a timeout, and then closes
    /// the pipe. Returns once the guard should have killed the child.
    async fn send_deadlines(&self, mut guard_input: ChildStdin, origin: Instant) {
        let mut overdue = Instant::now();
        let mut until = self.ownership.live_until();
        let mut release_ends = None;
        while let Some(end) = until {
            if self.stop.is_cancelled() && release_ends.is_none() {
                let Some(timeout) = self.release_timeout else {
                    break;
                };
                // The guard's deadlines come a little early, which must not shorten the timeout.
                release_ends = Some((origin.elapsed() + MIN_KILL_MARGIN).saturating_add(timeout));
            }
            let mut margin =
                MIN_KILL_MARGIN.max(end.saturating_duration_since(Instant::now()) / 10);
            let left = end.saturating_duration_since(origin);
            let deadlines = match release_ends {
                None => Deadlines {
                    terminate: left.saturating_sub(2 * margin),
                    kill: left.saturating_sub(margin),
                },
                Some(release_ends) => {
                    margin = margin.min(RELEASE_KILL_MARGIN);
                    Deadlines::releasing(left.saturating_sub(margin).min(release_ends))
                }
            };
            if guard_input
                .write_all(deadlines.to_line().as_bytes())
                .await
                .is_err()
            {
                break;
            }
            overdue = end - margin / 2;
            let renewal = tokio::time::timeout_at(overdue.into(), self.ownership.moved_from(end));
            until = tokio::select! {
                renewed = renewal => renewed.ok().flatten(),
                () = self.stop.cancelled(), if release_ends.is_none() => self.ownership.live_until(),
            };
        }
        drop(guard_input);
        tokio::time::sleep_until(overdue.into()).await;
    }
}

fn report_ready(startup: &mut Startup) {
    if let Some(load) = startup.take() {
        let _ = load.send(Ok(()));
    }
}
