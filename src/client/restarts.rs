//! The calls of a deploy tool: permits, a service's budget of them, and waiting for a node.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::attempts::after;
use super::changes::change;
use super::handle::Client;
use super::requests::ServiceOptions;
use super::rpc::rpc;
use crate::model::view::{Changed, Finding, NodeInfo, NodeState, Progress};
use crate::model::{ClusterVersion, Error, ErrorKind, Name, nearest};
use crate::wire::v1 as pb;

/// Each refusal is an entry in the log, so a waiting caller asks no more often than this.
const ASK_EVERY: Duration = Duration::from_millis(250);

/// Rolling restarts. Permits need cluster version 2.
impl Client {
    /// Asks for permission to stop these nodes, and gets it for all or for none. A permit that is not used within `ttl`
    /// expires, and asking again renews it. A refusal is a [`Conflict`](ErrorKind::Conflict) that names the node or
    /// channel in the way.
    pub async fn permit_nodes(&self, nodes: &[&str], ttl: Duration) -> Result<Changed, Error> {
        self.wait_for_permits(nodes, ttl, Duration::ZERO).await
    }

    /// Like [`Self::permit_nodes`], but keeps asking. After `timeout` it returns the last refusal.
    pub async fn wait_for_permits(
        &self,
        nodes: &[&str],
        ttl: Duration,
        timeout: Duration,
    ) -> Result<Changed, Error> {
        let end = after(timeout);
        self.require_version(ClusterVersion::V2).await?;
        loop {
            match self.ask_for_permits(nodes, ttl).await {
                Err(error) if is_worth_asking_again(&error) && Instant::now() < end => {
                    sleep(ASK_EVERY).await;
                }
                result => return result,
            }
        }
    }

    async fn ask_for_permits(&self, nodes: &[&str], ttl: Duration) -> Result<Changed, Error> {
        let nodes = nodes.iter().map(|&node| node.into()).collect();
        let ttl_ms = Some(ttl.as_millis().try_into().unwrap_or(u64::MAX));
        change! { self.permit_nodes(PermitNodesRequest { nodes, ttl_ms }) as PermitNodes }
    }

    /// Gives permits back, used or not. A node without one is no error.
    pub async fn unpermit_nodes(&self, nodes: &[&str]) -> Result<Changed, Error> {
        self.require_version(ClusterVersion::V2).await?;
        let nodes = nodes.iter().map(|&node| node.into()).collect();
        change! { self.unpermit_nodes(UnpermitNodesRequest { nodes }) as UnpermitNodes }
    }

    /// Replaces a service's configuration.
    pub async fn set_service(&self, name: &str, options: ServiceOptions) -> Result<Changed, Error> {
        self.require_version(ClusterVersion::V2).await?;
        let (name, config) = (name.into(), Some(options.into_wire()));
        change! { self.set_service(SetServiceRequest { name, config }) as SetService }
    }

    /// Waits until a node is up and serves all that it should. Its restart and its used permit have then ended.
    /// After `timeout` it fails as [`Unavailable`](ErrorKind::Unavailable), saying what the node waits for.
    /// A node that has not joined by then is
    /// [`NotFound`](ErrorKind::NotFound).
    pub async fn wait_for_node(&self, node: &str, timeout: Duration) -> Result<(), Error> {
        let end = after(timeout);
        self.wait_until_known(node, timeout).await?;
        let request = pb::WaitRequest {
            node: Some(node.into()),
            ..pb::WaitRequest::default()
        };
        loop {
            let left = end.saturating_duration_since(Instant::now());
            let Progress {
                settled, blockers, ..
            } = self.poll_progress(request.clone(), left, |_| {}).await?;
            // A leader of release 1 drops the node's name, and responds for the whole cluster.
            let is_up = |info: &NodeInfo| info.id == node && info.state != NodeState::Down;
            if settled && self.nodes().await?.iter().any(is_up) {
                return Ok(());
            }
            if !settled || Instant::now() >= end {
                let why = blockers.first().map(Finding::to_string);
                let waited = humantime::format_duration(timeout);
                return Err(Error::unavailable(format!(
                    "node {node} is not ready after {waited}: {}",
                    why.as_deref().unwrap_or("it is down")
                )));
            }
            sleep(ASK_EVERY).await;
        }
    }

    async fn wait_until_known(&self, node: &str, timeout: Duration) -> Result<(), Error> {
        Name::parse("node", node)?;
        let end = after(timeout);
        loop {
            let nodes = match self.nodes().await {
                // The wait that follows may outlast an outage.
                Err(error) if error.kind() == ErrorKind::Unavailable => return Ok(()),
                nodes => nodes?,
            };
            let known = nodes.iter().map(|info| info.id.as_str());
            if known.clone().any(|id| id == node) {
                return Ok(());
            }
            if Instant::now() >= end {
                let hint =
                    nearest(node, known).map(|id| format!("; the nearest known node is {id}"));
                let hint = hint.unwrap_or_default();
                return Err(Error::not_found(format!("no node {node} has joined{hint}")));
            }
            sleep(ASK_EVERY).await;
        }
    }
}

/// Asking again is safe even if the outcome was unknown.
fn is_worth_asking_again(error: &Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::Conflict | ErrorKind::Unavailable | ErrorKind::Unknown
    )
}
