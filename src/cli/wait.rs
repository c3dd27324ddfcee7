//! `wait` and `--wait`, with a progress bar on a terminal.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;

use super::failure::Usage;
use super::global::{Global, duration};
use super::min_ready;
use super::output::plain;
use crate::client::{AssignmentFilter, Client, Finding, NodeInfo, NodeState, Progress, Subject};
use crate::model::CollectionName;

const BLOCKERS_SHOWN: usize = 3;
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const LIST_INTERVAL: Duration = Duration::from_secs(1);
/// How long to wait, after a node is empty, for new owners to serve its last channels.
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(super) struct Args {
    /// Wait for this collection only
    collection: Option<String>,
    /// Wait until this node is up and serves all that it should
    #[arg(long, conflicts_with = "collection")]
    node: Option<String>,
    /// With --node: wait until it has also stayed ready this long, and fail if it fails what it serves meanwhile
    #[arg(long, value_name = "DURATION", value_parser = duration, requires = "node",
          conflicts_with_all = ["collection", "service"])]
    min_ready: Option<Duration>,
    /// Wait for this service only
    #[arg(long, conflicts_with_all = ["collection", "node"])]
    service: Option<String>,
}

/// What `--wait` waits for. A goal for one collection or node is not delayed by problems elsewhere.
#[derive(Clone, Copy)]
pub(super) enum Goal<'a> {
    Cluster,
    Collection(&'a str),
    Service(&'a str),
    /// This node's service has settled.
    ServiceOf(&'a str),
    SafeToStop(&'a str),
    /// The node is up, and its service has settled with it.
    InService(&'a str),
    /// No node holds anything of a dropped collection.
    Gone(&'a str),
}

impl Goal<'_> {
    /// How long to wait before giving up.
    pub(super) fn timeout(self, global: &Global) -> Duration {
        match self {
            // Time enough for a process that has just been started to come up.
            Self::InService(_) => global.timeout(),
            _ => global.wait_timeout(),
        }
    }
}

pub(super) async fn run(args: Args, global: &Global) -> Result<()> {
    if let Some(node) = &args.node {
        node_ready(node, args.min_ready.unwrap_or_default(), global).await?;
        let done = json!({ "settled": true, "node": node });
        return global.show(&done, || format!("Node {node} is ready."));
    }
    let goal = args.collection.as_deref();
    let wider = args.service.as_deref().map_or(Goal::Cluster, Goal::Service);
    let goal = goal.map_or(wider, Goal::Collection);
    reach(goal, &global.client()?, global).await?;
    global.show(&json!({ "settled": true }), || "Settled.")
}

async fn node_ready(node: &str, period: Duration, global: &Global) -> Result<()> {
    let (client, timeout) = (global.client()?, global.wait_timeout_beyond(period));
    if period.is_zero() {
        return Ok(client.wait_for_node(node, timeout).await?);
    }
    if timeout <= period {
        bail!(Usage(
            "--timeout covers the whole wait: make it longer than --min-ready".into()
        ));
    }
    min_ready::wait(&client, node, period, timeout).await
}

pub(super) async fn reach(goal: Goal<'_>, client: &Client, global: &Global) -> Result<()> {
    let timeout = global.wait_timeout();
    match goal {
        Goal::Cluster | Goal::Collection(_) | Goal::Service(_) => {
            settled(goal, client, timeout).await
        }
        Goal::ServiceOf(node) => service_settled(node, client, timeout).await,
        Goal::SafeToStop(node) => safe_to_stop(node, client, timeout).await,
        Goal::InService(node) => {
            up(node, client, goal.timeout(global)).await?;
            service_settled(node, client, timeout).await
        }
        Goal::Gone(name) => gone(name, client, timeout).await,
    }
}

async fn up(id: &str, client: &Client, timeout: Duration) -> Result<()> {
    let start = Instant::now();
    let is_up = |node: &NodeInfo| node.id == id && node.state != NodeState::Down;
    while !client.nodes().await?.iter().any(is_up) {
        if start.elapsed() >= timeout {
            let waited = humantime::format_duration(timeout);
            bail!("node {id} is still down after {waited}, so it gets no work: start it");
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

async fn service_settled(id: &str, client: &Client, timeout: Duration) -> Result<()> {
    let nodes = client.nodes().await?;
    let node = nodes.iter().find(|node| node.id == id);
    let goal = node.map_or(Goal::Cluster, |node| Goal::Service(&node.service));
    settled(goal, client, timeout).await
}

async fn settled(goal: Goal<'_>, client: &Client, timeout: Duration) -> Result<()> {
    let bar = bar("served");
    let show = |progress: &Progress| {
        bar.set_length(progress.wanted);
        bar.set_position(progress.served);
        let first = progress.blockers.first().map(Finding::to_string);
        bar.set_message(plain(&first.unwrap_or_default()));
    };
    let last = match goal {
        Goal::Service(name) => client.wait_for_service_with(name, timeout, show).await?,
        Goal::Collection(name) => client.wait_with(Some(name), timeout, show).await?,
        _ => client.wait_with(None, timeout, show).await?,
    };
    if !last.settled {
        let blockers = blockers(&last.blockers);
        let waited = humantime::format_duration(timeout);
        bail!("not settled after {waited}: {blockers}");
    }
    Ok(())
}

async fn safe_to_stop(id: &str, client: &Client, timeout: Duration) -> Result<()> {
    let (bar, start) = (bar("moved"), Instant::now());
    let held = |node: &NodeInfo| node.owners + node.readers + node.segments;
    let mut most = 0;
    while let Some(node) = client.nodes().await?.iter().find(|node| node.id == id) {
        if node.safe_to_stop {
            break;
        }
        if start.elapsed() >= timeout {
            let findings = client.explain(Subject::Node(id)).await?;
            let blockers = blockers(&findings);
            let waited = humantime::format_duration(timeout);
            bail!("node {id} is not safe to stop after {waited}: {blockers}");
        }
        most = held(node).max(most);
        bar.set_length(most);
        bar.set_position(most - held(node));
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    client.wait_with(None, HAND_OVER_TIMEOUT, |_| {}).await?;
    Ok(())
}

async fn gone(name: &str, client: &Client, timeout: Duration) -> Result<()> {
    let name = name.parse::<CollectionName>()?.to_string();
    let (bar, start) = (bar("released"), Instant::now());
    let mut most = 0;
    // A dropped collection cannot be used as a filter, so list all assignments.
    while !client.wait_with(None, LIST_INTERVAL, |_| {}).await?.settled {
        let mut held = client.assignments(AssignmentFilter::all()).await?;
        held.retain(|assignment| assignment.collection == name);
        let Some(first) = held.first() else { break };
        if start.elapsed() >= timeout {
            let (node, waited) = (&first.node, humantime::format_duration(timeout));
            bail!("node {node} has not released it after {waited}: see `explain --node {node}`");
        }
        most = (held.len() as u64).max(most);
        bar.set_length(most);
        bar.set_position(most - held.len() as u64);
    }
    Ok(())
}

fn blockers(findings: &[Finding]) -> String {
    let shown = findings.iter().take(BLOCKERS_SHOWN);
    let mut parts: Vec<_> = shown.map(Finding::to_string).collect();
    if findings.len() > parts.len() {
        parts.push("and more, which `explain` lists".into());
    }
    parts.join("; ")
}

/// Draws on standard error, only if that is a terminal, and clears itself when dropped.
pub(super) fn bar(unit: &'static str) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{elapsed} [{bar:30}] {pos}/{len} {prefix} {wide_msg}")
            .expect("the template is well formed")
            .progress_chars("=> ");
    ProgressBar::new(0)
        .with_style(style)
        .with_prefix(unit)
        .with_finish(ProgressFinish::AndClear)
}
