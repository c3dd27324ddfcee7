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

/// Every other process starts on the old binary, so the cluster is founded at its version.
pub(super) fn mix_binaries(cluster: &RecordedCluster) {
    for names in [cluster.initial_members(), cluster.workers()] {
        for name in names.iter().step_by(2) {
            cluster.set_binary(name, Binary::Old);
        }
    }
}

/// Restarts a process on `binary`, and records that as an upgrade or a rollback.
pub(super) async fn change_binary(
    context: &RunContext,
    Claim { name, .. }: &Claim<'_>,
    binary: Binary,
    signal: Signal,
) -> Result<()> {
    let from_ms = context.recorder.now_ms();
    context.cluster.stop(name, signal).await;
    context.cluster.set_binary(name, binary);
    context.cluster.start(name)?;
    let fault = match binary {
        Binary::Old => Fault::Rollback,
        Binary::New => Fault::Upgrade,
    };
    let harmed = vec![name.clone()];
    context.recorder.fault(fault, name.clone(), harmed, from_ms);
    Ok(())
}

/// Has members of both binaries give their digest at one index. No fault may be running.
pub(super) async fn compare_binaries(context: &RunContext) -> Result<()> {
    let cluster = &context.cluster;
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
            restart_member(context, member, binary).await?;
        }
    }
    digests::compare_all(context).await;
    Ok(())
}

/// Upgrades the members one at a time, and then raises the cluster version, as an operator would.
pub(super) async fn raise_version(context: &RunContext) -> Result<()> {
    let (cluster, recorder) = (&context.cluster, &context.recorder);
    for member in cluster.initial_members() {
        if cluster.binary(member) == Binary::Old {
            restart_member(context, member, Binary::New).await?;
        }
    }
    let start = Instant::now();
    // It is refused while a fault keeps a member from answering.
    loop {
        match context.client.upgrade_cluster().await {
            Ok(Upgraded { to, .. }) => {
                // The answer's own `from` is wrong if an earlier attempt succeeded unheard.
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

async fn restart_member(context: &RunContext, member: &str, binary: Binary) -> Result<()> {
    let claim = loop {
        match context.cluster.claim(member) {
            Some(claim) => break claim,
            None => sleep(RETRY_EVERY).await,
        }
    };
    change_binary(context, &claim, binary, Signal::TERM).await?;
    context.cluster.until_ready(member).await;
    Ok(())
}
