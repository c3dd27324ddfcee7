//! The handle through which the rest of a member uses the leader.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::shell::{Request, Shell, not_leading};
use super::streams::Ends;
use super::{LeaderView, Metrics};
use crate::consensus::Consensus;
use crate::model::Error;
use crate::model::protocol::{Hello, LeaderMessage, NodeMessage};

/// Further callers wait.
const REQUESTS: usize = 1024;

/// Does the leader's duties in each term in which this member leads. Clones are cheap, and dropping
/// the last one stops it.
#[derive(Clone)]
pub(crate) struct Leader {
    requests: mpsc::Sender<Request>,
    metrics: Arc<Mutex<Metrics>>,
    progress: Arc<AtomicU64>,
    stop: CancellationToken,
    tasks: TaskTracker,
    _stop_on_drop: Arc<DropGuard>,
}

/// One node's stream. Dropping either half ends it.
pub(crate) struct Attachment {
    /// For what the node sends after its hello.
    pub to_leader: mpsc::Sender<NodeMessage>,
    /// It ends without an error only after a goodbye or a dismissal. An error is the last item.
    pub to_node: mpsc::Receiver<Result<LeaderMessage, Error>>,
}

impl Leader {
    pub fn start(consensus: Consensus) -> Self {
        let (requests, inbox) = mpsc::channel(REQUESTS);
        let (metrics, stop, tasks) = (Arc::default(), CancellationToken::new(), TaskTracker::new());
        let progress = Arc::default();
        let shell = Shell::new(
            consensus.clone(),
            inbox,
            Arc::clone(&metrics),
            Arc::clone(&progress),
            tasks.clone(),
        );
        let run = consensus.supervised("leader loop", &stop, shell.run());
        tasks.spawn(stop.clone().run_until_cancelled_owned(run));
        tasks.close();
        let _stop_on_drop = Arc::new(stop.clone().drop_guard());
        Self {
            requests,
            metrics,
            progress,
            stop,
            tasks,
            _stop_on_drop,
        }
    }

    /// `Unavailable` if this member does not lead. Other refusals come as the stream's only item.
    pub async fn attach(&self, hello: Hello) -> Result<Attachment, Error> {
        let (ends, attachment) = Ends::new();
        self.ask(|taken| Request::Attach(Box::new(hello), ends, taken))
            .await?;
        Ok(attachment)
    }

    /// The cluster as of a moment after the call. `Unavailable` unless this member leads a quorum.
    pub async fn view(&self) -> Result<Arc<LeaderView>, Error> {
        self.ask(Request::View).await?
    }

    pub fn metrics(&self) -> Metrics {
        self.metrics.lock().clone()
    }

    /// Rises at least every 250 ms while the loop runs, whether or not this member leads. It stands
    /// still while the loop is blocked, or the planner has hung.
    pub fn progress(&self) -> u64 {
        self.progress.load(Relaxed)
    }

    /// Ends every stream, and waits for the planner to return. It may be called more than once.
    pub async fn shutdown(&self) {
        self.stop.cancel();
        self.tasks.wait().await;
    }

    /// The shell refuses a request by dropping it.
    async fn ask<T>(
        &self,
        request: impl FnOnce(oneshot::Sender<T>) -> Request,
    ) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        self.requests
            .send(request(reply))
            .await
            .map_err(|_| not_leading())?;
        answer.await.map_err(|_| not_leading())
    }
}
