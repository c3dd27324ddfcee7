//! `move` and `unpin`: manual placement, which pins assignments to a node.

use anyhow::Result;
use clap::ArgGroup;

use super::change::ChangeFlags;
use super::global::Global;
use super::wait::Goal;
use crate::client::{Client, Selection};

#[derive(clap::Args)]
#[command(group = ArgGroup::new("what").args(["channel", "segment", "all"]).required(true))]
pub(super) struct MoveArgs {
    collection: String,
    /// Move this channel's owner
    #[arg(long, value_name = "N")]
    channel: Option<u32>,
    /// Move the channel's reader instead
    #[arg(long, conflicts_with_all = ["segment", "all"])]
    reader: bool,
    /// Move this segment
    #[arg(long, value_name = "ID")]
    segment: Option<String>,
    /// Move all of the collection's assignments on the node
    #[arg(long)]
    all: bool,
    /// The node that holds it
    #[arg(long, value_name = "NODE")]
    from: String,
    /// The node to move it to [default: the planner's choice]
    #[arg(long, value_name = "NODE")]
    to: Option<String>,
    #[command(flatten)]
    flags: ChangeFlags,
}

#[derive(clap::Args)]
pub(super) struct UnpinArgs {
    collection: String,
    #[command(flatten)]
    flags: ChangeFlags,
}

pub(super) async fn pin(args: MoveArgs, global: &Global) -> Result<()> {
    let what = match (args.channel, args.segment) {
        (Some(channel), _) if args.reader => Selection::Reader(channel),
        (Some(channel), _) => Selection::Owner(channel),
        (None, Some(segment)) => Selection::Segment(segment),
        (None, None) => Selection::All,
    };
    let (name, from, to, flags) = (args.collection, args.from, args.to, args.flags);
    let items = match &what {
        Selection::Owner(channel) => format!("the owner of {name}/{channel}"),
        Selection::Reader(channel) => format!("the reader of {name}/{channel}"),
        Selection::Segment(segment) => format!("segment {segment} of {name}"),
        Selection::All => format!("the assignments of {name}"),
    };
    let verb = if flags.waits() { "Moved" } else { "Moving" };
    let target = to.as_deref().unwrap_or("another node");
    let done = format!("{verb} {items} from {from} to {target}. Pinned until `unpin {name}`.");
    let change = async |c: &Client| c.move_assignments(&name, what, &from, to.as_deref()).await;
    flags
        .run(global, Goal::Collection(&name), done, change)
        .await
}

pub(super) async fn unpin(args: UnpinArgs, global: &Global) -> Result<()> {
    let (name, flags) = (args.collection, args.flags);
    let goal = Goal::Collection(&name);
    let done = format!("Unpinned collection {name}.");
    let change = async |c: &Client| c.unpin(&name).await;
    flags.run(global, goal, done, change).await
}
