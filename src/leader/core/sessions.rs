//! The streams of nodes that have been welcomed or dismissed.

use std::mem;
use std::time::Duration;

use super::feed::Feed;
use super::leases::{Holder, with_margin};
use super::quorum::Heartbeat;
use super::{Core, Effect, StreamId};
use crate::model::Error;
use crate::model::protocol::{Commands, Dismissal, LeaderMessage, Lease, NodeMessage, Status};
use crate::state::placement::{Fact, NodeId};

/// How long past its lease a dismissed node may take over its goodbye.
const PARTING: Duration = Duration::from_secs(5);

/// The one stream of a node's present incarnation.
pub(super) struct Session {
    pub stream: StreamId,
    pub holder: Holder,
    pub hello_stamp: u64,
    pub feed: Feed,
    /// The node has been in this epoch before, and could not say how far it saw it come.
    pub checks_holdings: bool,
    /// The length of its last renewal, which sets the pace of its heartbeats.
    lease_ms: u64,
    writable: bool,
    stopping: bool,
    drained: bool,
}

/// A stream that is kept only until a goodbye has been recorded.
pub(super) struct Parting {
    pub holder: Holder,
    pub until: Duration,
}

impl Session {
    pub fn new(stream: StreamId, holder: Holder, lease: Lease) -> Self {
        Self {
            stream,
            holder,
            hello_stamp: lease.stamp,
            feed: Feed::new(holder),
            checks_holdings: false,
            lease_ms: lease.length_ms,
            writable: true,
            stopping: false,
            drained: false,
        }
    }
}

impl Core {
    pub(super) fn stream_count(&self) -> usize {
        self.greetings.len() + self.sessions.len() + self.partings.len()
    }

    pub(super) fn receive(&mut self, stream: StreamId, message: NodeMessage, now: Duration) {
        if message == NodeMessage::Goodbye {
            return self.take_goodbye(stream, now);
        }
        if let NodeMessage::Holdings { reports, .. } = &message
            && let Err(error) = self.check_holdings(stream, reports)
        {
            return self.close(stream, Some(error), now);
        }
        let node = self.session_nodes.get(&stream);
        let Some(session) = node.and_then(|node| self.sessions.get_mut(node)) else {
            if matches!(message, NodeMessage::Holdings { .. })
                && self.greetings.contains_key(&stream)
            {
                self.close(
                    stream,
                    Some(Error::invalid(
                        "holdings came too early: wait for the welcome",
                    )),
                    now,
                );
            }
            return;
        };
        let holder = session.holder;
        let taken = match message {
            NodeMessage::Heartbeat { stamp } => {
                self.leases.extend(holder, &self.placement.meta, now);
                self.quorum.waiting.heartbeats.insert(
                    stream,
                    Heartbeat {
                        stamp,
                        arrived: now,
                    },
                );
                if session.feed.has_reported() {
                    self.leases.touch(holder, session.lease_ms, now);
                }
                return;
            }
            NodeMessage::Holdings { reports, more } => session.feed.take_holdings(reports, more),
            NodeMessage::Reports(reports) => {
                let failures = reports
                    .iter()
                    .filter(|report| matches!(report.status, Status::Failed(_)));
                self.metrics.load_failures_total += failures.count() as u64;
                session.feed.take_reports(reports)
            }
            NodeMessage::Stopping => return self.note_stopping(holder.0),
            NodeMessage::Hello(_) | NodeMessage::Goodbye => {
                Err(Error::invalid("a second hello on one stream: open another"))
            }
        };
        match taken {
            Ok(()) => _ = self.stirred.insert(holder.0),
            Err(error) => self.close(stream, Some(error), now),
        }
    }

    pub(super) fn renew(&mut self, stream: StreamId, heartbeat: Heartbeat) {
        let (node, meta) = (self.session_nodes.get(&stream), &self.placement.meta);
        // Again, since the lease may have been raised after the heartbeat came.
        if let Some(session) = node.and_then(|node| self.sessions.get_mut(node))
            && self.leases.extend(session.holder, meta, heartbeat.arrived)
        {
            session.lease_ms = meta.settings.lease_ms;
            if session.feed.has_reported() {
                self.leases
                    .touch(session.holder, session.lease_ms, heartbeat.arrived);
            }
            let lease = Lease {
                stamp: heartbeat.stamp,
                length_ms: session.lease_ms,
            };
            self.effects
                .push(Effect::Send(stream, LeaderMessage::Lease(lease)));
            self.metrics.renewals_total += 1;
        }
    }

    pub(super) fn note_stopping(&mut self, node: NodeId) {
        let Some(session) = self.sessions.get_mut(&node) else {
            return;
        };
        let recorded = self.placement.node(node).is_some_and(|node| node.stopping);
        if !mem::replace(&mut session.stopping, true) && !recorded {
            self.outbox.push(Fact::Stopping {
                node,
                incarnation: session.holder.1,
            });
        }
        self.stirred.insert(node);
    }

    pub(super) fn set_writable(&mut self, stream: StreamId) {
        if let Some(session) = self
            .session_nodes
            .get(&stream)
            .and_then(|node| self.sessions.get_mut(node))
        {
            session.writable = true;
            self.stirred.insert(session.holder.0);
        }
    }

    /// Does whatever is due on a node's stream, or as much of it as `budget` allows.
    pub(super) fn tend(&mut self, node: NodeId, budget: &mut usize, now: Duration) {
        let Some(session) = self.sessions.get_mut(&node) else {
            return;
        };
        // What the state has on it is an earlier run's, so there is nothing to compare with yet.
        if self.placement.is_lost(node) {
            return;
        }
        let was_telling = session.feed.is_telling();
        session
            .feed
            .listen(&self.placement, &mut self.outbox, budget);
        if !was_telling && session.feed.has_reported() {
            // Before its news is recorded, so that it can be given back what it has lost.
            self.leases.touch(session.holder, session.lease_ms, now);
            self.planning
                .reported(node, session.feed.offered_strays().is_some());
        }
        if !session.feed.is_telling() {
            return;
        }
        if session.writable && self.rollback.is_none() {
            let (placement, bytes) = (&self.placement, self.limits.command_bytes);
            let (loads, releases) =
                session
                    .feed
                    .next_batch(placement, &mut self.outbox, bytes, budget);
            if !loads.is_empty() || !releases.is_empty() {
                session.writable = false;
                self.sequence += 1;
                self.metrics.loads_sent_total += loads.len() as u64;
                self.metrics.releases_sent_total += releases.len() as u64;
                let commands = Commands {
                    term: self.term,
                    sequence: self.sequence,
                    loads,
                    releases,
                };
                self.effects.push(Effect::Send(
                    session.stream,
                    LeaderMessage::Commands(commands),
                ));
            }
        }
        // Fenced grants are an earlier incarnation's, and strays go with the process.
        let holdings = self.placement.holdings.get(&node);
        if holdings.is_none_or(|holdings| holdings.held.len() as u64 == holdings.totals.fenced) {
            self.let_stop(node);
        }
    }

    /// Tells a node that is stopping that it need wait no longer.
    pub(super) fn let_stop(&mut self, node: NodeId) {
        if let Some(session) = self.sessions.get_mut(&node)
            && session.stopping
            && self.placement.node(node).is_some_and(|node| node.stopping)
            && !mem::replace(&mut session.drained, true)
        {
            self.effects
                .push(Effect::Send(session.stream, LeaderMessage::Drained));
        }
    }

    pub(super) fn dismiss(
        &mut self,
        stream: StreamId,
        holder: Holder,
        why: Dismissal,
        now: Duration,
    ) {
        self.effects
            .push(Effect::Send(stream, LeaderMessage::Dismissed(why)));
        self.part(stream, holder, now);
    }

    fn part(&mut self, stream: StreamId, holder: Holder, now: Duration) {
        self.forget(stream, now);
        let until = now + with_margin(self.placement.meta.longest_lease_ms()) + PARTING;
        self.partings.insert(stream, Parting { holder, until });
    }

    fn take_goodbye(&mut self, stream: StreamId, now: Duration) {
        let session = self
            .session_nodes
            .get(&stream)
            .and_then(|node| self.sessions.get(node));
        let parting = self.partings.get(&stream).map(|parting| parting.holder);
        let Some(holder) = session.map(|session| session.holder).or(parting) else {
            return;
        };
        self.part(stream, holder, now);
        self.end_lease(holder, true, now);
        if !self.leases.is_ending(holder) {
            self.close(stream, None, now);
        }
    }

    pub(super) fn end_lease(&mut self, holder: Holder, goodbye: bool, now: Duration) {
        if let Some(fact) = self.leases.end(holder, goodbye, &self.placement) {
            self.metrics.expiries_total += u64::from(!goodbye);
            self.outbox.push(fact);
            if self.placement.holdings.contains_key(&holder.0) {
                self.window.begin_failover(now + self.lease());
            }
        }
        if let Some(session) = self
            .sessions
            .get(&holder.0)
            .filter(|session| session.holder == holder)
        {
            self.close(
                session.stream,
                Some(Error::unavailable("the node's lease has run out")),
                now,
            );
        }
    }

    pub(super) fn close_partings(&mut self, over: impl Fn(&Parting) -> bool, now: Duration) {
        let over = self.partings.iter().filter(|(_, parting)| over(parting));
        for stream in over.map(|(&stream, _)| stream).collect::<Vec<_>>() {
            self.close(stream, None, now);
        }
    }

    pub(super) fn close(&mut self, stream: StreamId, error: Option<Error>, now: Duration) {
        if self.forget(stream, now) {
            self.effects.push(Effect::Close(stream, error));
        }
    }

    /// Returns whether the stream was known.
    pub(super) fn forget(&mut self, stream: StreamId, now: Duration) -> bool {
        self.quorum.waiting.heartbeats.remove(&stream);
        if let Some(session) = self
            .session_nodes
            .remove(&stream)
            .and_then(|node| self.sessions.remove(&node))
        {
            self.leases.disconnected(session.holder, now);
            return true;
        }
        self.greetings.remove(&stream).is_some() || self.partings.remove(&stream).is_some()
    }
}
