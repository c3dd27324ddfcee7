//! Streams whose hello has no response yet. A hello is judged only after a quorum check, since a
//! deposed leader's stale state could dismiss the current incarnation permanently.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::time::Duration;

use super::context::Context;
use super::interface::{Effect, StreamId};
use super::join_window::JoinWindows;
use super::leases::LeaseHolder;
use super::predecessors::{Predecessors, returns_from_crash};
use super::sessions::Sessions;
use crate::model::protocol::{Dismissal, Hello, LeaderMessage, NodeMessage};
use crate::model::{Amounts, ClusterVersion, Error, Name, limits};
use crate::state::Placement;
use crate::state::placement::{Fact, NodeId, NodeStatus};

/// Enough for every node to have a second stream that is opening or closing.
const STREAMS: usize = 2 * limits::NODES;

struct PendingHello {
    hello: Box<Hello>,
    arrived: Duration,
    /// It has had its quorum check.
    checked: bool,
}

enum HelloAction {
    /// A fact about the node is in flight, so the hello is judged again when that is recorded.
    Wait,
    Welcome(NodeId),
    Register,
    Dismiss(NodeId, Dismissal),
    Reject(Error),
    /// The node has seen history that this leader lacks.
    Rollback,
}

#[derive(Default)]
pub(super) struct Admission {
    pending: BTreeMap<StreamId, PendingHello>,
    registering: BTreeMap<Name, Name>,
    predecessors: Predecessors,
}

impl Admission {
    pub fn streams(&self) -> usize {
        self.pending.len()
    }

    /// The nodes whose registration has been proposed, and has yet to be recorded, each with its service.
    pub fn registering(&self) -> &BTreeMap<Name, Name> {
        &self.registering
    }

    pub fn is_registering_in(&self, service: &Name) -> bool {
        self.registering.values().any(|other| other == service)
    }

    /// The leases that end because a hello has proved that their holders are gone.
    pub fn take_gone(&mut self, sessions: &Sessions) -> Vec<LeaseHolder> {
        self.predecessors.take_gone(sessions)
    }

    pub fn registered(&mut self, name: &Name) {
        self.registering.remove(name);
    }

    pub fn open(&mut self, id: StreamId, hello: Box<Hello>, sessions: &Sessions, cx: &mut Context) {
        if let Err(error) = self.validate(&hello, sessions, cx) {
            return cx.effects.push(Effect::Close(id, Some(error)));
        }
        if let Some(node) = current_node(&hello, cx.placement)
            && !cx.history.is_node_ahead(&hello, cx.placement)
        {
            let holder = (node, hello.incarnation);
            cx.leases.extend(holder, &cx.placement.meta, cx.now);
        }
        cx.quorum.add_hello(id);
        let pending = PendingHello {
            hello,
            arrived: cx.now,
            checked: false,
        };
        self.pending.insert(id, pending);
    }

    /// Before the welcome, holdings are an error and other messages are ignored.
    pub fn receive(&mut self, stream: StreamId, message: &NodeMessage, cx: &mut Context) {
        if matches!(message, NodeMessage::Holdings { .. }) && self.pending.contains_key(&stream) {
            let error = Error::invalid("holdings came too early: wait for the welcome");
            self.reject(stream, error, cx);
        }
    }

    pub fn mark_checked(&mut self, streams: &[StreamId]) {
        for &stream in streams {
            self.pending.entry(stream).and_modify(|p| p.checked = true);
        }
    }

    pub fn remove(&mut self, stream: StreamId) {
        self.pending.remove(&stream);
    }

    pub fn reject(&mut self, stream: StreamId, error: Error, cx: &mut Context) {
        if self.pending.remove(&stream).is_some() {
            cx.effects.push(Effect::Close(stream, Some(error)));
        }
    }

    /// Judges the hellos that have had their quorum check, and acts on each.
    pub fn admit(&mut self, sessions: &mut Sessions, window: &mut JoinWindows, cx: &mut Context) {
        let checked = self.pending.iter().filter(|(_, pending)| pending.checked);
        let mut opens_window = BTreeMap::new();
        for stream in checked.map(|(&stream, _)| stream).collect::<Vec<_>>() {
            let PendingHello { hello, arrived, .. } = &self.pending[&stream];
            match self.judge(hello, cx) {
                HelloAction::Wait => {}
                HelloAction::Welcome(node) => {
                    self.predecessors.accept(hello, cx);
                    sessions.open(stream, node, hello, *arrived, cx);
                    self.remove(stream);
                }
                HelloAction::Register => {
                    let service = hello.spec.service();
                    // A node that proves its last process gone takes its own work back, and need not wait for others.
                    let resumes = self.predecessors.accept(hello, cx);
                    if returns_from_crash(hello, cx) {
                        window.crashed_node_returned(service, cx.now);
                    }
                    let should_open = || {
                        let connected = self.connected_nodes(service, sessions, cx.placement);
                        window.should_open(service, connected, cx.placement, cx.now)
                    };
                    let opens_window = !resumes
                        && *opens_window
                            .entry(service.clone())
                            .or_insert_with(should_open);
                    let mut spec = Box::new(hello.spec.clone());
                    if cx.placement.version() < ClusterVersion::V2 {
                        // Its session logs them once the version is raised.
                        spec.resources = Amounts::NONE;
                        spec.ranges = false;
                    }
                    cx.facts.push(Fact::Registered {
                        spec,
                        incarnation: hello.incarnation,
                        stopping: hello.stopping,
                        opens_window,
                    });
                    self.registering
                        .insert(hello.spec.name.clone(), service.clone());
                    // The proof is judged once, against the record that this registration replaces.
                    let pending = self.pending.entry(stream);
                    pending.and_modify(|pending| pending.hello.predecessors.clear());
                }
                HelloAction::Dismiss(node, why) => {
                    sessions.dismiss(stream, (node, hello.incarnation), why, cx);
                    self.remove(stream);
                }
                HelloAction::Reject(error) => self.reject(stream, error, cx),
                HelloAction::Rollback => {
                    // A welcome with no lease shows the watermark, so the node stops owning at once.
                    if hello.watermark.is_some() {
                        let welcome = cx.history.welcome(hello, 0, cx.placement);
                        cx.send(stream, LeaderMessage::Welcome(welcome));
                    }
                    let error = cx.history.record_rollback(&hello.spec, hello.limited);
                    self.reject(stream, error, cx);
                }
            }
        }
    }

    /// The checks that need no quorum.
    fn validate(&self, hello: &Hello, sessions: &Sessions, cx: &Context) -> Result<(), Error> {
        cx.history.check_cluster(hello)?;
        if self.streams() + sessions.streams() >= STREAMS {
            let message = format!("the leader has {STREAMS} streams open, which is its limit");
            return Err(Error::unavailable(message));
        }
        hello.spec.check()
    }

    fn judge(&self, hello: &Hello, cx: &Context) -> HelloAction {
        if let Err(error) = check_id_is_own(hello, cx.placement) {
            return HelloAction::Reject(error);
        }
        if cx.history.is_node_ahead(hello, cx.placement) {
            return HelloAction::Rollback;
        }
        let name = &hello.spec.name;
        let record = cx.placement.node_record(name.as_str());
        let ending = record.is_some_and(|node| cx.leases.is_ending((node.id, hello.incarnation)));
        if ending || self.registering.contains_key(name) {
            return HelloAction::Wait;
        }
        let register = || match cx.placement.check_registration(&hello.spec) {
            Ok(()) => HelloAction::Register,
            Err(error) => HelloAction::Reject(error),
        };
        let Some(node) = record else {
            return register();
        };
        match (hello.incarnation.cmp(&node.incarnation), node.status) {
            // A member of release 1 has relayed an earlier hello, and dropped its service.
            (Ordering::Equal, NodeStatus::Up) if node.service() != hello.spec.service() => {
                register()
            }
            (Ordering::Equal, NodeStatus::Up) => HelloAction::Welcome(node.id),
            (Ordering::Equal, NodeStatus::Down) => register(),
            (Ordering::Equal, NodeStatus::Removed) => {
                HelloAction::Dismiss(node.id, Dismissal::Removed)
            }
            // This process was welcomed before, so the one on record has replaced it since.
            _ if cx.history.is_same_epoch(hello) => {
                HelloAction::Dismiss(node.id, Dismissal::Replaced)
            }
            // Its clock was set back, or the hello is old. It can register once the node is down.
            (Ordering::Less, NodeStatus::Up) => HelloAction::Reject(Error::unavailable(format!(
                "node {name} is up as a process that started later: stop that one, or use another id"
            ))),
            _ => register(),
        }
    }

    /// How many of the service's nodes that are up have a session or a pending hello.
    fn connected_nodes(&self, service: &Name, sessions: &Sessions, placement: &Placement) -> usize {
        let hellos = self
            .pending
            .values()
            .filter(|p| p.hello.spec.service() == service);
        let nodes = hellos.filter_map(|pending| current_node(&pending.hello, placement));
        sessions.connected(service) + nodes.filter(|&node| !sessions.is_connected(node)).count()
    }
}

/// A limited credential may not use the id of another service's node, even one that is down, until that node has been
/// removed and holds nothing. Only this leader's facts change an id's service, and a hello waits for those in flight.
fn check_id_is_own(hello: &Hello, placement: &Placement) -> Result<(), Error> {
    let (name, service) = (&hello.spec.name, hello.spec.service());
    let Some(node) = placement.node_record(name.as_str()) else {
        return Ok(());
    };
    let free = node.is_removed() && !placement.holdings.contains_key(&node.id);
    if !hello.limited || node.service() == service || free {
        return Ok(());
    }
    Err(Error::denied(format!(
        "this credential is limited to the service {service}, and node {name} is in the service {}: use another id",
        node.service()
    )))
}

/// The node that sent `hello`, if the state has that incarnation as up in that service.
fn current_node(hello: &Hello, placement: &Placement) -> Option<NodeId> {
    let node = placement.node_record(hello.spec.name.as_str())?;
    let same = node.incarnation == hello.incarnation && node.service() == hello.spec.service();
    (node.is_up() && same).then_some(node.id)
}
