//! `node permit` and `node unpermit`: permission to stop nodes.

use std::time::Duration;

use anyhow::Result;

use super::change::ChangeFlags;
use super::global::{Global, duration};
use super::wait::Goal;
use crate::client::Client;

#[derive(clap::Args)]
pub(super) struct Permit {
    /// The nodes, which get their permits together or not at all
    #[arg(required = true, value_name = "NODE")]
    nodes: Vec<String>,
    /// How long a permit lasts if its node is not stopped
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "10m")]
    ttl: Duration,
    /// Keep asking until --timeout
    #[arg(long)]
    wait: bool,
    /// Only say whether the permits would be granted
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
}

#[derive(clap::Args)]
pub(super) struct Unpermit {
    /// The nodes; one without a permit is no error
    #[arg(required = true, value_name = "NODE")]
    nodes: Vec<String>,
    #[command(flatten)]
    flags: ChangeFlags,
}

pub(super) async fn permit(args: Permit, global: &Global) -> Result<()> {
    let nodes = Vec::from_iter(args.nodes.iter().map(String::as_str));
    let client = match args.dry_run {
        true => global.client()?.dry_run(),
        false => global.client()?,
    };
    let timeout = match args.wait {
        true => global.wait_timeout(),
        false => Duration::ZERO,
    };
    let changed = client.wait_for_permits(&nodes, args.ttl, timeout).await?;
    let (names, ttl) = (nodes.join(", "), humantime::format_duration(args.ttl));
    global.show(&changed, || match args.dry_run {
        true => format!("Dry run: {names} could be stopped. Nothing was changed."),
        false => format!("Permitted {names} to stop within {ttl}."),
    })
}

pub(super) async fn unpermit(args: Unpermit, global: &Global) -> Result<()> {
    let nodes = Vec::from_iter(args.nodes.iter().map(String::as_str));
    let done = format!("No permit is left for {}.", nodes.join(", "));
    let change = async |c: &Client| c.unpermit_nodes(&nodes).await;
    args.flags.run(global, Goal::Cluster, done, change).await
}
