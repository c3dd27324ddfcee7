//! Prints the nodes' events, as lines for people or as JSON.

use std::io::Write;
use std::time::UNIX_EPOCH;

use anyhow::Result;
use futures::StreamExt;
use futures::stream::select_all;
use serde::Serialize;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use crate::cli::output;
use crate::model::{HashRange, Kind, Token};
use crate::worker::{Event, EventKind, Events};

const EVENTS_PER_WRITE: usize = 512;

#[derive(Serialize)]
struct Line<'a> {
    at_ms: u128,
    node: &'a str,
    event: EventKind,
    kind: Kind,
    collection: &'a str,
    channel: u32,
    segment: Option<&'a str>,
    replica: Option<u32>,
    token: Option<Token>,
    /// Only for a channel that a split or a merge has made.
    #[serde(skip_serializing_if = "Option::is_none")]
    range: Option<HashRange>,
}

/// Ends when every node has, or when standard output fails. It has its own thread, since a pipe can block.
pub(super) fn start(nodes: Vec<(String, Events)>, json: bool) -> JoinHandle<Result<()>> {
    let runtime = Handle::current();
    tokio::task::spawn_blocking(move || {
        let (ids, streams): (Vec<_>, Vec<_>) = nodes.into_iter().unzip();
        let streams = streams
            .into_iter()
            .zip(&ids)
            .map(|(events, id)| events.map(move |event| (id, event)));
        let mut batches = select_all(streams).ready_chunks(EVENTS_PER_WRITE);
        while let Some(batch) = runtime.block_on(batches.next()) {
            let mut text = Vec::new();
            for (node, event) in batch {
                if json {
                    write_json(&mut text, node, &event)?
                } else {
                    write_text(&mut text, node, &event)?
                }
                text.push(b'\n');
            }
            output::bytes(&text)?;
        }
        Ok(())
    })
}

fn write_json(out: &mut Vec<u8>, node: &str, event: &Event) -> Result<()> {
    let (kind, at, assignment) = (event.kind, event.at, &event.assignment);
    let since_epoch = at.duration_since(UNIX_EPOCH).unwrap_or_default();
    let line = Line {
        at_ms: since_epoch.as_millis(),
        node,
        event: kind,
        kind: assignment.kind,
        collection: &assignment.collection,
        channel: assignment.channel,
        segment: assignment.segment.as_deref(),
        replica: assignment.replica,
        token: assignment.token,
        range: assignment
            .range
            .filter(|range| range.root() != assignment.channel),
    };
    Ok(serde_json::to_writer(out, &line)?)
}

fn write_text(out: &mut Vec<u8>, node: &str, event: &Event) -> Result<()> {
    let (kind, at, assignment) = (event.kind, event.at, &event.assignment);
    let event = match kind {
        EventKind::Acquired => "acquired",
        EventKind::Released => "released",
        EventKind::Lost => "lost",
        EventKind::Prepared => "prepared",
        EventKind::Discarded => "discarded",
    };
    let at = humantime::format_rfc3339_millis(at.max(UNIX_EPOCH));
    write!(
        out,
        "{at} {node} {event:8} {:7} {} channel {}",
        assignment.kind, assignment.collection, assignment.channel
    )?;
    if let Some(segment) = &assignment.segment {
        write!(out, " segment {segment}")?;
    }
    if let Some(replica) = assignment.replica {
        write!(out, " replica {replica}")?;
    }
    if let Some(token) = assignment.token {
        write!(out, " token {token}")?;
    }
    Ok(())
}
