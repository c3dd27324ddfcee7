//! The node's side of the protocol: its lease, its stream, and how it ends.

use std::mem;
use std::time::Duration;

use super::holdings::Holdings;
use super::link::{Due, Link};
use super::signals::{Effect, Exit, Input};
use crate::model::protocol::{
    Commands, Dismissal, Hello, LeaderMessage, Lease, NodeMessage, Watermark, Welcome,
};
use crate::model::{AssignmentId, ClusterVersion, Incarnation, NodeSpec};

/// With the longest errors, still half of gRPC's usual limit on a message.
const REPORTS_PER_MESSAGE: usize = 4096;
/// Keeps sums of times far from overflow, whatever a caller or a leader says.
const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Running,
    /// Waits for `Drained`.
    Draining {
        until: Duration,
    },
    /// Waits for user code to let go of everything.
    Releasing {
        until: Duration,
        exit: Exit,
    },
    /// Waits for a stream to say `Goodbye` on, and for the leader to end it.
    Leaving {
        until: Duration,
        exit: Exit,
        said: bool,
    },
    Exited,
}

/// One incarnation of a node.
#[derive(Clone, Debug)]
pub(crate) struct Core {
    spec: NodeSpec,
    incarnation: Incarnation,
    cluster_id: String,
    epoch: u64,
    /// The term and sequence of the last commands.
    obeyed: Option<(u64, u64)>,
    /// Whether those came on the present stream.
    obeyed_on_stream: bool,
    watermark: Watermark,
    leader_is_behind: bool,
    /// `None` before the first lease, and after a lapse.
    lease_end: Option<Duration>,
    phase: Phase,
    /// The id from which holdings have yet to be sent. Each tick sends one page, so that heartbeats
    /// and renewals get their turns in between.
    unlisted: Option<AssignmentId>,
    link: Link,
    holdings: Holdings,
    reports_per_message: usize,
}

impl Core {
    /// Its first deadline is `now`, at which it connects.
    pub(crate) fn new(spec: NodeSpec, incarnation: Incarnation, now: Duration) -> Self {
        let seed =
            xxhash_rust::xxh3::xxh3_64_with_seed(spec.name.as_str().as_bytes(), incarnation.0);
        Self {
            spec,
            incarnation,
            cluster_id: String::new(),
            epoch: 0,
            obeyed: None,
            obeyed_on_stream: false,
            watermark: Watermark::default(),
            leader_is_behind: false,
            lease_end: None,
            phase: Phase::Running,
            unlisted: None,
            link: Link::new(now, seed),
            holdings: Holdings::default(),
            reports_per_message: REPORTS_PER_MESSAGE,
        }
    }

    /// Takes orders only from the cluster with this id. If it is empty, that is the first to answer.
    pub(crate) fn in_cluster(self, cluster_id: String) -> Self {
        Self { cluster_id, ..self }
    }

    /// For the simulator, whose nodes hold too little to fill a message. It must be at least 1.
    pub(crate) fn with_reports_per_message(self, reports_per_message: usize) -> Self {
        Self {
            reports_per_message,
            ..self
        }
    }

    pub(crate) fn handle(&mut self, input: Input, now: Duration) {
        if self.phase == Phase::Exited {
            if let Input::Done(ticket, result) = input {
                self.holdings.done(ticket, result, now, now);
            }
            return;
        }
        // First of all, so that a process that was frozen acts on nothing that reached it meanwhile.
        self.expire(now);
        match input {
            Input::Message(message) if self.link.is_open() => self.receive(message, now),
            Input::Closed if self.link.is_open() => self.link.lost(now, self.lease_end.is_some()),
            Input::Done(ticket, result) => {
                self.holdings
                    .done(ticket, result, self.release_limit(now), now)
            }
            Input::Acting(ticket) => self.holdings.announce(ticket, now),
            Input::Failed(ticket, error) => {
                self.holdings
                    .fail(ticket, error, self.release_limit(now), now)
            }
            Input::Stop(timeout) => self.stop(now + timeout.min(LONGEST)),
            Input::Tick => {
                self.send_holdings();
                self.release_more(self.reports_per_message, now);
            }
            Input::Message(_) | Input::Closed => {}
        }
        self.wind_down(now);
        self.tend_link(now);
    }

    /// Reports are batched until this is called. A driver may hand in several inputs first, but must not hand in one
    /// from a stream that an effect still here has dropped.
    pub(crate) fn take_effects(&mut self) -> Vec<Effect> {
        self.flush_reports();
        mem::take(&mut self.holdings.effects)
    }

    /// `None` only after the exit.
    pub(crate) fn deadline(&self) -> Option<Duration> {
        let phase = match self.phase {
            Phase::Running => None,
            Phase::Draining { until }
            | Phase::Releasing { until, .. }
            | Phase::Leaving { until, .. } => Some(until),
            Phase::Exited => return None,
        };
        [
            phase,
            self.lease_end,
            self.unlisted.map(|_| Duration::ZERO),
            self.holdings.deadline(),
            self.link.next().map(|(at, _)| at),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// The cluster that welcomed the node, if one has.
    pub(crate) fn cluster_id(&self) -> Option<&str> {
        (self.epoch > 0).then_some(&self.cluster_id)
    }

    /// Whether the last leader that showed its history had lost a part that this node has seen.
    pub(crate) fn leader_is_behind(&self) -> bool {
        self.leader_is_behind
    }

    fn emit(&mut self, effect: Effect) {
        self.holdings.effects.push(effect);
    }

    fn send(&mut self, message: NodeMessage) {
        self.emit(Effect::Send(message));
    }

    fn flush_reports(&mut self) {
        // Without a stream they are dropped: the next holdings say it all.
        let reports = mem::take(&mut self.holdings.reports);
        if self.link.is_up() {
            reports
                .chunks(self.reports_per_message)
                .for_each(|part| self.send(NodeMessage::Reports(part.to_vec())));
        }
    }

    fn disconnect(&mut self, now: Duration) {
        if self.link.is_open() {
            self.emit(Effect::Disconnect);
            self.link.lost(now, self.lease_end.is_some());
        }
    }

    fn expire(&mut self, now: Duration) {
        if let Some(end) = self.lease_end.take_if(|end| *end <= now) {
            self.holdings.void_owners(end, now);
            self.disconnect(now);
        }
        self.holdings.enforce_limits(now);
    }

    /// One lease from now, and never before the end of the lease that an owner may have been told.
    fn release_limit(&self, now: Duration) -> Duration {
        self.lease_end
            .unwrap_or_default()
            .max(now + self.link.lease)
    }

    fn tend_link(&mut self, now: Duration) {
        while let Some((_, due)) = self.link.next().filter(|(at, _)| *at <= now) {
            let stamp = now.as_micros() as u64;
            match due {
                Due::GiveUp => self.disconnect(now),
                Due::Heartbeat => {
                    self.link.sent_heartbeat(now);
                    self.send(NodeMessage::Heartbeat { stamp });
                }
                Due::Connect => {
                    self.link.greeted(now, self.lease_end.is_some());
                    self.emit(Effect::Connect);
                    self.send(NodeMessage::Hello(Hello {
                        spec: self.spec.clone(),
                        incarnation: self.incarnation,
                        cluster_id: self.cluster_id.clone(),
                        epoch: self.epoch,
                        stamp,
                        stopping: self.phase != Phase::Running,
                        supported: Some(ClusterVersion::LATEST),
                        watermark: Some(self.watermark),
                    }));
                }
            }
        }
    }

    fn receive(&mut self, message: LeaderMessage, now: Duration) {
        match message {
            LeaderMessage::Welcome(welcome) if self.link.is_greeting() => {
                self.welcome(welcome, now)
            }
            LeaderMessage::Lease(lease) if self.link.is_up() => {
                if let Some(asked_at) = self.renew(lease, now) {
                    self.link.renewed(asked_at);
                }
            }
            LeaderMessage::Commands(commands) if self.link.is_up() => self.obey(commands, now),
            LeaderMessage::Drained if matches!(self.phase, Phase::Draining { .. }) => {
                self.let_go(Exit::Stopped, now)
            }
            LeaderMessage::Dismissed(reason) => {
                self.link.part();
                if matches!(self.phase, Phase::Running | Phase::Draining { .. }) {
                    self.let_go(
                        if reason == Dismissal::Replaced {
                            Exit::Replaced
                        } else {
                            Exit::Removed
                        },
                        now,
                    );
                }
            }
            _ => {}
        }
    }

    fn welcome(&mut self, welcome: Welcome, now: Duration) {
        let foreign = !self.cluster_id.is_empty() && self.cluster_id != welcome.cluster_id;
        if foreign || welcome.epoch < self.epoch {
            return self.disconnect(now);
        }
        if welcome.epoch > self.epoch {
            // A restored cluster may know nothing of our grants, so its renewals must not prolong them.
            self.holdings.void_owners(now, now);
            (self.obeyed, self.watermark) = (None, Watermark::default());
        }
        if let Some(leaders) = welcome.watermark {
            if self.watermark.is_ahead_of(leaders) {
                return self.refuse_stale_leader(now);
            }
            (self.watermark, self.leader_is_behind) = (leaders, false);
        }
        self.obeyed_on_stream = false;
        (self.cluster_id, self.epoch) = (welcome.cluster_id, welcome.epoch);
        let Some(greeted_at) = self.renew(welcome.lease, now) else {
            return self.disconnect(now);
        };
        self.link.welcomed(greeted_at);
        self.holdings.reports.clear();
        self.unlisted = Some(AssignmentId(0));
        self.send_holdings();
        if self.phase != Phase::Running {
            // The stop may have come after `Hello` went out.
            self.send(NodeMessage::Stopping);
        }
    }

    /// A welcome follows a quorum check that began after the hello, so this is no deposed leader: the members have gone
    /// back to old data, in which our channels may be another node's.
    fn refuse_stale_leader(&mut self, now: Duration) {
        self.leader_is_behind = true;
        self.holdings.void_owners(now, now);
        self.disconnect(now);
    }

    /// Sends the next page, if one is due.
    fn send_holdings(&mut self) {
        let Some(from) = self.unlisted.take().filter(|_| self.link.is_up()) else {
            return;
        };
        // The page is newer than these, so it must not be followed by them.
        self.flush_reports();
        let (reports, next) = self.holdings.page(from, self.reports_per_message);
        self.unlisted = next;
        let more = next.is_some();
        self.send(NodeMessage::Holdings { reports, more });
    }

    fn release_more(&mut self, count: usize, now: Duration) {
        if let Phase::Releasing { until, .. } = self.phase {
            self.holdings.release_more(count, until, now);
        }
    }

    /// If the renewal is of any use, returns when it was asked for.
    fn renew(&mut self, lease: Lease, now: Duration) -> Option<Duration> {
        let (asked_at, length) = (
            Duration::from_micros(lease.stamp),
            Duration::from_millis(lease.length_ms).min(LONGEST),
        );
        let end = asked_at + length;
        if !(asked_at..end).contains(&now) {
            return None;
        }
        self.link.lease = length;
        if self.lease_end < Some(end) {
            self.lease_end = Some(end);
            self.emit(Effect::Renewed(end));
        }
        Some(asked_at)
    }

    fn obey(&mut self, commands: Commands, now: Duration) {
        let version = Some((commands.term, commands.sequence));
        if version <= self.obeyed {
            if !self.obeyed_on_stream {
                // The only sign that a leader of release 1 gives.
                self.refuse_stale_leader(now);
            }
            return;
        }
        (self.obeyed, self.obeyed_on_stream) = (version, true);
        self.watermark.raise(&commands);
        self.leader_is_behind = false;
        self.link.heard(now);
        let limit = self.release_limit(now);
        commands
            .releases
            .into_iter()
            .for_each(|id| self.holdings.release(id, limit, now));
        if matches!(self.phase, Phase::Running | Phase::Draining { .. }) {
            commands
                .loads
                .into_iter()
                .for_each(|load| self.holdings.load(load, now));
        }
    }

    fn stop(&mut self, deadline: Duration) {
        match self.phase {
            Phase::Running => {
                self.phase = Phase::Draining { until: deadline };
                if self.link.is_up() {
                    self.send(NodeMessage::Stopping);
                }
            }
            Phase::Draining { until } => {
                self.phase = Phase::Draining {
                    until: until.min(deadline),
                }
            }
            _ => {}
        }
    }

    fn let_go(&mut self, exit: Exit, now: Duration) {
        let until = self.release_limit(now);
        self.phase = Phase::Releasing { until, exit };
        self.holdings
            .release_all(self.reports_per_message, until, now);
    }

    /// Goes through as many of the last phases as are due.
    fn wind_down(&mut self, now: Duration) {
        let leased = self.lease_end.is_some();
        if let Phase::Draining { until } = self.phase
            && (until <= now || (!leased && self.holdings.is_empty()))
        {
            self.let_go(Exit::Stopped, now);
        }
        if let Phase::Releasing { until, exit } = self.phase
            && (until <= now || self.holdings.is_empty())
        {
            self.release_more(usize::MAX, now);
            // A goodbye frees our channels at once, and an owner revoked under a longer lease may still be here.
            self.holdings.void_owners(now, now);
            self.phase = Phase::Leaving {
                until: now + self.link.patience().min(Duration::from_secs(2)),
                exit,
                said: false,
            };
        }
        let Phase::Leaving {
            until,
            exit,
            mut said,
        } = self.phase
        else {
            return;
        };
        if !said && (self.link.is_up() || self.link.is_parting()) {
            self.flush_reports();
            self.send(NodeMessage::Goodbye);
            self.link.part();
            said = true;
        }
        self.phase = Phase::Leaving { until, exit, said };
        if until <= now || self.link.is_ended() || !(leased || said) {
            self.link.part();
            self.disconnect(now);
            self.phase = Phase::Exited;
            self.emit(Effect::Exit(exit));
        }
    }
}
