//! What happened in one run, as its workers, routers and operators saw it. The checks read nothing
//! else, so they judge simulated runs and real processes alike.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use xxhash_rust::xxh3::Xxh3;

use crate::model::{Kind, Token};

pub(crate) type Text = Arc<str>;

/// Events in order of time.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(transparent)]
pub(crate) struct History {
    entries: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Entry {
    /// On the one clock of the whole run, which no fault touches.
    pub at_ms: u64,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(crate) enum Event {
    /// The run is meant to have faults of this kind.
    FaultAsked {
        fault: Text,
    },
    /// A fault took effect.
    Fault {
        fault: Text,
        target: Text,
    },
    /// A member began to lead.
    Elected {
        member: Text,
        term: u64,
    },
    /// An operator's command was answered.
    Command {
        command: Text,
        error: Option<Text>,
    },
    /// An operator ordered a collection dropped. An `Unloaded` comes with it.
    Dropped {
        collection: Text,
    },
    /// An operator ordered a collection released or dropped.
    Unloaded {
        collection: Text,
    },
    /// A worker took something up. An owner comes with its token, and the checkpoint that it got.
    Acquired {
        process: Process,
        item: Item,
        token: Option<Token>,
        checkpoint: Option<u64>,
    },
    Released {
        process: Process,
        item: Item,
    },
    /// An owner's lease ran out. The entry's time is when it did, not when the worker noticed.
    Lost {
        process: Process,
        item: Item,
    },
    /// A worker began to let go of everything unbidden: it was dismissed, or its drain was over.
    Leaving {
        process: Process,
    },
    /// A worker exited or was killed.
    Ended {
        process: Process,
    },
    /// The cluster registered a node.
    Up {
        node: Text,
    },
    /// The cluster gave a node up: it died, was removed, or was replaced by a newer incarnation.
    Down {
        node: Text,
    },
    /// A channel's complete routes changed. `servers` is what all of them name; empty means none.
    Routes {
        channel: Channel,
        servers: Vec<Server>,
    },
    /// The cluster took an owner's commit. Checkpoints are numbers, each used once.
    Committed {
        channel: Channel,
        token: Token,
        checkpoint: u64,
    },
    /// The cluster said that a node is safe to stop.
    SafeToStop {
        node: Text,
    },
    /// A member's digest of its state at a log index.
    Digest {
        member: Text,
        index: u64,
        digest: u64,
    },
    /// From here on there are no commands, and no faults but changes of leader.
    Calm,
    /// The cluster said that it has settled.
    Settled,
    /// The run gave up waiting for that.
    Unsettled {
        blockers: Vec<String>,
    },
}

/// One run of a worker.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Process {
    pub node: Text,
    pub run: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Channel {
    pub collection: Text,
    pub number: u32,
}

/// What an assignment is of. Copies in different replicas are alike to whoever reads them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Item {
    pub kind: Kind,
    pub channel: Channel,
    pub segment: Option<Text>,
}

/// A node that a route sends reads to: for one segment, or else as the reader.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Server {
    pub node: Text,
    pub segment: Option<Text>,
}

impl History {
    /// An event may be recorded late. It goes after all others of its time.
    pub fn record(&mut self, at_ms: u64, event: Event) {
        let later = self.entries.iter().rev();
        let place = self.entries.len() - later.take_while(|entry| entry.at_ms > at_ms).count();
        self.entries.insert(place, Entry { at_ms, event });
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// A hash of the history's JSON.
    pub fn digest(&self) -> u64 {
        let mut hasher = Xxh3::new();
        let mut line = Vec::new();
        for entry in &self.entries {
            line.clear();
            serde_json::to_writer(&mut line, entry).expect("entries are plain data");
            hasher.update(&line);
        }
        hasher.digest()
    }
}

impl Server {
    pub fn item(&self, channel: &Channel) -> Item {
        Item {
            kind: if self.segment.is_some() {
                Kind::Segment
            } else {
                Kind::Reader
            },
            channel: channel.clone(),
            segment: self.segment.clone(),
        }
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (run {})", self.node, self.run)
    }
}

impl fmt::Display for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "channel {} of {}", self.number, self.collection)
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.segment {
            Some(segment) => write!(f, "segment {segment} of {}", self.channel),
            None => write!(f, "the {} of {}", self.kind, self.channel),
        }
    }
}
