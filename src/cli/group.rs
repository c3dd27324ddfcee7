//! `group`: pools of query nodes.

use anyhow::Result;

use super::change::ChangeFlags;
use super::global::{Global, pair, trimmed};
use super::output::{counted, labels, list, table};
use super::wait::Goal;
use crate::client::{Client, GroupInfo, GroupOptions};

#[derive(clap::Subcommand)]
pub(super) enum Args {
    /// List the groups and their nodes
    List,
    /// Create a group, or replace its whole configuration
    Set(Set),
    /// Drop a group that is not in use
    Drop {
        group: String,
        #[command(flatten)]
        flags: ChangeFlags,
    },
    /// Move nodes to another group, by rewriting the requests and limits of both
    Transfer {
        /// The group that they leave
        #[arg(long, value_name = "GROUP")]
        from: String,
        /// The group that they go to
        #[arg(long, value_name = "GROUP")]
        to: String,
        /// How many nodes
        #[arg(long, value_name = "N")]
        count: u32,
        #[command(flatten)]
        flags: ChangeFlags,
    },
}

#[derive(clap::Args)]
pub(super) struct Set {
    group: String,
    /// Take nodes from other groups until it has this many
    #[arg(long, value_name = "N")]
    requests: u32,
    /// Give nodes beyond this many to other groups
    #[arg(long, value_name = "N")]
    limits: u32,
    /// Admit only nodes with this label; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    label: Vec<(String, String)>,
    /// A group to take nodes from first; may be repeated
    #[arg(long, value_name = "GROUP", value_delimiter = ',', value_parser = trimmed)]
    transfer_from: Vec<String>,
    /// A group to give nodes to first; may be repeated
    #[arg(long, value_name = "GROUP", value_delimiter = ',', value_parser = trimmed)]
    transfer_to: Vec<String>,
    #[command(flatten)]
    flags: ChangeFlags,
}

pub(super) async fn run(args: Args, global: &Global) -> Result<()> {
    let all = Goal::Cluster;
    match args {
        Args::List => {
            let groups = global.client()?.groups().await?;
            global.show(&groups, || text(&groups))
        }
        Args::Set(set) => {
            let options = GroupOptions {
                requests: set.requests,
                limits: set.limits,
                labels: set.label.into_iter().collect(),
                transfer_from: set.transfer_from,
                transfer_to: set.transfer_to,
            };
            let Set { group, flags, .. } = set;
            let done = format!("Set group {group}.");
            let change = async |c: &Client| c.set_group(&group, options).await;
            flags.run(global, all, done, change).await
        }
        Args::Drop { group, flags } => {
            let done = format!("Dropped group {group}.");
            let change = async |c: &Client| c.drop_group(&group).await;
            flags.run(global, all, done, change).await
        }
        Args::Transfer {
            from,
            to,
            count,
            flags,
        } => {
            let done = format!(
                "Transferred {} to group {to}.",
                counted(count as usize, "node")
            );
            let change = async |c: &Client| c.transfer_nodes(&from, &to, count).await;
            flags.run(global, all, done, change).await
        }
    }
}

fn text(groups: &[GroupInfo]) -> String {
    let header = [
        "GROUP",
        "REQUESTS",
        "LIMITS",
        "LABELS",
        "TRANSFER-FROM",
        "TRANSFER-TO",
        "NODES",
    ];
    let rows = groups.iter().map(|group| {
        [
            group.name.clone(),
            group.requests.to_string(),
            group.limits.to_string(),
            labels(&group.labels),
            list(&group.transfer_from),
            list(&group.transfer_to),
            list(&group.nodes),
        ]
    });
    table(header, rows)
}
