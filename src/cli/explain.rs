//! `explain`: why something is where it is, or what it waits for.

use anyhow::Result;

use super::global::{Global, pair};
use super::output::{fields, list, plain, yes_no};
use crate::client::{Loss, Subject};

#[derive(clap::Args)]
pub(super) struct Args {
    #[arg(required_unless_present_any = ["node", "lose"])]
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
    /// What the loss of the nodes with this label would do, such as zone=a. It changes nothing
    #[arg(long, value_name = "LABEL=VALUE", value_parser = pair)]
    #[arg(conflicts_with_all = ["collection", "channel", "segment", "node"])]
    lose: Option<(String, String)>,
}

pub(super) async fn run(args: Args, global: &Global) -> Result<()> {
    if let Some((label, value)) = &args.lose {
        let loss = global.client()?.explain_loss(label, value).await?;
        return global.show(&loss, || loss_text(&loss));
    }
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

fn loss_text(loss: &Loss) -> String {
    let summary = fields([
        ("Nodes lost", list(&loss.nodes)),
        (
            "Channels without reads",
            loss.channels_without_reads.to_string(),
        ),
        ("Owners to move", loss.owners_to_move.to_string()),
        ("Copies to load", loss.copies_to_load.to_string()),
        ("Fits on the rest", yes_no(loss.fits)),
    ]);
    let findings = Vec::from_iter(loss.findings.iter().map(|finding| plain(&finding.message)));
    match findings.is_empty() {
        true => summary,
        false => format!("{summary}\n\n{}", findings.join("\n")),
    }
}
