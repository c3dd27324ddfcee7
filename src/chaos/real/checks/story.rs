//! Short records for the checks' own tests. All are about the key `k`, the node `w1`, and mostly channel 0.

use crate::chaos::history::{Channel, Event, Item, Process, Server};
use crate::chaos::real::record::{Answer, Call, Contents, Record, Request, Sighting, Stored};
use crate::chaos::real::workload::operator::COLLECTION;
use crate::model::{Kind, Token};

/// The calls, one after another.
pub(super) fn calls(calls: &[(Request, Answer)]) -> Record {
    let call = |(sent_us, &(request, answer))| Call {
        client: 1,
        sent_us,
        answered_us: sent_us + 5,
        key: "k".into(),
        request,
        answer,
    };
    Record {
        calls: (0..).step_by(10).zip(calls).map(call).collect(),
        ..Record::default()
    }
}

/// An acknowledged put, whose value is its revision.
pub(super) fn put(revision: i64) -> (Request, Answer) {
    (
        Request::Put {
            value: revision as u64,
        },
        Answer::Written { revision },
    )
}

pub(super) fn stored(revision: i64) -> Stored {
    Stored {
        revision,
        key: "k".into(),
        value: revision as u64,
    }
}

pub(super) fn contents(revision: i64, writes: i64) -> Option<Contents> {
    Some(Contents {
        revision,
        keys: vec![(stored(revision), writes)],
    })
}

/// A read of the routes that took 10 ms.
pub(super) fn sighting(asked_ms: u64, readers: &[&str]) -> Sighting {
    let server = |&node: &&str| Server {
        node: node.into(),
        segment: None,
    };
    Sighting {
        asked_ms: Some(asked_ms),
        seen_ms: asked_ms + 10,
        version: asked_ms,
        channels: vec![readers.iter().map(server).collect()],
    }
}

pub(super) fn process(run: u64) -> Process {
    Process {
        node: "w1".into(),
        run,
    }
}

fn item(kind: Kind, number: u32) -> Item {
    Item {
        kind,
        channel: Channel {
            collection: COLLECTION.into(),
            number,
        },
        segment: None,
    }
}

pub(super) fn acquired(run: u64, kind: Kind, channel: u32, token: Option<Token>) -> Event {
    Event::Acquired {
        process: process(run),
        item: item(kind, channel),
        token,
        checkpoint: None,
    }
}

pub(super) fn released_reader(channel: u32) -> Event {
    Event::Released {
        process: process(1),
        item: item(Kind::Reader, channel),
    }
}
