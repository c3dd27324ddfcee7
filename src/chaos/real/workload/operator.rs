//! An operator who changes replicas, drains nodes and replaces segments. Nothing is ever released,
//! so only a death may cost a route.

use std::time::{Duration, Instant};

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use tokio::time::sleep;

use crate::Error;
use crate::chaos::history::Event;
use crate::chaos::real::context::RunContext;
use crate::chaos::real::options::{CLUSTER_TIMEOUT, LEASE};
use crate::client::{Client, LoadOptions, NewSegment, NodeState};

pub(in crate::chaos::real) const COLLECTION: &str = "chaos";
pub(in crate::chaos::real) const CHANNELS: u32 = 6;
const SEGMENTS: u32 = 12;
const LONGEST_DRAIN: Duration = Duration::from_secs(6);

pub(in crate::chaos::real) async fn set_up(client: &Client) -> Result<(), Error> {
    let lease = humantime::format_duration(LEASE).to_string();
    let settings = [
        ("lease", &*lease),
        ("join-window", "500ms"),
        ("release-delay", "500ms"),
        ("kv-history", "10000"),
    ];
    client.set_config(&settings).await?;
    client.create_collection(COLLECTION, CHANNELS).await?;
    let segments = (0..SEGMENTS).map(|n| NewSegment::new(format!("s{n}"), n % CHANNELS, 1000));
    client
        .edit_segments(COLLECTION, segments.collect(), Vec::new())
        .await?;
    client
        .load_collection(COLLECTION, LoadOptions::new())
        .await?;
    Ok(())
}

/// Gives commands until the faults are over. If no drain finished, it runs one more after them.
pub(super) async fn run(ctx: &RunContext, mut random: StdRng) {
    let workers = ctx.cluster.workers();
    let mut any_drained = false;
    for round in 0.. {
        if !ctx.may_write().await {
            break;
        }
        match round % 3 {
            0 => {
                let replicas = random.random_range(1..=workers.len().min(3) as u32);
                load(ctx, replicas).await;
            }
            1 => {
                let node = workers.choose(&mut random).expect("there are workers");
                any_drained |= drain(ctx, node, LONGEST_DRAIN).await;
            }
            _ => compact(ctx, &format!("t{round}"), &mut random).await,
        }
        let pause = Duration::from_millis(random.random_range(200..2000));
        ctx.faults_ended.run_until_cancelled(sleep(pause)).await;
    }
    if !any_drained {
        // Each replica needs nodes of its own.
        load(ctx, 1).await;
        drain(ctx, &workers[0], CLUSTER_TIMEOUT).await;
    }
}

async fn load(ctx: &RunContext, replicas: u32) {
    let options = LoadOptions::new().replicas(replicas);
    let result = ctx.client.load_collection(COLLECTION, options).await;
    record(ctx, format!("load {replicas} replicas"), result);
}

/// Records a command with its result. Returns whether it succeeded.
pub(in crate::chaos::real) fn record<T>(
    ctx: &RunContext,
    command: String,
    result: Result<T, Error>,
) -> bool {
    let error = result.as_ref().err().map(|error| error.message().into());
    ctx.recorder.note(Event::Command {
        command: command.into(),
        error,
    });
    result.is_ok()
}

/// Returns whether the node was called safe to stop within `limit`.
async fn drain(ctx: &RunContext, node: &str, limit: Duration) -> bool {
    let client = ctx.client.with_timeout(CLUSTER_TIMEOUT);
    let draining = record(ctx, format!("drain {node}"), client.drain_node(node).await);
    let (start, mut safe) = (Instant::now(), false);
    while draining && !safe && start.elapsed() < limit {
        let nodes = client.nodes().await.unwrap_or_default();
        let mut nodes = nodes.iter().filter(|info| info.id == node);
        safe = nodes.any(|info| info.state != NodeState::Down && info.safe_to_stop);
        if safe {
            ctx.recorder.note(Event::SafeToStop { node: node.into() });
        }
        // This also gives the node's next acquisitions a later timestamp.
        sleep(Duration::from_millis(100)).await;
    }
    record(
        ctx,
        format!("undrain {node}"),
        client.undrain_node(node).await,
    );
    safe
}

async fn compact(ctx: &RunContext, id: &str, random: &mut StdRng) {
    let segments = ctx.client.segments(COLLECTION).await.unwrap_or_default();
    if let Some(old) = segments.choose(random) {
        let new = NewSegment::new(id, old.channel, random.random_range(500..2000));
        let edit = ctx
            .client
            .edit_segments(COLLECTION, vec![new], vec![old.id.clone()]);
        record(ctx, format!("replace {} by {id}", old.id), edit.await);
    }
}
