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
use crate::client::{Changed, Client, LoadOptions, NewSegment, NodeState};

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

/// Gives commands until the faults are over. If they let no drain finish, one more follows them.
pub(super) async fn run(context: &RunContext, mut random: StdRng) {
    let workers = context.cluster.workers();
    let mut any_drained = false;
    for turn in 0.. {
        if !context.may_write().await {
            break;
        }
        match turn % 3 {
            0 => {
                let replicas = random.random_range(1..=workers.len().min(3) as u32);
                let load = context
                    .client
                    .load_collection(COLLECTION, LoadOptions::new().replicas(replicas));
                note(context, format!("load {replicas} replicas"), load.await);
            }
            1 => {
                let node = workers.choose(&mut random).expect("there are workers");
                any_drained |= drain(context, node, LONGEST_DRAIN).await;
            }
            _ => compact(context, &format!("t{turn}"), &mut random).await,
        }
        let pause = Duration::from_millis(random.random_range(200..2000));
        context.calm.run_until_cancelled(sleep(pause)).await;
    }
    if !any_drained {
        // Each replica needs nodes of its own.
        let load = context
            .client
            .load_collection(COLLECTION, LoadOptions::new().replicas(1));
        note(context, "load 1 replicas".into(), load.await);
        drain(context, &workers[0], CLUSTER_TIMEOUT).await;
    }
}

fn note(context: &RunContext, command: String, result: Result<Changed, Error>) -> bool {
    let error = result.as_ref().err().map(|error| error.message().into());
    context.recorder.note(Event::Command {
        command: command.into(),
        error,
    });
    result.is_ok()
}

/// Returns whether the node was called safe to stop within `limit`.
async fn drain(context: &RunContext, node: &str, limit: Duration) -> bool {
    let client = context.client.with_timeout(CLUSTER_TIMEOUT);
    let draining = note(
        context,
        format!("drain {node}"),
        client.drain_node(node).await,
    );
    let (start, mut safe) = (Instant::now(), false);
    while draining && !safe && start.elapsed() < limit {
        let nodes = client.nodes().await.unwrap_or_default();
        let mut nodes = nodes.iter().filter(|info| info.id == node);
        safe = nodes.any(|info| info.state != NodeState::Down && info.safe_to_stop);
        if safe {
            context
                .recorder
                .note(Event::SafeToStop { node: node.into() });
        }
        // Also so that what the node takes up next is told as later.
        sleep(Duration::from_millis(100)).await;
    }
    note(
        context,
        format!("undrain {node}"),
        client.undrain_node(node).await,
    );
    safe
}

async fn compact(context: &RunContext, id: &str, random: &mut StdRng) {
    let segments = context
        .client
        .segments(COLLECTION)
        .await
        .unwrap_or_default();
    if let Some(old) = segments.choose(random) {
        let new = NewSegment::new(id, old.channel, random.random_range(500..2000));
        let edit = context
            .client
            .edit_segments(COLLECTION, vec![new], vec![old.id.clone()]);
        note(context, format!("replace {} by {id}", old.id), edit.await);
    }
}
