//! Reads what the processes printed into the record.

use serde::Deserialize;

use super::record::Recorder;
use super::stage::{Stage, read};
use crate::chaos::history::{Channel, Event, History, Item, Process};
use crate::model::{Kind, Token};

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

pub(super) fn collect(stage: &Stage, recorder: &Recorder) {
    let mut told = Vec::new();
    for run in stage.all_runs() {
        if stage.is_worker(&run.node) {
            told.extend(events(&run, &read(&stage.file(&run, "out")), recorder));
        }
        let is_grave = |line: &&str| {
            line.contains(" panicked at ") || !stage.is_worker(&run.node) && line.contains("ALARM")
        };
        if let Some(line) = read(&stage.file(&run, "log")).lines().find(is_grave) {
            recorder.mishap(format!("{run}: {line}"));
        }
    }
    recorder.with(|record| {
        let ours = record.events.entries().iter();
        told.extend(ours.map(|entry| (entry.at_ms, Turn::Director, entry.event.clone())));
        told.sort_by_key(|&(at_ms, turn, _)| (at_ms, turn));
        record.events = History::default();
        for (at_ms, _, event) in told {
            record.events.record(at_ms, event);
        }
    });
}

fn events(run: &Process, output: &str, recorder: &Recorder) -> Vec<(u64, Turn, Event)> {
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
                    checkpoint: None,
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
        (recorder.since_start(line.at_ms), turn, event)
    };
    output
        .lines()
        .flat_map(serde_json::from_str)
        .map(event)
        .collect()
}
