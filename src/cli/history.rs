//! `history`: what happened, why, and who asked for it.

use std::pin::pin;
use std::time::SystemTime;

use anyhow::Result;
use futures::TryStreamExt;

use super::global::{Global, moment};
use super::output::{self, plain, time};
use crate::client::{HistoryEvent, HistoryFilter, HistoryKind};
use crate::model::history::Cursor;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Only this collection's
    #[arg(long)]
    collection: Option<String>,
    /// Only this channel's
    #[arg(long, value_name = "N", requires = "collection")]
    channel: Option<u32>,
    /// Only this node's own, and the moves to and from it
    #[arg(long)]
    node: Option<String>,
    /// Only what this actor asked for, and what followed from that
    #[arg(long)]
    actor: Option<String>,
    /// Only this service's
    #[arg(long)]
    service: Option<String>,
    /// Only since this long ago, such as 8h, or since this RFC 3339 time
    #[arg(long, value_name = "DURATION|TIME", value_parser = moment)]
    since: Option<SystemTime>,
    /// Only until then
    #[arg(long, value_name = "DURATION|TIME", value_parser = moment, conflicts_with = "follow")]
    until: Option<SystemTime>,
    /// Only what users asked for, whether or not it was refused: the audit log
    #[arg(long)]
    changes: bool,
    /// Also every step of each assignment
    #[arg(long, conflicts_with = "changes")]
    steps: bool,
    /// Resume after the event with this index and seq; a bare index skips all its events
    #[arg(long, value_name = "INDEX[.SEQ]")]
    after: Option<Cursor>,
    /// Only the newest N
    #[arg(long, value_name = "N")]
    last: Option<u32>,
    /// Keep printing new events
    #[arg(long, short)]
    follow: bool,
}

impl Args {
    fn filter(self) -> HistoryFilter {
        fn with<T>(
            filter: HistoryFilter,
            value: Option<T>,
            set: fn(HistoryFilter, T) -> HistoryFilter,
        ) -> HistoryFilter {
            value.into_iter().fold(filter, set)
        }
        let mut filter = HistoryFilter::all();
        filter = with(filter, self.collection, HistoryFilter::collection);
        filter = with(filter, self.channel, HistoryFilter::channel);
        filter = with(filter, self.node, HistoryFilter::node);
        filter = with(filter, self.actor, HistoryFilter::actor);
        filter = with(filter, self.service, HistoryFilter::service);
        filter = with(filter, self.since, HistoryFilter::since);
        filter = with(filter, self.until, HistoryFilter::until);
        filter = with(filter, self.last, HistoryFilter::last);
        filter = with(filter, self.after, |filter, at| {
            filter.after(at.index, at.seq)
        });
        filter = if self.changes {
            filter.changes()
        } else {
            filter
        };
        if self.steps { filter.steps() } else { filter }
    }
}

/// It prints each page as it comes, since the history may be larger than memory.
pub(super) async fn run(args: Args, global: &Global) -> Result<()> {
    let (follow, is_array) = (args.follow, global.json && !args.follow);
    let mut pages = pin!(global.client()?.history_pages(args.filter(), follow));
    let mut is_empty = true;
    while let Some(page) = pages.try_next().await? {
        let mut out = Vec::new();
        for event in &page {
            if is_array {
                out.push(if is_empty { b'[' } else { b',' });
            }
            match global.json {
                true => serde_json::to_writer(&mut out, event)?,
                false => out.extend(text(event).bytes()),
            }
            if !is_array {
                out.push(b'\n');
            }
            is_empty = false;
        }
        output::bytes(&out)?;
    }
    match (is_array, is_empty) {
        (true, true) => output::line("[]")?,
        (true, false) => output::line("]")?,
        (false, true) => output::note("No event matches."),
        (false, false) => {}
    }
    Ok(())
}

fn text(event: &HistoryEvent) -> String {
    let (at, message, cause) = (time(event.at_ms), &event.message, &event.cause.message);
    plain(&match event.kind {
        HistoryKind::Change if cause.starts_with(&format!("`{message}`")) => {
            format!("{at}  {cause}")
        }
        HistoryKind::Refused => format!("{at}  {cause} was {message}"),
        _ => format!("{at}  {message}; cause: {cause}"),
    })
}
