//! `routes`: the nodes that serve each channel of a collection.

use std::collections::BTreeMap;

use anyhow::Result;

use super::global::Global;
use super::output::{list, optional, table};
use crate::client::{ChannelRoute, ReaderRoute, Routes};

#[derive(clap::Args)]
pub(super) struct Args {
    collection: String,
    /// Print the routes again at each change
    #[arg(long)]
    watch: bool,
}

pub(super) async fn run(args: Args, global: &Global) -> Result<()> {
    let client = global.client()?;
    if !args.watch {
        let routes = client.routes(&args.collection).await?;
        return global.show(&routes, || text(&routes));
    }
    let mut updates = client.watch_routes(&args.collection);
    while let Some(routes) = updates.next().await.transpose()? {
        global.show(&routes, || {
            format!("Version {}\n{}\n", routes.version, text(&routes))
        })?;
    }
    Ok(())
}

/// One row for each complete route, and one for a channel that has none.
pub(super) fn text(routes: &Routes) -> String {
    let rows = routes.channels.iter().flat_map(|channel| {
        let none = channel.readers.is_empty().then_some(None);
        let readers = channel.readers.iter().map(Some).chain(none);
        readers.map(move |reader| row(channel, reader))
    });
    table(
        [
            "CHANNEL", "OWNER", "TOKEN", "REPLICA", "READER", "SEGMENTS", "STANDBYS", "RANGE",
        ],
        rows,
    )
}

fn row(channel: &ChannelRoute, reader: Option<&ReaderRoute>) -> [String; 8] {
    let owner = channel.owner.as_ref();
    let mut held = BTreeMap::<&str, usize>::new();
    for segment in reader.iter().flat_map(|reader| &reader.segments) {
        *held.entry(&segment.node).or_default() += 1;
    }
    [
        channel.channel.to_string(),
        optional(&owner.map(|owner| &owner.node)),
        optional(&owner.map(|owner| owner.token)),
        optional(&reader.map(|reader| reader.replica)),
        optional(&reader.map(|reader| &reader.node)),
        list(held.iter().map(|(node, count)| format!("{node}:{count}"))),
        list(channel.standbys.iter().map(|standby| standby.node.as_str())),
        optional(&channel.range),
    ]
}
