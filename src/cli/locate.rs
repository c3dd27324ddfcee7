//! `locate`: the channel and the owner of each key.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};
use serde::Serialize;

use super::global::Global;
use super::output::{optional, table};
use crate::model::hash_of;

#[derive(clap::Args)]
pub(super) struct Args {
    collection: String,
    /// The keys; put -- before one that begins with a dash
    #[arg(value_name = "KEY", required = true, allow_negative_numbers = true)]
    keys: Vec<OsString>,
}

#[derive(Serialize)]
struct Location {
    key: String,
    channel: u32,
    /// `None` while the channel has no owner.
    node: Option<String>,
    hash: String,
}

pub(super) async fn run(args: Args, global: &Global) -> Result<()> {
    let routes = global.client()?.routes(&args.collection).await?;
    let locate = |key: &OsString| {
        let route = routes.locate(key.as_bytes());
        let route = route.with_context(|| format!("no channel holds the key {key:?}"))?;
        Ok(Location {
            key: key.to_string_lossy().into_owned(),
            channel: route.channel,
            node: route.owner.as_ref().map(|owner| owner.node.clone()),
            hash: format!("{:016x}", hash_of(key.as_bytes())),
        })
    };
    let locations = args.keys.iter().map(locate).collect::<Result<Vec<_>>>()?;
    global.show(&locations, || {
        let rows = locations.iter().map(|location| {
            let (key, channel) = (location.key.clone(), location.channel.to_string());
            [
                key,
                channel,
                optional(&location.node),
                location.hash.clone(),
            ]
        });
        table(["KEY", "CHANNEL", "NODE", "HASH"], rows)
    })
}
