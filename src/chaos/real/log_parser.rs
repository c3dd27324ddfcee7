//! Reads what the processes printed into the record.

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use serde::Deserialize;

use super::cluster::RecordedCluster;
use super::record::{Election, Recorder};
use crate::chaos::history::{Channel, Entry, Event, History, Item, Process};
use crate::model::{Kind, Token};
use crate::testbed::read_log;

/// A worker's event. Lines of any other form are the worker's own business.
#[derive(Deserialize)]
struct Line {
    at_ms: u64,
    event: Verb,
    kind: Kind,
    collection: String,
    channel: u32,
    segment: Option<String>,
    token: Option<Token>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Verb {
    Acquired,
    Released,
    Lost,
}

/// Within one millisecond, what a worker lets go comes before what another takes up.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    Before,
    After,
    Director,
}

pub(super) fn collect(cluster: &RecordedCluster, recorder: &Recorder) {
    let (mut told, mut elections) = (Vec::new(), Vec::new());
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
            told.extend(events(&run, &output, &checkpoints, recorder));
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
        told.extend(ours.map(|entry| (Turn::Director, entry.clone())));
        told.sort_by_key(|(turn, entry)| (entry.at_ms, *turn));
        record.events = History::from_iter(told.into_iter().map(|(_, entry)| entry));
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
    let (token, checkpoint) = line
        .split_once("checkpoint of token ")?
        .1
        .split_once(": ")?;
    Some((Token(token.parse().ok()?), checkpoint.parse().ok()?))
}

fn events(
    run: &Process,
    output: &str,
    checkpoints: &BTreeMap<Token, u64>,
    recorder: &Recorder,
) -> Vec<(Turn, Entry)> {
    let mut last_acquired_ms = None;
    let event = |line: Line| {
        let (process, token) = (run.clone(), line.token);
        let item = Item {
            kind: line.kind,
            channel: Channel {
                collection: line.collection.into(),
                number: line.channel,
            },
            segment: line.segment.map(Into::into),
        };
        let event = match line.event {
            Verb::Acquired => {
                last_acquired_ms = Some(line.at_ms);
                Event::Acquired {
                    process,
                    item,
                    token,
                    checkpoint: token.and_then(|token| checkpoints.get(&token).copied()),
                }
            }
            Verb::Released => Event::Released { process, item },
            Verb::Lost => Event::Lost { process, item },
        };
        let turn = if last_acquired_ms == Some(line.at_ms) {
            Turn::After
        } else {
            Turn::Before
        };
        let entry = Entry {
            at_ms: recorder.since_start(line.at_ms),
            since_ms: None,
            event,
        };
        (turn, entry)
    };
    output
        .lines()
        .flat_map(serde_json::from_str)
        .map(event)
        .collect()
}
