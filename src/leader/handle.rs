//! The handle through which the rest of a member uses the leader.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::core::{LeaderView, Metrics};
use super::driver;
use super::leader_term::Request;
use super::streams::{self, Attachment, not_leading};
use super::telemetry::Telemetry;
use crate::consensus::Consensus;
use crate::model::Error;
use crate::model::protocol::{Hello, Usage};
use crate::state::placement::NodeId;

/// Requests that may be queued. Further callers wait.
const REQUESTS: usize = 1024;

/// Runs the leader's work in each term in which this member leads. Clones are cheap, and dropping
/// the last one stops it.
#[derive(Clone)]
pub(crate) struct Leader {
    requests: mpsc::Sender<Request>,
    telemetry: Arc<Telemetry>,
    stop: CancellationToken,
    tasks: TaskTracker,
    _stop_on_drop: Arc<DropGuard>,
}

impl Leader {
    pub fn start(consensus: Consensus) -> Self {
        let (requests, inbox) = mpsc::channel(REQUESTS);
        let (stop, tasks) = (CancellationToken::new(), TaskTracker::new());
        let telemetry = Arc::<Telemetry>::default();
        let run = driver::run(consensus.clone(), inbox, telemetry.clone(), tasks.clone());
        let run = consensus.supervised("leader loop", &stop, run);
        tasks.spawn(stop.clone().run_until_cancelled_owned(run));
        tasks.close();
        let _stop_on_drop = Arc::new(stop.clone().drop_guard());
        Self {
            requests,
            telemetry,
            stop,
            tasks,
            _stop_on_drop,
        }
    }

    /// `Unavailable` if this member does not lead. Other refusals come as the stream's only item.
    pub async fn attach(&self, hello: Hello) -> Result<Attachment, Error> {
        let (leader_side, attachment) = streams::channels();
        let request = |accepted| Request::Attach(Box::new(hello), leader_side, accepted);
        self.call(request).await?;
        Ok(attachment)
    }

    /// The cluster as of a moment after the call. `Unavailable` unless this member leads a quorum.
    pub async fn view(&self) -> Result<Arc<LeaderView>, Error> {
        self.call(Request::View).await?
    }

    /// Queues reports of a node's load, or counts refused ones. `Unavailable` if this member does not lead.
    pub async fn report_usage(&self, node: Option<NodeId>, usage: Usage) -> Result<(), Error> {
        self.call(|accepted| Request::Usage(node, usage, accepted))
            .await
    }

    pub fn metrics(&self) -> Metrics {
        self.telemetry.metrics().clone()
    }

    /// Rises at least every 250 ms while the loop runs, whether or not this member leads. It stops
    /// rising while the loop is blocked, or the planner has hung.
    pub fn progress(&self) -> u64 {
        self.telemetry.progress()
    }

    /// Ends every stream, and waits for the planner to return. It may be called more than once.
    pub async fn shutdown(&self) {
        self.stop.cancel();
        self.tasks.wait().await;
    }

    /// The driver refuses a request by dropping it.
    async fn call<T>(&self, make: impl FnOnce(oneshot::Sender<T>) -> Request) -> Result<T, Error> {
        let (reply, response) = oneshot::channel();
        let sent = self.requests.send(make(reply)).await;
        sent.map_err(|_| not_leading())?;
        response.await.map_err(|_| not_leading())
    }
}
