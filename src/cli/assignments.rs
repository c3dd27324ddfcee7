//! `assignments`: what is on which node.

use std::time::SystemTime;

use anyhow::Result;

use super::global::{Global, moment};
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
    /// As they were at this RFC 3339 time, or this long ago
    #[arg(long, value_name = "TIME", value_parser = moment)]
    at: Option<SystemTime>,
}

pub(super) async fn run(
    Args {
        collection,
        node,
        at,
    }: Args,
    global: &Global,
) -> Result<()> {
    let filter = AssignmentFilter { collection, node };
    let assignments = match at {
        Some(time) => global.client()?.assignments_at(filter, time).await?,
        None => global.client()?.assignments(filter).await?,
    };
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
