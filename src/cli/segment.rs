//! `segment`: a collection's sealed data.

use std::path::PathBuf;

use anyhow::Result;

use super::amounts::{checked, name_and_amount, uses_text};
use super::change::ChangeFlags;
use super::files::{Text, segments};
use super::global::Global;
use super::output::{counted, table};
use super::wait::Goal;
use crate::client::{Client, NewSegment};

#[derive(clap::Subcommand)]
pub(super) enum Args {
    /// List a collection's segments
    List { collection: String },
    /// Add segments, in one commit
    Add(Add),
    /// Drop segments, in one commit
    Drop {
        collection: String,
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
        #[command(flatten)]
        flags: ChangeFlags,
    },
}

#[derive(clap::Args)]
pub(super) struct Add {
    collection: String,
    #[arg(value_name = "ID:ROWS", value_parser = id_and_rows, required_unless_present = "file")]
    segments: Vec<(String, u64)>,
    /// The channel that they belong to
    #[arg(long, value_name = "N", required_unless_present = "file")]
    channel: Option<u32>,
    /// What each copy of them is expected to use, until it reports; repeat for more
    #[arg(long, value_name = "NAME=AMOUNT", value_delimiter = ',', value_parser = name_and_amount)]
    uses: Vec<(String, f64)>,
    /// JSON Lines of {"id", "channel", "rows"}, each with optional "uses"; `-` reads standard input
    #[arg(long, short, conflicts_with_all = ["segments", "channel", "uses"])]
    file: Option<PathBuf>,
    /// Drop these segments in the same commit, as a compaction does
    #[arg(long, value_name = "ID,...", value_delimiter = ',', value_parser = super::global::trimmed)]
    drop: Vec<String>,
    #[command(flatten)]
    flags: ChangeFlags,
}

pub(super) async fn run(args: Args, global: &Global) -> Result<()> {
    match args {
        Args::List { collection } => {
            let segments = global.client()?.segments(&collection).await?;
            let rows = segments.iter().map(|segment| {
                [
                    segment.id.clone(),
                    segment.channel.to_string(),
                    segment.rows.to_string(),
                    uses_text(&segment.uses),
                ]
            });
            global.show(&segments, || {
                table(["SEGMENT", "CHANNEL", "ROWS", "USES"], rows)
            })
        }
        Args::Add(args) => add(args, global).await,
        Args::Drop {
            collection: name,
            ids,
            flags,
        } => {
            let goal = Goal::Collection(&name);
            let done = format!("Dropped {}.", counted(ids.len(), "segment"));
            let change = async |c: &Client| c.edit_segments(&name, Vec::new(), ids).await;
            flags.run(global, goal, done, change).await
        }
    }
}

async fn add(args: Add, global: &Global) -> Result<()> {
    let (name, drop, flags) = (args.collection, args.drop, args.flags);
    let new: Vec<_> = match (args.file, args.channel) {
        (Some(path), _) => segments::parse(&Text::read(&path, segments::LIMIT_MIB)?)?,
        (None, channel) => {
            let uses = checked(args.uses)?;
            let segment = |(id, rows)| NewSegment {
                uses: uses.clone(),
                ..NewSegment::new(id, channel.unwrap_or_default(), rows)
            };
            args.segments.into_iter().map(segment).collect()
        }
    };
    let done = match drop.len() {
        0 => format!("Added {}.", counted(new.len(), "segment")),
        dropped => format!(
            "Added {}, and dropped {dropped}.",
            counted(new.len(), "segment")
        ),
    };
    let goal = Goal::Collection(&name);
    let change = async |c: &Client| c.edit_segments(&name, new, drop).await;
    flags.run(global, goal, done, change).await
}

pub(super) fn id_and_rows(text: &str) -> Result<(String, u64), &'static str> {
    text.rsplit_once(':')
        .and_then(|(id, rows)| Some((id.into(), rows.parse().ok()?)))
        .ok_or("write a segment's id and its rows, such as s1:1000")
}
