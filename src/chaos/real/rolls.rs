//! Deploy tools, which restart the workers of the service `default` under permits.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::cluster::Claim;
use super::context::RunContext;
use super::options::{CALL_TIMEOUT, CLUSTER_TIMEOUT, LEASE, MAX_UNAVAILABLE};
use super::workload::operator;
use crate::chaos::history::Event;
use crate::testbed::Signal;

const PERMIT_TTL: Duration = Duration::from_secs(8);
const ASK_EVERY: Duration = Duration::from_millis(250);

/// Asks at least once, and until `end`. Returns whether the node got its permit.
async fn ask_for_permit(ctx: &RunContext, node: &str, end: Instant) -> bool {
    let client = ctx.client.with_timeout(CALL_TIMEOUT);
    loop {
        let asked_ms = ctx.recorder.now_ms();
        let outcome = client.permit_nodes(&[node], PERMIT_TTL).await;
        if outcome.is_ok() {
            let others = ctx.cluster.workers().iter().filter(|other| *other != node);
            let permitted = Event::Permitted {
                node: node.into(),
                ttl_ms: PERMIT_TTL.as_millis() as u64,
                budget: Some(MAX_UNAVAILABLE),
                others: others.map(|other| other.as_str().into()).collect(),
            };
            ctx.recorder.note_since(asked_ms, permitted);
            return true;
        }
        if Instant::now() >= end {
            return operator::record(ctx, format!("permit {node}"), outcome);
        }
        sleep(ASK_EVERY).await;
    }
}

/// Two tools race, and wait for nothing but their permits. They skip a node that another fault is stopping, and give up
/// after `limit`. Returns the nodes that they restarted.
pub(super) async fn roll(
    ctx: &RunContext,
    nodes: Vec<String>,
    limit: Duration,
) -> Result<Vec<String>> {
    let (waiting, restarted) = (Mutex::new(nodes), Mutex::new(Vec::new()));
    let end = Instant::now() + limit;
    let next = || waiting.lock().pop().filter(|_| Instant::now() < end);
    let tool = async || {
        while let Some(node) = next() {
            if let Some(_claim) = ctx.cluster.claim(&node)
                && ask_for_permit(ctx, &node, end).await
            {
                ctx.cluster.stop(&node, Signal::TERM).await;
                ctx.cluster.start(&node)?;
                restarted.lock().push(node);
            }
        }
        anyhow::Ok(())
    };
    tokio::try_join!(tool(), tool())?;
    Ok(restarted.into_inner())
}

/// Restarts a node on a version that fails every load, and after `length` on the good one again. Returns whether it
/// got the permit for that.
///
/// With `must_halt`, the node is known to have work, so no other may get a permit meanwhile, and each one asks.
pub(super) async fn deploy_bad_version(
    ctx: &RunContext,
    Claim { name, .. }: &Claim<'_>,
    length: Duration,
    must_halt: bool,
) -> Result<bool> {
    let patience = if must_halt { CLUSTER_TIMEOUT } else { LEASE };
    if !ask_for_permit(ctx, name, Instant::now() + patience).await {
        ensure!(!must_halt, "{name} got no permit in a settled cluster");
        return Ok(false);
    }
    ctx.cluster.stop(name, Signal::TERM).await;
    ctx.cluster.start_bad_version(name)?;
    let (end, from_ms) = (Instant::now() + length, ctx.recorder.now_ms());
    let others = ctx.cluster.workers().iter().filter(|other| *other != name);
    for other in others.cycle().take_while(|_| Instant::now() < end) {
        if must_halt {
            ask_for_permit(ctx, other, Instant::now()).await;
        }
        sleep(ASK_EVERY).await;
    }
    if must_halt {
        let (node, until_ms) = (name.as_str().into(), ctx.recorder.now_ms());
        ctx.recorder
            .note_at(from_ms, Event::BadVersion { node, until_ms });
    }
    ctx.cluster.stop(name, Signal::TERM).await;
    ctx.cluster.start(name)?;
    Ok(true)
}
