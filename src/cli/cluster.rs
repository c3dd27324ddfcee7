//! `cluster`: raises the cluster version.

use anyhow::Result;

use super::global::Global;
use crate::client::Upgraded;

#[derive(clap::Subcommand)]
pub(super) enum Args {
    /// Raise the cluster version to the highest that every member supports; this cannot be undone
    Upgrade {
        /// Run the checks, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
}

pub(super) async fn run(Args::Upgrade { dry_run }: Args, global: &Global) -> Result<()> {
    let client = global.client()?;
    let client = if dry_run { client.dry_run() } else { client };
    let upgraded = client.upgrade_cluster().await?;
    global.show(&upgraded, || text(upgraded))
}

fn text(Upgraded { dry_run, from, to }: Upgraded) -> String {
    if from == to {
        format!("Cluster version {to} is in force, and no member supports a higher one.")
    } else if dry_run {
        format!(
            "The cluster version would be raised from {from} to {to}, and members could no longer be rolled back."
        )
    } else {
        format!("Cluster version {to} is in force. Members can no longer be rolled back.")
    }
}
