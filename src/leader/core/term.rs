//! The core itself: takes each input to the part that it concerns, and does what falls due.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::Bound;
use std::time::Duration;

use super::admission::Greeting;
use super::leases::{Leases, is_present};
use super::outbox::Outbox;
use super::planning::Planning;
use super::quorum::{Check, Quorum, Waiters};
use super::refusals::{Refusals, Streak};
use super::rollback::Rollback;
use super::sessions::{Parting, Session};
use super::window::Window;
use super::{Effect, Input, Limits, Metrics, StreamId};
use crate::model::protocol::Dismissal;
use crate::model::{Error, Name};
use crate::state::Placement;
use crate::state::placement::{Fact, Facts, Node, NodeId};
use crate::state::record::differences;

/// Nodes give a stream up after a quarter of a lease without an answer, so a leader that was away
/// for longer than that can read nothing into their silence.
const BLIND_PART_OF_LEASE: u32 = 4;
const SWEEPS_PER_LEASE: u32 = 10;
const LONGEST_SWEEP: Duration = Duration::from_millis(250);

const NO_QUORUM: &str = "the leader cannot reach a quorum: see that most members are up";
const BEHIND: &str = "the leader is still applying its log: try again";

/// One term of leadership.
pub(crate) struct Core {
    pub(super) term: u64,
    pub(super) nonce: u64,
    pub(super) rollback: Option<Rollback>,
    pub(super) cluster_id: String,
    pub(super) epoch: u64,
    pub(super) placement: Placement,
    pub(super) limits: Limits,

    // Each stream is in one of these three.
    pub(super) greetings: BTreeMap<StreamId, Greeting>,
    pub(super) sessions: BTreeMap<NodeId, Session>,
    pub(super) partings: BTreeMap<StreamId, Parting>,
    pub(super) session_nodes: BTreeMap<StreamId, NodeId>,
    /// The nodes whose registration has yet to be recorded.
    pub(super) registering: BTreeSet<Name>,
    /// The nodes for whose streams something may be due.
    pub(super) stirred: BTreeSet<NodeId>,
    /// The stirred nodes take turns, and this one had the last.
    tended: NodeId,
    /// That of the last commands, on any stream.
    pub(super) sequence: u64,

    pub(super) leases: Leases,
    pub(super) quorum: Quorum,
    pub(super) outbox: Outbox,
    pub(super) planning: Planning,
    pub(super) refusals: Refusals,
    pub(super) window: Window,

    awake_at: Duration,
    sweep_at: Duration,
    deadline: Duration,
    pub(super) effects: Vec<Effect>,
    pub(super) metrics: Metrics,
}

impl Core {
    /// `placement` has every entry of earlier terms applied. The first deadline is `now`.
    pub(crate) fn new(
        term: u64,
        cluster_id: String,
        epoch: u64,
        placement: Placement,
        now: Duration,
    ) -> Self {
        let mut window = Window::default();
        window.follow(&placement.meta, now);
        Self {
            term,
            nonce: 0,
            rollback: None,
            cluster_id,
            epoch,
            greetings: BTreeMap::new(),
            sessions: BTreeMap::new(),
            partings: BTreeMap::new(),
            session_nodes: BTreeMap::new(),
            registering: BTreeSet::new(),
            stirred: BTreeSet::new(),
            tended: NodeId(u32::MAX),
            sequence: 0,
            limits: Limits::default(),
            refusals: Refusals::default(),
            leases: Leases::new(&placement, now),
            quorum: Quorum::default(),
            outbox: Outbox::default(),
            planning: Planning::new(Limits::default().plan),
            window,
            placement,
            awake_at: now,
            sweep_at: now,
            deadline: now,
            effects: Vec::new(),
            metrics: Metrics::default(),
        }
    }

    /// Counts on from the metrics of earlier terms.
    pub(crate) fn counting_from(self, metrics: Metrics) -> Self {
        Self { metrics, ..self }
    }

    pub(crate) fn with_limits(self, limits: Limits) -> Self {
        Self {
            limits,
            planning: Planning::new(limits.plan),
            ..self
        }
    }

    /// Whether `placement` is the one last handed in, in constant time. It may err towards no.
    pub(crate) fn knows(&self, placement: &Placement) -> bool {
        let known = &self.placement;
        known.collections.ptr_eq(&placement.collections)
            && known.nodes.ptr_eq(&placement.nodes)
            && known.groups.ptr_eq(&placement.groups)
            && known.databases.ptr_eq(&placement.databases)
            && known.meta == placement.meta
    }

    pub(crate) fn handle(&mut self, input: Input, now: Duration) {
        self.wake(now);
        match input {
            Input::Tick => {}
            Input::Applied(placement) => self.follow(*placement, now),
            Input::Opened(stream, hello) => self.open(stream, hello, now),
            Input::Message(stream, message) => self.receive(stream, message, now),
            Input::Writable(stream) => self.set_writable(stream),
            Input::Closed(stream) => _ = self.forget(stream, now),
            Input::QuorumLost => self.quorum.cut_off(now),
            Input::QuorumChecked(confirmed) => match self.quorum.end(confirmed, now) {
                Some(check) if confirmed => {
                    let waiters = self.confirmed(check, now);
                    self.caught_up(waiters, now);
                }
                Some(check) => self.turn_away(check.waiters, NO_QUORUM, now),
                None => {}
            },
            Input::QuorumConfirmed(index) => {
                if let Some(check) = self.quorum.end(true, now) {
                    let waiters = self.confirmed(check, now);
                    let unapplied = self.quorum.unapplied.entry(index).or_default();
                    unapplied.hellos.extend(waiters.hellos);
                    unapplied.surveys.extend(waiters.surveys);
                }
            }
            Input::CaughtUp(index, applied) => match self.quorum.unapplied.remove(&index) {
                Some(waiters) if applied => self.caught_up(waiters, now),
                Some(waiters) => self.turn_away(waiters, BEHIND, now),
                None => {}
            },
            Input::Recorded => self.recorded(now),
            Input::Decided => self.end_decision(),
            Input::FactsRefused(facts, error) => self.facts_refused(facts, &error, now),
            Input::DecisionRefused(error) => self.decision_refused(error.message(), now),
            Input::DecisionVoid => self.decision_void(now),
            Input::Planned(Some(planned)) => self.end_job(*planned, now),
            Input::Planned(None) => self.replace_planner(now),
            Input::ViewRequested(id) => self.quorum.waiting.surveys.push(id),
        }
    }

    /// Commands, facts and checks are batched until this is called.
    pub(crate) fn take_effects(&mut self, now: Duration) -> Vec<Effect> {
        self.wake(now);
        if self.sweep_at <= now {
            self.sweep(now);
        }
        self.tend_stirred(now);
        if self.sessions.is_empty() {
            self.window.end_failover();
        }
        if self.window_due() <= now {
            self.window.close();
            self.outbox.push(Fact::WindowClosed);
        }
        if self.check_due(now) <= now {
            self.quorum.begin(now);
            self.effects.push(Effect::CheckQuorum);
        }
        if let Some(facts) = self.outbox.next_batch(&self.placement, &self.limits) {
            self.effects.push(Effect::Record(Facts {
                term: self.term,
                facts,
            }));
        }
        let again = self.refusals.take_due_facts(now);
        self.effects.extend(again.map(Effect::Record));
        if self.planning_due() <= now {
            self.begin_job(now);
        }
        let due = [
            self.window_due(),
            self.check_due(now),
            self.planning_due(),
            self.refusals.facts_due(),
            self.stirred.first().map_or(Duration::MAX, |_| now),
        ];
        self.deadline = due.into_iter().fold(self.sweep_at, Duration::min);
        mem::take(&mut self.effects)
    }

    /// Does a bounded amount of work on the nodes' streams, so that heartbeats never wait for much.
    fn tend_stirred(&mut self, now: Duration) {
        let mut budget = self.limits.work_budget;
        while budget > 0 {
            let mut later = (self.stirred).range((Bound::Excluded(self.tended), Bound::Unbounded));
            let Some(&node) = later.next().or(self.stirred.first()) else {
                return;
            };
            self.tended = node;
            self.tend(node, &mut budget, now);
            if budget > 0 {
                self.stirred.remove(&node);
            }
        }
    }

    fn planning_due(&self) -> Duration {
        self.planning.due(self.refusals.decisions.retry_at)
    }

    /// As of the last [`Self::take_effects`].
    pub(crate) fn deadline(&self) -> Duration {
        self.deadline
    }

    pub(crate) fn metrics(&self) -> Metrics {
        Metrics {
            streams: self.stream_count() as u64,
            leases: self.leases.len() as u64,
            unreachable: self.planning.unreachable.clone(),
            facts_waiting: self.outbox.waiting() as u64,
            teardowns: (self.placement.meta.teardowns.len() + self.placement.tearing_down.len())
                as u64,
            ..self.metrics
        }
    }

    pub(super) fn lease(&self) -> Duration {
        Duration::from_millis(self.placement.meta.settings.lease_ms)
    }

    fn window_due(&self) -> Duration {
        self.window
            .closes_at(&self.placement.meta, !self.registering.is_empty())
    }

    fn check_due(&mut self, now: Duration) -> Duration {
        let next_end = self.leases.next_end(now);
        self.quorum.due(self.lease(), next_end)
    }

    /// Sweeps come often enough that a long gap between calls means that the process stood still.
    fn wake(&mut self, now: Duration) {
        let since = mem::replace(&mut self.awake_at, now);
        self.allow_for_blindness(since, now);
    }

    fn allow_for_blindness(&mut self, since: Duration, now: Duration) {
        let spell = now.saturating_sub(since);
        if spell > self.lease() / BLIND_PART_OF_LEASE {
            self.leases.was_blind(spell, &self.placement.meta, now);
        }
    }

    fn sweep(&mut self, now: Duration) {
        self.sweep_at = now + LONGEST_SWEEP.min(self.lease() / SWEEPS_PER_LEASE);
        if self.leases.unreachable(&self.placement, now) != self.planning.unreachable {
            self.planning.stir();
        }
        if let Some(fact) = self.leases.former_passed(&self.placement.meta, now) {
            self.outbox.push(fact);
        }
        self.close_partings(|parting| parting.until <= now, now);
    }

    fn follow(&mut self, placement: Placement, now: Duration) {
        let old = mem::replace(&mut self.placement, placement.clone());
        for (&id, before, after) in differences(&old.nodes, &placement.nodes) {
            self.follow_node(id, before.map(AsRef::as_ref), after.map(AsRef::as_ref), now);
        }
        let changed = differences(&old.holdings, &placement.holdings);
        self.stirred.extend(changed.map(|(&node, _, _)| node));
        let changed = differences(&old.meta.teardowns, &placement.meta.teardowns);
        self.stirred.extend(changed.map(|(&node, _, _)| node));
        if old.meta.topology != placement.meta.topology {
            self.refusals.topology_changed();
        }
        self.window.follow(&placement.meta, now);
        self.planning.stir();
    }

    fn follow_node(
        &mut self,
        id: NodeId,
        before: Option<&Node>,
        after: Option<&Node>,
        now: Duration,
    ) {
        self.stirred.insert(id);
        if let Some(session) = self.sessions.get(&id)
            && !is_present(&self.placement, session.holder)
        {
            // A death would have ended the session when it was proposed.
            let replaced = after.is_some_and(|node| node.incarnation != session.holder.1);
            let why = if replaced {
                Dismissal::Replaced
            } else {
                Dismissal::Removed
            };
            self.dismiss(session.stream, session.holder, why, now);
        }
        let Some(after) = after else { return };
        let same = before
            .filter(|node| node.incarnation == after.incarnation && node.name() == after.name());
        if after.is_up() && !same.is_some_and(Node::is_up) {
            self.leases.begin(
                (id, after.incarnation),
                same.is_some(),
                &self.placement.meta,
                now,
            );
            if self.registering.contains(after.name()) {
                self.leases.await_welcome((id, after.incarnation));
            }
            self.window.joined(now);
        }
    }

    /// Renews and ends leases. Returns the waiters who need the state as well.
    fn confirmed(&mut self, mut check: Check, now: Duration) -> Waiters {
        self.allow_for_blindness(check.blind_since, now);
        for (stream, heartbeat) in mem::take(&mut check.waiters.heartbeats) {
            self.renew(stream, heartbeat);
        }
        self.leases.extend_unwelcomed(&self.placement.meta, now);
        // Not before the check, or a death could wait in the log for a quorum to come back.
        for holder in self.leases.over(check.began) {
            self.end_lease(holder, false, now);
        }
        check.waiters
    }

    fn caught_up(&mut self, waiters: Waiters, now: Duration) {
        for stream in waiters.hellos {
            self.greetings
                .entry(stream)
                .and_modify(|greeting| greeting.checked = true);
        }
        self.admit(now);
        self.planning.surveys.extend(waiters.surveys);
    }

    /// Those who could do better with another member are turned away.
    fn turn_away(&mut self, waiters: Waiters, why: &str, now: Duration) {
        let error = Error::unavailable(why);
        for stream in waiters.hellos {
            self.close(stream, Some(error.clone()), now);
        }
        self.answer(waiters.surveys, &Err(error));
    }

    fn recorded(&mut self, now: Duration) {
        let (facts, reporters) = self.outbox.recorded();
        self.refusals.facts = Streak::default();
        self.stirred.extend(reporters);
        self.leases.end_wait_for_welcomes(&self.placement.meta, now);
        for fact in facts {
            match fact {
                Fact::Registered { spec, .. } => _ = self.registering.remove(&spec.name),
                Fact::LeaseEnded {
                    node, incarnation, ..
                } => {
                    self.leases.forget((node, incarnation));
                    self.close_partings(|parting| parting.holder == (node, incarnation), now);
                }
                Fact::WindowClosed => self.window.closed(&self.placement.meta, now),
                Fact::Stopping { .. }
                | Fact::Reports { .. }
                | Fact::OldLeasesExpired { .. }
                | Fact::Teardown { .. } => {}
            }
        }
        self.admit(now);
    }
}
