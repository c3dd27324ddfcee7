//! Streams between workers and leaders. Each delivers in order, and one that loses a message loses
//! all after it, as TCP does. Between streams there is no order at all.

use std::collections::BTreeMap;
use std::time::Duration;

use super::faults::Fault;
use super::workers::ProcessId;
use super::world::World;
use crate::chaos::history::Scope;
use crate::leader::core::{Input, StreamId};
use crate::model::Name;
use crate::model::protocol::{LeaderMessage, NodeMessage};
use crate::worker::core::Input as WorkerInput;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Way {
    ToLeader,
    ToWorker,
}

/// What befalls a node's messages one way, on all its streams.
#[derive(Clone, Copy, Default)]
pub(super) struct Trouble {
    pub held_until: Duration,
    pub lost_until: Duration,
}

struct Stream {
    process: ProcessId,
    term: u64,
    /// For each way, when its last message arrives; `None` once one was lost.
    tails: [Option<Duration>; 2],
    /// What was on its way is lost too.
    reset: bool,
}

#[derive(Default)]
pub(super) struct Network {
    streams: Vec<Stream>,
    troubles: BTreeMap<(Name, Way), Trouble>,
}

impl Network {
    pub fn open(&mut self, process: ProcessId, term: u64) -> StreamId {
        self.streams.push(Stream {
            process,
            term,
            tails: [Some(Duration::ZERO); 2],
            reset: false,
        });
        StreamId(self.streams.len() as u64 - 1)
    }

    pub fn trouble(&mut self, node: &Name, way: Way) -> &mut Trouble {
        self.troubles.entry((node.clone(), way)).or_default()
    }

    pub fn term_of(&self, id: StreamId) -> u64 {
        self.streams[id.0 as usize].term
    }

    pub fn process_of(&self, id: StreamId) -> ProcessId {
        self.streams[id.0 as usize].process
    }

    fn stream(&mut self, id: StreamId) -> &mut Stream {
        &mut self.streams[id.0 as usize]
    }
}

impl World {
    /// `None` ends the stream.
    pub fn send_to_leader(&mut self, id: StreamId, message: Option<NodeMessage>) {
        let input = match message {
            Some(NodeMessage::Hello(hello)) => Input::Opened(id, Box::new(hello)),
            Some(message) => Input::Message(id, message),
            None => Input::Closed(id),
        };
        let term = self.network.term_of(id);
        self.carry(id, Way::ToLeader, move |world| {
            world.tell_leader(term, input)
        });
    }

    /// `None` ends the stream.
    pub fn send_to_worker(&mut self, id: StreamId, message: Option<LeaderMessage>) {
        let Stream { process, term, .. } = *self.network.stream(id);
        let is_batch = matches!(message, Some(LeaderMessage::Commands(_)));
        // A transport may take a batch off the leader's hands at once, or only as it delivers it.
        let buffered = is_batch && self.chance(50);
        if buffered {
            self.after(Duration::ZERO, move |world| {
                world.tell_leader(term, Input::Writable(id))
            });
        }
        self.carry(id, Way::ToWorker, move |world| {
            world.tell_worker(
                process,
                Some(id),
                message.map_or(WorkerInput::Closed, WorkerInput::Message),
            );
            if is_batch && !buffered {
                world.tell_leader(term, Input::Writable(id));
            }
        });
    }

    /// Breaks a stream, with what is on its way. Both ends hear of it.
    pub fn reset(&mut self, id: StreamId) {
        let stream = self.network.stream(id);
        stream.reset = true;
        let (process, term) = (stream.process, stream.term);
        let (first, second) = (self.latency(), self.latency());
        self.after(first, move |world| {
            world.tell_leader(term, Input::Closed(id))
        });
        self.after(second, move |world| {
            world.tell_worker(process, Some(id), WorkerInput::Closed)
        });
    }

    fn carry(&mut self, id: StreamId, way: Way, deliver: impl FnOnce(&mut Self) + 'static) {
        let Stream { process, tails, .. } = *self.network.stream(id);
        let Some(tail) = tails[way as usize] else {
            return;
        };
        let node = self.workers.node_of(process).clone();
        let trouble = self
            .network
            .troubles
            .get(&(node.clone(), way))
            .copied()
            .unwrap_or_default();
        if self.now < trouble.lost_until {
            self.network.stream(id).tails[way as usize] = None;
            self.note_dead_stream(id, Fault::Lose);
            return self.fired(Fault::Lose, node.as_str());
        }
        if self.now < trouble.held_until && tail < trouble.held_until {
            self.fired(Fault::Delay, node.as_str());
            let scope = Scope::Node(node.as_str().into());
            self.impaired(Fault::Delay, scope, self.now..trouble.held_until);
        }
        let arrival = tail.max(self.now.max(trouble.held_until) + self.latency());
        self.network.stream(id).tails[way as usize] = Some(arrival);
        self.at(arrival, move |world| {
            if !world.network.stream(id).reset {
                deliver(world);
            }
        });
    }
}
