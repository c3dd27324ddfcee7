//! The events of one run, as its workers, routers and operators saw them. The checks read nothing
//! else, so they work on simulated runs and real processes alike.
//!
//! The simulator knows the exact time of every event. For real processes, some events are known
//! only to lie in an interval, and the checks accept any time in it.

pub(crate) mod causes;
pub(crate) mod store;

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use serde::Serialize;
use xxhash_rust::xxh3::Xxh3;

use crate::model::{HashRange, Kind, Token};

pub(crate) type Text = Arc<str>;

/// Events in order of time.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(transparent)]
pub(crate) struct History {
    entries: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Entry {
    /// On the run's global clock, which no fault affects.
    pub at_ms: u64,
    /// Set if the event is known only to have happened between this and `at_ms`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since_ms: Option<u64>,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(crate) enum Event {
    /// The run is meant to have faults of this kind.
    FaultAsked { fault: Text },
    /// A fault took effect.
    Fault { fault: Text, target: Text },
    /// A fault impairs part of the cluster from now until `until_ms`. The checks accept no other
    /// reason for a delay, or for the death of a running worker.
    Impaired {
        fault: Text,
        scope: Scope,
        until_ms: u64,
    },
    /// The setting `lease` has this value from now on.
    LeaseLength {
        lease_ms: u64,
        /// Longer than `lease_ms` while leases from before a reduction may still run.
        longest_ms: u64,
    },
    /// A member began to lead.
    Elected { member: Text, term: u64 },
    /// An operator's command was answered.
    Command { command: Text, error: Option<Text> },
    /// An operator asked for a change, and was not refused.
    Asked {
        /// `None` under cluster version 1.
        actor: Option<Text>,
        request: causes::Request,
        /// If not, it may take effect at any later time, or never.
        answered: bool,
    },
    /// The cluster's own history has this move, at this time.
    Moved(Box<causes::Move>),
    /// The cluster version was raised, so the causes of what began before are not known.
    CausesForgotten,
    /// The run read the cluster's history, which may lack what happens from here on.
    HistoryRead,
    /// A worker was sent SIGTERM.
    Stopping { process: Process },
    /// An operator dropped a collection, when no token higher than `last_token` had been issued. An `Unloaded` comes
    /// with it.
    Dropped { collection: Text, last_token: Token },
    /// An operator released or dropped a collection.
    Unloaded { collection: Text },
    /// A worker runs this service. One with no such event runs `default`.
    Runs { process: Process, service: Text },
    /// Every collection of this name belongs to this service. Any other belongs to `default`.
    Belongs { collection: Text, service: Text },
    /// This service is in trouble until `until_ms`, and nothing else is.
    Trouble { service: Text, until_ms: u64 },
    /// From now on, until the next such event, the collection's reads must be able to lose any one of
    /// these zones. Each is listed with its nodes.
    Losable {
        collection: Text,
        zones: BTreeMap<Text, Vec<Text>>,
    },
    /// A worker acquired an item. An owner has its token, and the checkpoint that it starts from.
    Acquired {
        process: Process,
        item: Item,
        token: Option<Token>,
        checkpoint: Option<u64>,
    },
    /// The owner that was just acquired is of an elastic collection. It has these keys, starts each part of them from
    /// this checkpoint, and was told to fence the channels that it `succeeds`.
    TookKeys {
        process: Process,
        channel: Channel,
        token: Token,
        range: HashRange,
        succeeds: Vec<u32>,
        checkpoints: Vec<(HashRange, Option<u64>)>,
    },
    /// The collection of the next `TookKeys` is elastic, and its worker has not opted in to ranges.
    LacksRanges { process: Process },
    /// A channel's successors are ready, and its owner is told to let go.
    Retiring { channel: Channel },
    /// A split or a merge has given the channel's keys to these.
    Retired {
        channel: Channel,
        successors: Vec<u32>,
    },
    /// A worker began to prepare for owning a channel, as a standby or not.
    Preparing { process: Process, channel: Channel },
    /// The cluster has settled, and these are a channel's warm standbys. `nodes` are all that could own it.
    Standbys {
        channel: Channel,
        wanted: usize,
        owner: Text,
        standbys: Vec<Text>,
        /// With their zones, while `spread-by` is set.
        nodes: Vec<(Text, Option<Text>)>,
    },
    /// A channel's owner was killed while this was its first warm standby.
    OwnerKilled { channel: Channel, standby: Text },
    /// A worker released an item.
    Released { process: Process, item: Item },
    /// An owner's lease ran out. The entry's time is when it did, not when the worker noticed.
    Lost { process: Process, item: Item },
    /// A worker began to release everything by itself: it was dismissed, or its drain ended.
    Leaving { process: Process },
    /// Other nodes can certainly take over this stopping worker's reads of `channel`, so its
    /// leaving must not cause a read gap there.
    #[serde(rename = "relievable")]
    Replaceable { process: Process, channel: Channel },
    /// A worker is about to be killed. It prints its events after the fact, so those from here on may be missing,
    /// though the cluster has heard of them.
    OutputLost { process: Process },
    /// A worker exited or was killed.
    Ended { process: Process },
    /// The cluster registered this run of a node's worker.
    Up { node: Text, run: u64 },
    /// The cluster no longer counts that run as up.
    Down {
        node: Text,
        run: u64,
        cause: DownCause,
    },
    /// A channel's complete routes. `servers` is every node that they name, and is empty if there
    /// is no route. The previous version held at least until `since_ms`, and versions in between
    /// may have been missed. The servers need not have changed.
    Routes {
        channel: Channel,
        version: u64,
        servers: Vec<Server>,
    },
    /// An owner's commit that was not refused. Checkpoints are numbers, each used once.
    Committed {
        channel: Channel,
        token: Token,
        checkpoint: u64,
        /// If not, it may take effect at any later time, or never.
        acknowledged: bool,
    },
    /// An operator set a channel's checkpoint, when no token higher than `last_token` had been issued.
    CheckpointSet {
        channel: Channel,
        checkpoint: u64,
        last_token: Token,
    },
    /// A credential that is limited to one service sent a command about another.
    LimitedCommand { command: Text, applied: bool },
    /// A channel's checkpoint was read.
    CheckpointRead {
        channel: Channel,
        checkpoint: Option<u64>,
    },
    /// A node got a permit. `others` are the rest of its service, and `budget` is `None` if it was unavailable already.
    Permitted {
        node: Text,
        ttl_ms: u64,
        budget: Option<usize>,
        others: Vec<Text>,
    },
    /// The node was restarted under a permit, with a budget of one, and fails every load until `until_ms`.
    BadVersion { node: Text, until_ms: u64 },
    /// A settled cluster begins to be rolled under permits, with no fault but changes of leader.
    RollBegan,
    /// It has settled again, after each node was restarted at most this often.
    RollEnded { restarts: u32 },
    /// The cluster said that a node is safe to stop.
    SafeToStop { node: Text },
    /// A member's digest of its state at a log index.
    Digest {
        member: Text,
        /// The highest cluster version that the member supports.
        supports: u32,
        index: u64,
        digest: u64,
    },
    /// The run paused its writes, to wait until these members report a digest at the same index.
    DigestsAwaited { members: Vec<Text> },
    /// The planner gave a node more to hold. `held` counts every assignment, also those that arrive or leave.
    Filled {
        node: Text,
        held: f64,
        amount: f64,
        /// It was given an owner that had no node.
        forced: bool,
    },
    /// The load has long been steady, so nothing should have moved in the last `quiet_ms`.
    LoadWasSteady { quiet_ms: u64 },
    /// What a client of the key-value store saw.
    Store(store::StoreEvent),
    /// A process ended by itself or raised an alarm, or never recovered from a fault.
    Failed { message: String },
    /// The code under test panicked.
    Panicked { message: String },
    /// From here on there are no commands, and no faults but changes of leader.
    #[serde(rename = "calm")]
    FaultsEnded,
    /// The cluster said that it has settled.
    Settled,
    /// The run gave up waiting for that.
    Unsettled { blockers: Vec<String> },
}

/// The part of the cluster that a fault impairs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Scope {
    /// This node may be unable to renew its lease.
    Node(Text),
    /// There may be no leader that can commit. That delays things, but is no reason for a death.
    Leader,
    /// Every process, as when the machine stalls.
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum DownCause {
    /// Its lease ran out, or it said goodbye.
    Died,
    /// Another process registered under its id.
    Replaced,
    /// An operator removed the node.
    Removed,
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

/// The subject of an assignment. It omits the replica, which makes no difference to a read.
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
        self.insert(None, at_ms, event);
    }

    /// For an event that happened at some moment between the two times.
    pub fn record_between(&mut self, since_ms: u64, at_ms: u64, event: Event) {
        self.insert(Some(since_ms), at_ms, event);
    }

    fn insert(&mut self, since_ms: Option<u64>, at_ms: u64, event: Event) {
        let later = self.entries.iter().rev();
        let place = self.entries.len() - later.take_while(|entry| entry.at_ms > at_ms).count();
        self.entries
            .insert(place, Entry::new(since_ms, at_ms, event));
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The time of the last entry.
    pub fn end_ms(&self) -> u64 {
        self.entries.last().map_or(0, |entry| entry.at_ms)
    }

    /// Writes it as JSON Lines.
    pub fn write_lines(&self, to: impl Write) -> io::Result<()> {
        let mut to = BufWriter::new(to);
        for entry in &self.entries {
            serde_json::to_writer(&mut to, entry)?;
            writeln!(to)?;
        }
        to.flush()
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

/// Entries of one time keep their order.
impl FromIterator<Entry> for History {
    fn from_iter<I: IntoIterator<Item = Entry>>(entries: I) -> Self {
        let mut entries = Vec::from_iter(entries);
        entries.sort_by_key(|entry| entry.at_ms);
        Self { entries }
    }
}

impl Entry {
    pub fn new(since_ms: Option<u64>, at_ms: u64, event: Event) -> Self {
        let since_ms = since_ms.map(|since_ms| since_ms.min(at_ms));
        Self {
            at_ms,
            since_ms,
            event,
        }
    }

    /// When it happened at the earliest.
    pub fn earliest_ms(&self) -> u64 {
        self.since_ms.unwrap_or(self.at_ms)
    }
}

impl Process {
    pub fn new(node: &str, run: u64) -> Self {
        let node = node.into();
        Self { node, run }
    }
}

impl Channel {
    pub fn new(collection: impl ToString, number: u32) -> Self {
        let collection = collection.to_string().into();
        Self { collection, number }
    }
}

impl Server {
    pub fn new(node: &str, segment: Option<&str>) -> Self {
        let (node, segment) = (node.into(), segment.map(Into::into));
        Self { node, segment }
    }

    pub fn item(&self, channel: &Channel) -> Item {
        Item {
            kind: match self.segment {
                Some(_) => Kind::Segment,
                None => Kind::Reader,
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
