//! What one run saw. From outside the processes, the moment of a change is known only to lie in
//! an interval, so much of it does not fit the simulator's history, whose times are exact.

use std::time::{Instant, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use serde::Serialize;

use super::Fault;
use crate::chaos::history::{Event, History, Server, Text};

/// Times count from the start of the run.
#[derive(Default, Serialize)]
pub(super) struct Record {
    /// What workers printed, and what the run did.
    pub events: History,
    pub faults: Vec<Episode>,
    pub leaders: Vec<Reign>,
    pub calls: Vec<Call>,
    /// For each watcher, the changes of keys that it was sent, in order.
    pub watches: Vec<Vec<Stored>>,
    /// The store at the end. `None` if it could not be read.
    pub contents: Option<Contents>,
    pub routes: Vec<Sighting>,
    pub deaths: Vec<Death>,
    /// Whether all members told their digest at one last index.
    pub digests_compared: bool,
    /// Processes that ended unbidden or panicked, and faults that were never recovered from.
    pub mishaps: Vec<(u64, String)>,
}

/// A fault that took effect.
#[derive(Serialize)]
pub(super) struct Episode {
    pub fault: Fault,
    pub target: String,
    pub from_ms: u64,
    pub to_ms: u64,
}

#[derive(Serialize)]
pub(super) struct Reign {
    pub from_ms: u64,
    pub leader: Option<String>,
}

/// One call to the key-value store.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Call {
    pub client: u32,
    pub sent_us: u64,
    pub answered_us: u64,
    pub key: String,
    #[serde(flatten)]
    pub request: Request,
    #[serde(flatten)]
    pub answer: Answer,
}

/// No value is written twice in a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "request", rename_all = "snake_case")]
pub(super) enum Request {
    Get,
    Put {
        value: u64,
    },
    /// A put, if the key holds `expected`.
    Swap {
        expected: Option<u64>,
        value: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "answer", rename_all = "snake_case")]
pub(super) enum Answer {
    Read {
        found: Option<u64>,
    },
    Written {
        revision: i64,
    },
    /// The key held something else than the swap expected.
    Mismatch,
    NotApplied,
    Unknown,
}

impl Request {
    pub fn value(self) -> Option<u64> {
        match self {
            Self::Get => None,
            Self::Put { value } | Self::Swap { value, .. } => Some(value),
        }
    }
}

/// A key's value as of the write at `revision`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(super) struct Stored {
    pub revision: i64,
    pub key: String,
    pub value: u64,
}

#[derive(Serialize)]
pub(super) struct Contents {
    pub revision: i64,
    /// Each key's last write, and how many writes it has had.
    pub keys: Vec<(Stored, i64)>,
}

/// The routes, as they were at some moment up to `seen_ms`.
#[derive(Serialize)]
pub(super) struct Sighting {
    /// When they were asked for. `None` for those that a watch sent, which may be of any age.
    pub asked_ms: Option<u64>,
    pub seen_ms: u64,
    pub version: u64,
    /// For each channel, all that its complete routes name.
    pub channels: Vec<Vec<Server>>,
}

/// The cluster gave up a run of a worker, at some moment between the two times.
#[derive(Serialize)]
pub(super) struct Death {
    pub node: Text,
    pub proposed_ms: u64,
    pub seen_ms: u64,
}

/// The run's clock, and its record as it grows.
pub(super) struct Recorder {
    start: Instant,
    start_unix_ms: u64,
    record: Mutex<Record>,
}

impl Recorder {
    pub fn new() -> Self {
        let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH);
        Self {
            start: Instant::now(),
            start_unix_ms: since_1970.unwrap_or_default().as_millis() as u64,
            record: Mutex::default(),
        }
    }

    /// For calls, which only this process times.
    pub fn now_us(&self) -> u64 {
        self.start.elapsed().as_micros() as u64
    }

    /// For all that is set beside the times that other processes tell.
    pub fn now_ms(&self) -> u64 {
        let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH);
        self.since_start(since_1970.unwrap_or_default().as_millis() as u64)
    }

    pub fn since_start(&self, unix_ms: u64) -> u64 {
        unix_ms.saturating_sub(self.start_unix_ms)
    }

    pub fn with<T>(&self, edit: impl FnOnce(&mut Record) -> T) -> T {
        edit(&mut self.record.lock())
    }

    pub fn note(&self, event: Event) {
        self.with(|record| record.events.record(self.now_ms(), event));
    }

    pub fn mishap(&self, what: String) {
        self.with(|record| record.mishaps.push((self.now_ms(), what)));
    }
}
