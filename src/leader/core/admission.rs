//! What becomes of a hello. It is judged only after a quorum check, since a deposed leader's state
//! could turn the rightful incarnation away for good.

use std::cmp::Ordering;
use std::time::Duration;

use super::sessions::Session;
use super::{Core, Effect, StreamId};
use crate::model::protocol::{Dismissal, Hello, LeaderMessage, Lease, Welcome};
use crate::model::{Error, ErrorKind, limits};
use crate::state::Placement;
use crate::state::placement::{Fact, NodeId, NodeStatus};

/// Every node, with a second stream on its way in or out.
const STREAMS: usize = 2 * limits::NODES;

/// A stream that has not been answered.
pub(super) struct Greeting {
    pub hello: Box<Hello>,
    arrived: Duration,
    pub checked: bool,
}

enum Verdict {
    Welcome(NodeId),
    Register,
    Dismiss(NodeId, Dismissal),
    Refuse(Error),
}

fn judge(hello: &Hello, epoch: u64, placement: &Placement) -> Verdict {
    let name = &hello.spec.name;
    let register = || {
        placement
            .check_registration(&hello.spec)
            .map_or_else(Verdict::Refuse, |()| Verdict::Register)
    };
    let Some(node) = placement.node_record(name.as_str()) else {
        return register();
    };
    match (hello.incarnation.cmp(&node.incarnation), node.status) {
        (Ordering::Equal, NodeStatus::Up) => Verdict::Welcome(node.id),
        (Ordering::Equal, NodeStatus::Down) => register(),
        (Ordering::Equal, NodeStatus::Removed) => Verdict::Dismiss(node.id, Dismissal::Removed),
        // It was the record's once, so another has come since.
        _ if hello.epoch == epoch => Verdict::Dismiss(node.id, Dismissal::Replaced),
        // Its clock was set back, or this hello is from long ago. Time will tell which.
        (Ordering::Less, NodeStatus::Up) => Verdict::Refuse(Error::unavailable(format!(
            "node {name} is up as a process that started later: stop that one, or use another id"
        ))),
        _ => register(),
    }
}

impl Core {
    pub(super) fn open(&mut self, stream: StreamId, hello: Box<Hello>, now: Duration) {
        if let Err(error) = self.check_hello(&hello) {
            return self.effects.push(Effect::Close(stream, Some(error)));
        }
        if let Some(node) = self.present(&hello).filter(|_| !self.is_ahead(&hello)) {
            self.leases
                .extend((node, hello.incarnation), &self.placement.meta, now);
        }
        self.quorum.waiting.hellos.push(stream);
        self.greetings.insert(
            stream,
            Greeting {
                hello,
                arrived: now,
                checked: false,
            },
        );
    }

    fn check_hello(&self, hello: &Hello) -> Result<(), Error> {
        let (name, id, epoch) = (&hello.spec.name, &self.cluster_id, self.epoch);
        let wrong = |message| Err(Error::new(ErrorKind::WrongCluster, message));
        if !hello.cluster_id.is_empty() && hello.cluster_id != *id {
            return wrong(format!(
                "node {name} belongs to another cluster than {id}: check its endpoints, or restart it"
            ));
        }
        if hello.epoch > epoch {
            return wrong(format!(
                "cluster {id} has been restored since this member's epoch {epoch}: stop this member"
            ));
        }
        if self.stream_count() >= STREAMS {
            return Err(Error::unavailable(format!(
                "the leader has {STREAMS} streams open, which is its limit"
            )));
        }
        hello.spec.check()
    }

    /// The node whose present incarnation sent `hello`, if it is up.
    fn present(&self, hello: &Hello) -> Option<NodeId> {
        let node = self.placement.node_record(hello.spec.name.as_str())?;
        (node.is_up() && node.incarnation == hello.incarnation).then_some(node.id)
    }

    /// Answers the hellos that have had their check, unless a fact about their node is in flight.
    pub(super) fn admit(&mut self, now: Duration) {
        let checked = self
            .greetings
            .iter()
            .filter(|(_, greeting)| greeting.checked);
        let mut crowd = None;
        for stream in checked.map(|(&stream, _)| stream).collect::<Vec<_>>() {
            let Some(Greeting { hello, .. }) = self.greetings.get(&stream) else {
                continue;
            };
            if self.is_ahead(hello) {
                self.refuse_ahead(stream, &hello.clone(), now);
                continue;
            }
            let record = self.placement.node_record(hello.spec.name.as_str());
            let incarnation = hello.incarnation;
            let ending = record.is_some_and(|node| self.leases.is_ending((node.id, incarnation)));
            if ending || self.registering.contains(&hello.spec.name) {
                continue;
            }
            match judge(hello, self.epoch, &self.placement) {
                Verdict::Welcome(node) => self.welcome(stream, node, now),
                Verdict::Register => {
                    let fact = Fact::Registered {
                        spec: Box::new(hello.spec.clone()),
                        incarnation,
                        stopping: hello.stopping,
                        opens_window: *crowd.get_or_insert_with(|| self.expects_a_crowd(now)),
                    };
                    self.registering.insert(hello.spec.name.clone());
                    self.outbox.push(fact);
                }
                Verdict::Dismiss(node, why) => {
                    self.greetings.remove(&stream);
                    self.dismiss(stream, (node, incarnation), why, now);
                }
                Verdict::Refuse(error) => self.close(stream, Some(error), now),
            }
        }
    }

    /// Whether at most half of the nodes that are up are here: after a full restart all are up until
    /// their leases end. Nodes that are down may never return, so they don't count.
    fn expects_a_crowd(&self, now: Duration) -> bool {
        let up = self
            .placement
            .nodes
            .values()
            .filter(|node| node.is_up())
            .count();
        let greeters = self
            .greetings
            .values()
            .filter_map(|greeting| self.present(&greeting.hello));
        let here = self.sessions.len()
            + greeters
                .filter(|node| !self.sessions.contains_key(node))
                .count();
        self.placement.meta.settings.join_window_ms > 0
            && 2 * here <= up
            && self.window.may_open(now)
    }

    pub(super) fn welcome_for(&self, hello: &Hello, lease_ms: u64) -> Welcome {
        Welcome {
            cluster_id: self.cluster_id.clone(),
            epoch: self.epoch,
            lease: Lease {
                stamp: hello.stamp,
                length_ms: lease_ms,
            },
            members: Vec::new(),
            version: Some(self.placement.version()),
            watermark: Some(self.watermark()),
        }
    }

    fn welcome(&mut self, stream: StreamId, node: NodeId, now: Duration) {
        let Some(Greeting { hello, arrived, .. }) = self.greetings.remove(&stream) else {
            return;
        };
        let holder = (node, hello.incarnation);
        let earlier = self
            .sessions
            .get(&node)
            .map(|session| (session.stream, session.hello_stamp));
        let replaced = || Some(Error::unavailable("the node has opened a newer stream"));
        if earlier.is_some_and(|(_, stamp)| stamp > hello.stamp)
            || !self.leases.extend(holder, &self.placement.meta, arrived)
        {
            return self.effects.push(Effect::Close(stream, replaced()));
        }
        if let Some((earlier, _)) = earlier {
            self.close(earlier, replaced(), now);
        }
        let welcome = self.welcome_for(&hello, self.placement.meta.settings.lease_ms);
        let mut session = Session::new(stream, holder, welcome.lease);
        session.checks_holdings = hello.supported.is_none() && hello.epoch == self.epoch;
        self.effects
            .push(Effect::Send(stream, LeaderMessage::Welcome(welcome)));
        self.metrics.renewals_total += 1;
        self.sessions.insert(node, session);
        self.session_nodes.insert(stream, node);
        if hello.stopping {
            self.note_stopping(node);
        }
    }
}
