//! Runs a member's tasks, and stops the member if one of them fails. Left alone, it would go on looking healthy.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use tokio_util::sync::CancellationToken;

use super::core::Core;
use crate::model::{Error, ErrorKind};
use crate::storage::panic_message;

impl Core {
    /// Runs `task` until it ends or the member halts.
    pub fn spawn(
        self: &Arc<Self>,
        name: &'static str,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        let core = self.clone();
        let run = async move { core.fail_on_panic(name, task).await };
        self.tasks
            .spawn(self.halted.clone().run_until_cancelled_owned(run));
    }

    /// The same for a task that must last as long as the member does.
    pub fn spawn_loop(
        self: &Arc<Self>,
        name: &'static str,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        let run = self.clone().supervised(name, self.halted.clone(), task);
        self.tasks
            .spawn(self.halted.clone().run_until_cancelled_owned(run));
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

    fn fail_on_task(&self, name: &str, ending: &str) {
        let message = format!(
            "member {} has stopped, because its {name} {ending}; start it again, and report this as a bug",
            self.options.id
        );
        self.fail(Error::new(ErrorKind::Internal, message));
    }
}
