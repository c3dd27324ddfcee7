//! The streams between workers and leaders. Each delivers in order, and one that loses a message
//! loses all later ones, as TCP does. Different streams are not ordered.

use std::collections::BTreeMap;
use std::time::Duration;

use super::workers::ProcessId;
use crate::leader::core::StreamId;
use crate::model::Name;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Direction {
    ToLeader,
    ToWorker,
}

/// The faults on a node's messages in one direction, on all its streams.
#[derive(Clone, Copy, Default)]
pub(super) struct LinkFaults {
    pub delayed_until: Duration,
    pub lost_until: Duration,
}

struct Stream {
    process: ProcessId,
    term: u64,
    last_arrivals: [Option<Duration>; 2],
    /// Messages in flight are lost too.
    reset: bool,
}

#[derive(Default)]
pub(super) struct Network {
    streams: Vec<Stream>,
    links: BTreeMap<(Name, Direction), LinkFaults>,
}

impl Network {
    pub fn open(&mut self, process: ProcessId, term: u64) -> StreamId {
        self.streams.push(Stream {
            process,
            term,
            last_arrivals: [Some(Duration::ZERO); 2],
            reset: false,
        });
        StreamId(self.streams.len() as u64 - 1)
    }

    pub fn link(&mut self, node: &Name, direction: Direction) -> &mut LinkFaults {
        self.links.entry((node.clone(), direction)).or_default()
    }

    pub fn term_of(&self, id: StreamId) -> u64 {
        self.streams[id.0 as usize].term
    }

    pub fn process_of(&self, id: StreamId) -> ProcessId {
        self.streams[id.0 as usize].process
    }

    /// When the last message in this direction arrives. `None` once one was lost.
    pub fn last_arrival(&mut self, id: StreamId, direction: Direction) -> &mut Option<Duration> {
        &mut self.streams[id.0 as usize].last_arrivals[direction as usize]
    }

    pub fn reset(&mut self, id: StreamId) {
        self.streams[id.0 as usize].reset = true;
    }

    pub fn is_reset(&self, id: StreamId) -> bool {
        self.streams[id.0 as usize].reset
    }
}
