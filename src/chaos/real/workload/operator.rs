//! An operator who changes replicas, drains nodes and replaces segments. Nothing is ever released,
//! so only a death may cost a route.

use std::time::{Duration, Instant};

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use tokio::time::sleep;

use super::causes::ask;
use crate::Error;
use crate::chaos::history::Event;
use crate::chaos::history::causes::Request;
use crate::chaos::real::cluster::SECOND_SERVICE;
use crate::chaos::real::context::RunContext;
use crate::chaos::real::options::{CLUSTER_TIMEOUT, LEASE, MAX_UNAVAILABLE};
use crate::client::{
    Client, CollectionProperties, LoadOptions, MemberRole, NewSegment, NodeState, ServiceOptions,
};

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

/// Adds the spread over zones, standbys, a budget of permits, and the second service's collection.
pub(in crate::chaos::real) async fn set_up_zones(
    ctx: &RunContext,
    client: &Client,
) -> anyhow::Result<()> {
    for node in client.nodes().await? {
        anyhow::ensure!(
            node.labels.get("zone").map(String::as_str) == Some(ctx.cluster.zone_of(&node.id)),
            "worker {} must register with the label zone=$SHARDWRIGHT_ZONE",
            node.id
        );
    }
    client.set_config(&[("spread-by", "zone")]).await?;
    let budget = ServiceOptions::new().max_unavailable(MAX_UNAVAILABLE.to_string());
    client.set_service("default", budget).await?;
    let properties = CollectionProperties::new().standbys(standbys(ctx));
    client
        .alter_collection_with(COLLECTION, LoadOptions::new(), properties)
        .await?;

    ctx.recorder.note(Event::Belongs {
        collection: SECOND_SERVICE.into(),
        service: SECOND_SERVICE.into(),
    });
    let properties = CollectionProperties::new().service(SECOND_SERVICE);
    client
        .create_collection_with(SECOND_SERVICE, CHANNELS, properties)
        .await?;
    client
        .load_collection(SECOND_SERVICE, LoadOptions::new().replicas(2))
        .await?;
    Ok(())
}

/// A user's worker need not support standbys.
pub(in crate::chaos::real) fn standbys(ctx: &RunContext) -> u32 {
    u32::from(!ctx.cluster.has_custom_workers())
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

pub(in crate::chaos::real) async fn load(ctx: &RunContext, replicas: u32) {
    let options = LoadOptions::new().replicas(replicas);
    let result = ctx.client.load_collection(COLLECTION, options).await;
    record(ctx, format!("load {replicas} replicas"), result);
}

/// Returns whether a follower became the leader.
pub(in crate::chaos::real) async fn change_leader(ctx: &RunContext) -> bool {
    let members = ctx.client.members().await.unwrap_or_default();
    let Some(next) = members.iter().find(|m| m.role == MemberRole::Follower) else {
        return false;
    };
    let outcome = ctx.client.transfer_leader(&next.id).await;
    record(ctx, format!("transfer-leader {}", next.id), outcome)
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
    let asked = ask(ctx, Request::Drain(node.into()), async |client| {
        client.drain_node(node).await
    });
    let draining = record(ctx, format!("drain {node}"), asked.await);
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
    let asked = ask(ctx, Request::Undrain(node.into()), async |client| {
        client.undrain_node(node).await
    });
    record(ctx, format!("undrain {node}"), asked.await);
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
