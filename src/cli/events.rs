//! `events`: recent decisions, each with its reason.

use anyhow::Result;

use super::global::Global;
use super::output::{self, plain, time};
use crate::client::Event;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Keep printing new events
    #[arg(long, short)]
    follow: bool,
}

pub(super) async fn run(args: Args, global: &Global) -> Result<()> {
    let client = global.client()?;
    if args.follow {
        let mut updates = client.follow_events();
        while let Some(event) = updates.next().await.transpose()? {
            global.show(&event, || text(&event))?;
        }
        return Ok(());
    }
    let events = client.events().await?;
    if global.json {
        return output::json(&events);
    }
    events
        .iter()
        .try_for_each(|event| output::line(text(event)))
}

fn text(event: &Event) -> String {
    let at = time(event.at_ms);
    plain(&format!("{at}  {}: {}", event.message, event.reason))
}
