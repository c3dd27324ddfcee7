//! `commit`: how the child of `worker --exec` records its progress.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use anyhow::Result;
use serde_json::json;

use super::amounts::{checked, name_and_amount};
use super::global::Global;
use super::segment::id_and_rows;
use crate::client::Commit;
use crate::model::Token;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The channel's new checkpoint
    #[arg(allow_negative_numbers = true)]
    checkpoint: OsString,
    /// Add a segment in the same commit; repeat for more
    #[arg(long, value_name = "ID:ROWS", value_parser = id_and_rows)]
    add: Vec<(String, u64)>,
    /// What each copy of the added segments is expected to use, until it reports; repeat for more
    #[arg(long, value_name = "NAME=AMOUNT", value_delimiter = ',', value_parser = name_and_amount, requires = "add")]
    uses: Vec<(String, f64)>,
    /// Drop a segment in the same commit; repeat for more
    #[arg(long, value_name = "ID")]
    drop: Vec<String>,
    /// Refuse unless the channel is at this version, which is 0 before its first commit
    #[arg(long, value_name = "N")]
    expect_version: Option<u64>,
    #[command(flatten)]
    owned: OwnedChannel,
}

/// The flags that `worker --exec` sets for its child.
#[derive(clap::Args)]
pub(super) struct OwnedChannel {
    /// The channel's collection
    #[arg(long, env = "SHARDWRIGHT_COLLECTION", value_name = "C")]
    pub collection: String,
    /// The channel
    #[arg(long, env = "SHARDWRIGHT_CHANNEL", value_name = "N")]
    pub channel: u32,
    /// The fencing token that the channel's owner was given
    #[arg(long, env = "SHARDWRIGHT_OWNER_TOKEN", value_name = "N")]
    pub owner_token: u64,
}

pub(super) async fn run(args: Args, global: &Global) -> Result<()> {
    let (collection, channel) = (&args.owned.collection, args.owned.channel);
    let (token, checkpoint) = (Token(args.owned.owner_token), args.checkpoint.into_vec());
    let mut commit = Commit::new(collection, channel, token, checkpoint);
    if let Some(version) = args.expect_version {
        commit = commit.expect_version(version);
    }
    checked(args.uses.clone())?;
    let uses = Vec::from_iter(
        args.uses
            .iter()
            .map(|(name, amount)| (name.as_str(), *amount)),
    );
    for (id, rows) in args.add {
        commit = commit.add_segment_with_uses(id, rows, &uses);
    }
    let commit = args.drop.into_iter().fold(commit, Commit::drop_segment);
    let version = global.client()?.commit(commit).await?;
    global.show(&json!({ "version": version }), || {
        format!("channel {channel} of {collection} is at version {version}")
    })
}
