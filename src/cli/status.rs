//! `status`: the cluster at a glance.

use anyhow::Result;

use super::global::Global;
use super::member;
use super::output::{fields, plain};
use crate::client::{Status, Versions};

pub(super) async fn run(global: &Global) -> Result<()> {
    let status = global.client()?.status().await?;
    global.show(&status, || text(&status))
}

pub(super) fn text(status: &Status) -> String {
    let cluster = match status.cluster_id.as_str() {
        "" => "not bootstrapped yet: start every member listed in --members".into(),
        id => format!("{id}, epoch {}", status.epoch),
    };
    let leader = status.leader.as_deref();
    let leader = leader.unwrap_or("none: a majority of the members must be up and reachable");
    let placement = match (&status.leader, status.settled) {
        (None, _) => "unknown without a leader",
        (_, true) => "settled",
        (_, false) => "not settled: `shardwright wait` says what it waits for",
    };
    let services = match &status.services[..] {
        [] => "default".to_owned(),
        names => names.join(", "),
    };
    let balancing = if status.balance_paused {
        "paused"
    } else {
        "on"
    };
    let summary = fields([
        ("Cluster", cluster),
        ("Version", version(status.version)),
        ("Leader", leader.into()),
        (
            "Nodes",
            format!("{} of {} up", status.nodes_up, status.nodes),
        ),
        ("Services", services),
        ("Collections", status.collections.to_string()),
        ("Placement", placement.into()),
        ("Balancing", balancing.into()),
    ]);
    let warnings = status.warnings.iter();
    let warnings = warnings.map(|warning| format!("Warning: {}", plain(warning)));
    let parts = [summary, member::text(&status.members)];
    Vec::from_iter(parts.into_iter().chain(warnings)).join("\n\n")
}

fn version(versions: Versions) -> String {
    let (in_force, supported) = (versions.in_force, versions.supported);
    if supported > in_force {
        format!(
            "{in_force}; members can be rolled back until `shardwright cluster upgrade` raises it to {supported}"
        )
    } else if versions.can_roll_back {
        format!("{in_force}; members can be rolled back, and not all support a higher version yet")
    } else {
        format!("{in_force}; members cannot be rolled back to a release that does not support it")
    }
}
