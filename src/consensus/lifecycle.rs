//! Tracks whether the member is running, stopping or failed, and runs its background tasks. A task that fails stops the
//! member, which would otherwise go on looking healthy.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard, WaitForCancellationFutureOwned};
use tokio_util::task::TaskTracker;

use super::errors;
use crate::model::{Error, ErrorKind};
use crate::storage::panic_message;

pub(super) struct Lifecycle {
    member_id: String,
    failure: watch::Sender<Option<Error>>,
    /// A shutdown has been requested.
    stop: CancellationToken,
    /// The tasks are cancelled, and Raft has stopped or is about to.
    halted: CancellationToken,
    /// The shutdown is complete.
    closed: CancellationToken,
    tasks: TaskTracker,
}

impl Lifecycle {
    pub fn new(member_id: &str) -> Arc<Self> {
        Arc::new(Self {
            member_id: member_id.to_owned(),
            failure: watch::Sender::new(None),
            stop: CancellationToken::new(),
            halted: CancellationToken::new(),
            closed: CancellationToken::new(),
            tasks: TaskTracker::new(),
        })
    }

    pub fn is_stopping(&self) -> bool {
        self.stop.is_cancelled()
    }

    pub fn is_halted(&self) -> bool {
        self.halted.is_cancelled()
    }

    pub fn halted(&self) -> WaitForCancellationFutureOwned {
        self.halted.clone().cancelled_owned()
    }

    pub fn stop_on_drop(&self) -> DropGuard {
        self.stop.clone().drop_guard()
    }

    /// Waits for a shutdown request or a failure, cancels the tasks, and then runs `close`. After a request, and not
    /// after a failure, `drain` runs first.
    pub async fn run(&self, drain: impl Future<Output = ()>, close: impl Future<Output = ()>) {
        let _closed = self.closed.clone().drop_guard();
        tokio::select! {
            () = self.stop.cancelled() => drain.await,
            error = self.failed() => tracing::error!(%error, "consensus has stopped"),
        }
        self.halted.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        close.await;
    }

    /// Stops the member, and returns `error`. Only the first failure is recorded.
    pub fn fail(&self, error: Error) -> Error {
        self.failure.send_if_modified(|failure| {
            let first = failure.is_none() && !self.halted.is_cancelled();
            if first {
                *failure = Some(error.clone());
            }
            first
        });
        error
    }

    pub fn failure(&self) -> Option<Error> {
        self.failure.borrow().clone()
    }

    pub async fn failed(&self) -> Error {
        let _ = self.failure.subscribe().wait_for(Option::is_some).await;
        self.failure().unwrap_or_else(errors::stopped)
    }

    pub async fn shutdown(&self) {
        self.stop.cancel();
        self.closed.cancelled().await;
    }

    /// Runs `task` until it ends or the member halts.
    pub fn spawn(
        self: &Arc<Self>,
        name: &'static str,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        let this = self.clone();
        let run = async move { this.fail_on_panic(name, task).await };
        self.tasks
            .spawn(self.halted.clone().run_until_cancelled_owned(run));
    }

    /// Like [`Self::spawn`], but the member also fails if `task` returns before it halts.
    pub fn spawn_loop(
        self: &Arc<Self>,
        name: &'static str,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        let (this, halted) = (self.clone(), self.halted.clone());
        self.spawn(name, this.supervised(name, halted, task));
    }

    /// Runs `task`, which may return only once `stop` is cancelled.
    pub async fn supervised(
        self: Arc<Self>,
        name: &'static str,
        stop: CancellationToken,
        task: impl Future<Output = ()>,
    ) {
        self.fail_on_panic(name, task).await;
        if !stop.is_cancelled() {
            self.fail_on_task(name, "returned");
        }
    }

    async fn fail_on_panic(&self, name: &str, task: impl Future<Output = ()>) {
        if let Err(panic) = AssertUnwindSafe(task).catch_unwind().await {
            self.fail_on_task(name, &format!("panicked ({})", panic_message(&*panic)));
        }
    }

    fn fail_on_task(&self, name: &str, what_happened: &str) {
        let message = format!(
            "member {} has stopped, because its {name} {what_happened}; start it again, and report this as a bug",
            self.member_id
        );
        self.fail(Error::new(ErrorKind::Internal, message));
    }
}
