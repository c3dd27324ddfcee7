//! `assignments`: what is on which node.

use anyhow::Result;

use super::global::Global;
use super::output::{optional, table};
use crate::client::AssignmentFilter;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Only this collection's
    #[arg(long)]
    collection: Option<String>,
    /// Only this node's
    #[arg(long)]
    node: Option<String>,
}

pub(super) async fn run(Args { collection, node }: Args, global: &Global) -> Result<()> {
    let filter = AssignmentFilter { collection, node };
    let assignments = global.client()?.assignments(filter).await?;
    let header = [
        "KIND",
        "COLLECTION",
        "CHANNEL",
        "SEGMENT",
        "REPLICA",
        "NODE",
        "STATE",
        "TOKEN",
    ];
    let rows = assignments.iter().map(|assignment| {
        [
            assignment.kind.to_string(),
            assignment.collection.clone(),
            assignment.channel.to_string(),
            optional(&assignment.segment),
            optional(&assignment.replica),
            assignment.node.clone(),
            assignment.state.to_string(),
            optional(&assignment.token),
        ]
    });
    global.show(&assignments, || table(header, rows))
}
