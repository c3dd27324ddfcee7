//! Waits for each term in which this member leads, and runs it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::sleep;
use tokio_util::task::TaskTracker;

use super::leader_term::{LeaderTerm, Request};
use super::telemetry::Telemetry;
use crate::consensus::{Consensus, Leadership};

const RETRY: Duration = Duration::from_millis(50);
/// While the member does not lead, progress is counted this often. A core ticks at least as often.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

/// Runs until it is dropped.
pub(super) async fn run(
    consensus: Consensus,
    mut requests: mpsc::Receiver<Request>,
    telemetry: Arc<Telemetry>,
    tasks: TaskTracker,
) {
    let mut leadership = consensus.leadership();
    loop {
        let count_progress = async {
            loop {
                telemetry.count_progress();
                sleep(PROGRESS_INTERVAL).await;
            }
        };
        let next = tokio::select! {
            next = next_term(&consensus, &mut leadership, &mut requests) => next,
            never = count_progress => never,
        };
        let Some((term, cluster_id, epoch)) = next else {
            return;
        };
        let term = LeaderTerm::new(term, cluster_id, epoch, &consensus, &telemetry, &tasks);
        term.run(&mut leadership, &mut requests).await;
    }
}

/// Waits until this member leads and has applied all earlier terms, and refuses requests while it
/// doesn't lead. Returns the term, and the cluster's id and epoch.
async fn next_term(
    consensus: &Consensus,
    leadership: &mut watch::Receiver<Leadership>,
    requests: &mut mpsc::Receiver<Request>,
) -> Option<(u64, String, u64)> {
    loop {
        let leading = leadership.borrow_and_update().leading();
        let Some(term) = leading else {
            tokio::select! {
                Ok(()) = leadership.changed() => {}
                Some(refused) = requests.recv() => drop(refused),
                else => return None,
            }
            continue;
        };
        let barrier = consensus.read_barrier_in_term(term).await;
        match consensus.cluster().filter(|_| barrier.is_ok()) {
            Some(cluster) => return Some((term, cluster.to_string(), cluster.epoch)),
            None => sleep(RETRY).await,
        }
    }
}
