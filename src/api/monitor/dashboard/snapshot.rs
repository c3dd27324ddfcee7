//! What every view is made from: this member's copy of placement, and what the leader adds to it. Without a leader
//! there is still a snapshot, which says what it cannot know.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::TryStreamExt;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tonic::Request;

use super::summaries::{self, CollectionSummary, Health, NodeSummary};
use crate::api::Api;
use crate::api::monitor::Monitor;
use crate::api::monitor::state::{HttpError, failed};
use crate::model::Error;
use crate::model::view::Status;
use crate::state::Placement;
use crate::state::placement::{NodeId, NodeSet};
use crate::wire::FromWire;
use crate::wire::v1::{self as pb, cluster_server::Cluster};

/// A leader that takes longer is left out, so that the page still gets this member's state.
const LEADER_TIMEOUT: Duration = Duration::from_secs(3);
/// For this long, further requests share a snapshot. Only explanations and channels' loads are asked for by each.
const REUSE: Duration = Duration::from_millis(750);

pub(super) struct Snapshot {
    /// The state, and what the leader says of the nodes, are no older than this.
    pub began: Instant,
    pub member: String,
    /// Why this member is not ready.
    pub trouble: Option<String>,
    pub status: Status,
    /// `None` if the leader did not answer.
    pub blockers: Option<Vec<String>>,
    /// Why it is not known which nodes can be reached, and so what is served.
    pub unknown: Option<String>,
    pub placement: Placement,
    /// The nodes that are unreachable or lost.
    pub gone: NodeSet,
    /// Those that need attention first, and then by name. So are the collections.
    pub nodes: Vec<NodeSummary>,
    pub collections: Vec<CollectionSummary>,
    pub health: Health,
}

/// The latest snapshot, for as long as it may be shared.
#[derive(Default)]
pub(in crate::api::monitor) struct Snapshots(Mutex<Option<(Instant, Weak<Snapshot>)>>);

impl Snapshots {
    pub(super) async fn recent(&self, monitor: &Monitor) -> Result<Arc<Snapshot>, HttpError> {
        let mut latest = self.0.lock().await;
        let fresh = latest.as_ref().filter(|(made, _)| made.elapsed() < REUSE);
        if let Some(snapshot) = fresh.and_then(|(_, snapshot)| snapshot.upgrade()) {
            return Ok(snapshot);
        }
        let snapshot = Arc::new(Snapshot::take(monitor).await?);
        *latest = Some((Instant::now(), Arc::downgrade(&snapshot)));
        // It is kept no longer, because a clone of placement keeps alive all that has been replaced since.
        let kept = snapshot.clone();
        tokio::spawn(async move {
            sleep(REUSE).await;
            drop(kept);
        });
        Ok(snapshot)
    }
}

/// Bounds a call that the leader serves.
pub(super) async fn ask_leader<T>(
    call: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let late = |_| Err(Error::unavailable("the leader did not answer in time"));
    timeout(LEADER_TIMEOUT, call).await.unwrap_or_else(late)
}

async fn status(api: &Api) -> Result<Status, Error> {
    let response = api.get_status(Request::new(pb::GetStatusRequest {})).await;
    Status::from_wire(response?.into_inner())
}

async fn blockers(api: &Api) -> Result<Vec<String>, Error> {
    let progress = api.progress(Request::new(pb::WaitRequest::default()));
    let blockers = progress.await?.blockers.into_iter();
    Ok(blockers.map(|blocker| blocker.message).collect())
}

/// It also waits until this member has caught up with the leader.
async fn leaders_nodes(api: &Api) -> Result<Vec<pb::Node>, Error> {
    api.barrier().await?;
    let mut pages = api.nodes(Request::new(pb::ListNodesRequest {})).await?;
    let mut nodes = Vec::new();
    while let Some(page) = pages.try_next().await? {
        nodes.extend(page.nodes);
    }
    if nodes.iter().any(|node| node.out_of_touch.is_none()) {
        return Err(Error::unavailable(
            "the leader runs release 1, which does not say which nodes it can reach",
        ));
    }
    Ok(nodes)
}

impl Snapshot {
    pub(super) async fn take(monitor: &Monitor) -> Result<Self, HttpError> {
        let api = &monitor.api;
        // This comes first, because it waits for members that do not answer, and the rest would age meanwhile.
        let status = status(api).await.map_err(failed)?;
        let began = Instant::now();
        let (blockers, heard) = match (&status.leader, status.settled) {
            (None, _) => (Err(api.no_leader()), Err(api.no_leader())),
            (Some(_), true) => (Ok(Vec::new()), ask_leader(leaders_nodes(api)).await),
            (Some(_), false) => {
                tokio::join!(ask_leader(blockers(api)), ask_leader(leaders_nodes(api)))
            }
        };
        let unknown = heard.as_ref().err().map(ToString::to_string);
        let trouble = api.consensus.readiness().err().map(|e| e.to_string());
        let (member, (placement, _)) = (api.consensus.id().to_owned(), api.applied());
        let summarize = move || -> Result<Self, Error> {
            let nodes = summaries::nodes(&placement, heard.unwrap_or_default())?;
            let unreachable = nodes.iter().filter(|node| node.info.out_of_touch);
            let mut gone: BTreeSet<NodeId> = unreachable.map(|node| node.id).collect();
            gone.extend(placement.lost_nodes().iter());
            let (collections, health) = summaries::collections(&placement, &gone);
            Ok(Self {
                began,
                member,
                trouble,
                status,
                blockers: blockers.ok(),
                unknown,
                placement,
                gone: gone.into_iter().collect(),
                nodes,
                collections,
                health,
            })
        };
        monitor.scan(summarize).await?.map_err(failed)
    }

    pub(super) fn node_name(&self, id: NodeId) -> Option<&str> {
        Some(self.placement.node(id)?.name().as_str())
    }

    /// `value`, if it is known which nodes can be reached, and otherwise null.
    pub(super) fn if_known(&self, value: impl Into<Value>) -> Value {
        match self.unknown {
            None => value.into(),
            Some(_) => Value::Null,
        }
    }
}
