//! `report`: how the child of `worker --exec` tells the cluster what its channel uses.

use anyhow::Result;
use serde_json::json;

use super::amounts::{checked, name_and_amount, uses_text};
use super::commit::OwnedChannel;
use super::global::Global;
use crate::model::Token;

#[derive(clap::Args)]
pub(super) struct Args {
    /// What the channel uses now, such as cpu=0.5 or memory=2Gi
    #[arg(required_unless_present = "keys", value_name = "NAME=AMOUNT", value_parser = name_and_amount)]
    uses: Vec<(String, f64)>,
    /// A sample of the keys that the channel has seen of late, each once for each request. An automatic split cuts
    /// where they divide evenly
    #[arg(long, value_name = "KEY", num_args = 1..)]
    keys: Vec<String>,
    #[command(flatten)]
    owned: OwnedChannel,
}

pub(super) async fn run(args: Args, global: &Global) -> Result<()> {
    let (collection, channel) = (&args.owned.collection, args.owned.channel);
    let uses: Vec<_> = args
        .uses
        .iter()
        .map(|(name, amount)| (name.as_str(), *amount))
        .collect();
    let (client, token) = (global.client()?, Token(args.owned.owner_token));
    // The cluster checks the numbers, so that it can count the reports that it refuses.
    if !uses.is_empty() {
        client.report(collection, channel, token, &uses).await?;
    }
    if !args.keys.is_empty() {
        client
            .report_keys(collection, channel, token, &args.keys)
            .await?;
    }
    let only_keys = uses.is_empty();
    let uses = checked(args.uses)?;
    global.show(&json!({ "uses": uses }), || {
        if only_keys {
            return format!(
                "channel {channel} of {collection} reported {} keys",
                args.keys.len()
            );
        }
        format!(
            "channel {channel} of {collection} uses {}",
            uses_text(&uses)
        )
    })
}
