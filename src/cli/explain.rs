//! `explain`: why something is where it is, or what it waits for.

use anyhow::Result;

use super::global::Global;
use super::output::plain;
use crate::client::Subject;

#[derive(clap::Args)]
pub(super) struct Args {
    #[arg(required_unless_present = "node")]
    collection: Option<String>,
    /// One channel of the collection
    #[arg(long, value_name = "N", conflicts_with = "segment")]
    channel: Option<u32>,
    /// One segment of the collection
    #[arg(long, value_name = "ID")]
    segment: Option<String>,
    /// A node, instead of a collection
    #[arg(long, conflicts_with_all = ["collection", "channel", "segment"])]
    node: Option<String>,
}

pub(super) async fn run(args: Args, global: &Global) -> Result<()> {
    let collection = args.collection.as_deref().unwrap_or_default();
    let subject = match (&args.node, args.channel, &args.segment) {
        (Some(node), ..) => Subject::Node(node),
        (_, Some(channel), _) => Subject::Channel(collection, channel),
        (_, _, Some(segment)) => Subject::Segment(collection, segment),
        _ => Subject::Collection(collection),
    };
    let findings = global.client()?.explain(subject).await?;
    let lines = findings.iter().map(|finding| plain(&finding.message));
    global.show(&findings, || Vec::from_iter(lines).join("\n"))
}
