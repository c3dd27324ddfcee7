//! What the fault injector and the clients of one run share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::RwLock;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::cluster::RecordedCluster;
use super::options::{CALL_TIMEOUT, CLUSTER_TIMEOUT};
use super::record::Recorder;
use crate::client::{Client, NodeInfo, NodeState};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct RunContext {
    pub cluster: RecordedCluster,
    pub recorder: Arc<Recorder>,
    pub client: Client,
    /// Cancelled when the last fault has been undone, and the clients have had responses.
    pub faults_ended: CancellationToken,
    /// Locking it for writing pauses the clients' writes.
    pub writes: RwLock<()>,
}

impl RunContext {
    /// Waits while writes are paused. Returns whether faults are still being injected.
    pub async fn may_write(&self) -> bool {
        drop(self.writes.read().await);
        !self.faults_ended.is_cancelled()
    }

    /// The leader as last seen.
    pub fn leader(&self) -> Option<String> {
        self.recorder
            .with(|record| record.leaders.last()?.leader.clone())
    }

    /// Empty if the cluster does not respond.
    pub async fn nodes(&self) -> Vec<NodeInfo> {
        let client = self.client.with_timeout(CALL_TIMEOUT);
        client.nodes().await.unwrap_or_default()
    }

    pub async fn all_workers_are_up(&self) -> bool {
        self.cluster.reap();
        let mut nodes = self.nodes().await;
        nodes.retain(|node| node.state == NodeState::Up);
        let is_up = |id: &String| nodes.iter().any(|node| node.id == *id);
        self.cluster.all_workers().iter().all(is_up)
    }

    /// Polls `holds` until it is true, the run fails or `CLUSTER_TIMEOUT` passes. Returns whether
    /// it became true.
    pub async fn until(&self, mut holds: impl AsyncFnMut() -> bool) -> bool {
        let start = Instant::now();
        while !holds().await {
            if start.elapsed() > CLUSTER_TIMEOUT
                || self.recorder.with(|record| !record.failures.is_empty())
            {
                return false;
            }
            sleep(POLL_INTERVAL).await;
        }
        true
    }
}
