//! In a run of two binaries: moves processes between them, and raises the cluster version.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::sleep;

use super::cluster::{Claim, RecordedCluster};
use super::context::RunContext;
use super::fault::Fault;
use super::options::CLUSTER_TIMEOUT;
use super::record::{Binary, Raise};
use super::workload::digests;
use crate::model::view::Upgraded;
use crate::testbed::Signal;

const RETRY_EVERY: Duration = Duration::from_millis(100);

/// Every other process starts on the old binary, so the cluster bootstraps at its version.
pub(super) fn mix_binaries(cluster: &RecordedCluster) {
    for names in [cluster.initial_members(), cluster.workers()] {
        for name in names.iter().step_by(2) {
            cluster.set_binary(name, Binary::Old);
        }
    }
}

/// Restarts a process on `binary`, and records that as an upgrade or a rollback.
pub(super) async fn change_binary(
    ctx: &RunContext,
    Claim { name, .. }: &Claim<'_>,
    binary: Binary,
    signal: Signal,
) -> Result<()> {
    let from_ms = ctx.recorder.now_ms();
    ctx.cluster.stop(name, signal).await;
    ctx.cluster.set_binary(name, binary);
    ctx.cluster.start(name)?;
    let fault = match binary {
        Binary::Old => Fault::Rollback,
        Binary::New => Fault::Upgrade,
    };
    let harmed = vec![name.clone()];
    ctx.recorder.fault(fault, name.clone(), harmed, from_ms);
    Ok(())
}

/// Has members of both binaries give their digest at one index. No fault may be running.
pub(super) async fn compare_binaries(ctx: &RunContext) -> Result<()> {
    let cluster = &ctx.cluster;
    for (member, binary) in cluster
        .initial_members()
        .iter()
        .zip([Binary::Old, Binary::New])
    {
        if !cluster
            .initial_members()
            .iter()
            .any(|m| cluster.binary(m) == binary)
        {
            restart_member(ctx, member, binary).await?;
        }
    }
    digests::compare_all(ctx).await;
    Ok(())
}

/// Upgrades the members one at a time, and then raises the cluster version, as an operator would.
pub(super) async fn raise_version(ctx: &RunContext) -> Result<()> {
    let (cluster, recorder) = (&ctx.cluster, &ctx.recorder);
    for member in cluster.initial_members() {
        if cluster.binary(member) == Binary::Old {
            restart_member(ctx, member, Binary::New).await?;
        }
    }
    let start = Instant::now();
    // It is refused while a fault keeps a member from answering.
    loop {
        match ctx.client.upgrade_cluster().await {
            Ok(Upgraded { to, .. }) => {
                // The response's `from` is wrong if an earlier attempt's response was lost.
                let (from, at_ms) = (recorder.with(|r| r.first_version), recorder.now_ms());
                recorder.with(|record| record.raise = Some(Raise { from, to, at_ms }));
                return Ok(());
            }
            Err(error) if start.elapsed() > CLUSTER_TIMEOUT => {
                recorder.fail(format!("the cluster version could not be raised: {error}"));
                return Ok(());
            }
            Err(_) => sleep(RETRY_EVERY).await,
        }
    }
}

async fn restart_member(ctx: &RunContext, member: &str, binary: Binary) -> Result<()> {
    let claim = loop {
        match ctx.cluster.claim(member) {
            Some(claim) => break claim,
            None => sleep(RETRY_EVERY).await,
        }
    };
    change_binary(ctx, &claim, binary, Signal::TERM).await?;
    ctx.cluster.until_ready(member).await;
    Ok(())
}
