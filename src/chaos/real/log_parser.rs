//! Parses the processes' logs and output into the record.

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use serde::Deserialize;

use super::cluster::RecordedCluster;
use super::record::{Election, Recorder};
use crate::chaos::history::{Channel, Entry, Event, History, Item, Process};
use crate::model::{Kind, Token};
use crate::testbed::read_log;

/// An event that a worker printed. Lines of any other form are ignored.
#[derive(Deserialize)]
struct WorkerEvent {
    at_ms: u64,
    event: Action,
    kind: Kind,
    collection: String,
    channel: u32,
    segment: Option<String>,
    token: Option<Token>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Acquired,
    Released,
    Lost,
    Prepared,
}

/// The order within one millisecond: releases, then acquisitions, then the run's own events.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Order {
    Release,
    Acquire,
    Run,
}

pub(super) fn collect(cluster: &RecordedCluster, recorder: &Recorder) {
    let (mut entries, mut elections) = (Vec::new(), Vec::new());
    for run in cluster.all_runs() {
        let log = read_log(&cluster.file(&run, "log"));
        let first_with = |words| log.lines().find(|line| line.contains(words));
        if let Some(line) = first_with(" panicked at ") {
            let message = format!("{run}: {line}");
            recorder.note(Event::Panicked { message });
        }
        if cluster.is_worker(&run.node) {
            let checkpoints = log.lines().filter_map(checkpoint).collect();
            let output = read_log(&cluster.file(&run, "out"));
            entries.extend(events(&run, &output, &checkpoints, recorder));
        } else {
            elections.extend(log.lines().filter_map(|line| election(line, recorder)));
            if let Some(line) = first_with("ALARM") {
                recorder.fail(format!("{run}: {line}"));
            }
        }
    }
    elections.sort_by_key(|election| (election.term, election.at_ms));
    elections.dedup_by_key(|election| election.term);
    recorder.with(|record| {
        let ours = record.events.entries().iter();
        entries.extend(ours.map(|entry| (Order::Run, entry.clone())));
        entries.sort_by_key(|(order, entry)| (entry.at_ms, *order));
        record.events = History::from_iter(entries.into_iter().map(|(_, entry)| entry));
        record.elections = elections;
    });
}

/// From a line of a member's log.
fn election(line: &str, recorder: &Recorder) -> Option<Election> {
    let (start, fields) = line.split_once("the cluster has a leader")?;
    let time = humantime::parse_rfc3339(start.split_whitespace().next()?).ok()?;
    let field = |name| fields.split_whitespace().find_map(|f| f.strip_prefix(name));
    Some(Election {
        at_ms: recorder.since_start(time.duration_since(UNIX_EPOCH).ok()?.as_millis() as u64),
        leader: field("leader=")?.trim_matches('"').into(),
        term: field("term=")?.parse().ok()?,
    })
}

/// From a line of a worker's log, where its hook prints what each owner started from.
fn checkpoint(line: &str) -> Option<(Token, u64)> {
    let (_, rest) = line.split_once("checkpoint of token ")?;
    let (token, checkpoint) = rest.split_once(": ")?;
    Some((Token(token.parse().ok()?), checkpoint.parse().ok()?))
}

fn events(
    run: &Process,
    output: &str,
    checkpoints: &BTreeMap<Token, u64>,
    recorder: &Recorder,
) -> Vec<(Order, Entry)> {
    let mut last_acquired_ms = None;
    let event = |line: WorkerEvent| {
        let (process, token) = (run.clone(), line.token);
        let item = Item {
            kind: line.kind,
            channel: Channel::new(line.collection, line.channel),
            segment: line.segment.map(Into::into),
        };
        let event = match line.event {
            Action::Acquired => {
                last_acquired_ms = Some(line.at_ms);
                Event::Acquired {
                    process,
                    item,
                    token,
                    checkpoint: token.and_then(|token| checkpoints.get(&token).copied()),
                }
            }
            Action::Prepared => Event::Preparing {
                process,
                channel: item.channel,
            },
            Action::Released => Event::Released { process, item },
            Action::Lost => Event::Lost { process, item },
        };
        let order = match last_acquired_ms == Some(line.at_ms) {
            true => Order::Acquire,
            false => Order::Release,
        };
        let at_ms = recorder.since_start(line.at_ms);
        (order, Entry::new(None, at_ms, event))
    };
    let lines = output.lines().flat_map(serde_json::from_str);
    lines.map(event).collect()
}
