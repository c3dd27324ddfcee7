//! Faults of many processes at once: those of a zone, or of a service.

use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::context::RunContext;
use super::fault::Fault;
use crate::testbed::{Flow, Signal};

const RESTART_EVERY: Duration = Duration::from_millis(700);

/// Kills those of `names` that no other fault is stopping, and starts them again after `meanwhile`. Returns them.
async fn kill_during(
    ctx: &RunContext,
    names: &[String],
    meanwhile: impl Future<Output = ()>,
) -> Result<Vec<String>> {
    let cluster = &ctx.cluster;
    let claims = Vec::from_iter(names.iter().filter_map(|name| cluster.claim(name)));
    let killed = Vec::from_iter(claims.iter().map(|claim| claim.name.clone()));
    join_all(killed.iter().map(|name| cluster.stop(name, Signal::KILL))).await;
    meanwhile.await;
    killed.iter().try_for_each(|name| cluster.start(name))?;
    Ok(killed)
}

/// Kills a zone's members and workers, or with `cut` parts them from all others, until `meanwhile` ends.
pub(super) async fn lose_zone(
    ctx: &RunContext,
    zone: &str,
    cut: Option<Flow>,
    meanwhile: impl Future<Output = ()>,
) -> Result<()> {
    let (cluster, from_ms) = (&ctx.cluster, ctx.recorder.now_ms());
    let inside = cluster.in_zone(zone);
    let (fault, harmed) = match cut {
        None => (Fault::KillZone, kill_during(ctx, &inside, meanwhile).await?),
        Some(flow) => {
            let mut outside = Vec::from_iter(cluster.members());
            outside.extend(cluster.all_workers());
            outside.retain(|name| !inside.contains(name));
            let pairs = inside
                .iter()
                .flat_map(|a| outside.iter().map(move |b| (a, b)));
            let links = pairs.filter(|(a, b)| !cluster.is_worker(a) || !cluster.is_worker(b));
            let network = cluster.network();
            let rules = Vec::from_iter(links.flat_map(|(a, b)| network.between(a, b, flow)));
            meanwhile.await;
            rules.iter().for_each(|rule| network.lift(rule));
            let has_blocked = rules.iter().any(|rule| rule.hits() > 0);
            (
                Fault::PartitionZone,
                if has_blocked { inside } else { Vec::new() },
            )
        }
    };
    if !harmed.is_empty() {
        ctx.recorder
            .fault(fault, format!("zone {zone}"), harmed, from_ms);
    }
    Ok(())
}

/// Keeps killing and starting every worker of the second service, until `meanwhile` ends.
pub(super) async fn crash_loop(
    ctx: &RunContext,
    meanwhile: impl Future<Output = ()>,
) -> Result<()> {
    let (workers, from_ms) = (ctx.cluster.second_service(), ctx.recorder.now_ms());

    let done = CancellationToken::new();
    let crashes = async {
        let mut kills = 0;
        while !done.is_cancelled() {
            kills += kill_during(ctx, workers, async {}).await?.len();
            done.run_until_cancelled(sleep(RESTART_EVERY)).await;
        }
        anyhow::Ok(kills)
    };
    let (kills, ()) = tokio::join!(crashes, async {
        meanwhile.await;
        done.cancel();
    });
    if kills? > 0 {
        let target = workers.join(", ");
        ctx.recorder
            .fault(Fault::CrashLoop, target, workers.into(), from_ms);
    }
    Ok(())
}

/// Kills a worker and starts it at once. It counts if the new process proves that the old one is gone.
pub(super) async fn crash(ctx: &RunContext, name: &str) -> Result<()> {
    let (cluster, from_ms) = (&ctx.cluster, ctx.recorder.now_ms());
    let killed = kill_during(ctx, &[name.into()], async {}).await?;
    sleep(RESTART_EVERY).await;
    let has_proof = cluster.has_logged(name, "last process here is gone");
    if !killed.is_empty() && (has_proof || cluster.has_custom_workers()) {
        ctx.recorder
            .fault(Fault::Crash, name.into(), killed, from_ms);
    }
    Ok(())
}
