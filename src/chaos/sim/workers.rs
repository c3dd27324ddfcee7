//! The worker processes of a run, past and present, and how their callbacks behave.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::clock::Clock;
use super::limits::Limits;
pub(super) use super::process_id::ProcessId;
use super::state_dirs::StateDirs;
use crate::chaos::history::{self, Channel};
use crate::leader::core::StreamId;
use crate::model::protocol::{LeaderMessage, Load};
use crate::model::{Incarnation, Name, NodeSpec};
use crate::worker::core::{Core, Effect, EventKind, Input};

/// Owners, past and present, that may still try to commit.
const REMEMBERED_GRANTS: usize = 64;

pub(super) struct Process {
    core: Core,
    incarnation: Incarnation,
    /// The cluster and the epoch of its last welcome.
    welcome: Option<(String, u64)>,
    /// What leaders have said of its readiness, oldest first.
    pub verdicts: Vec<bool>,
    pub clock: Clock,
    pub stream: Option<StreamId>,
    /// On its own clock, when its drain ends at the latest.
    stop_at: Option<Duration>,
    leaving: bool,
    /// The channels that other nodes could have taken over when a leader last sent `Drained`.
    pub replaceable: Vec<Channel>,
    /// The fault that has made its present stream useless, and when.
    pub dead_stream: Option<(String, Duration)>,
}

/// The faults in one node's callbacks.
#[derive(Clone, Copy, Default)]
pub(super) struct CallbackFaults {
    pub failing_until: Duration,
    /// Until then, an owner is prepared as usual and fails once it has its grant.
    pub failing_granted_until: Duration,
    pub slow_until: Duration,
}

impl CallbackFaults {
    /// Fails every load, or only the owners that have their grant.
    pub fn fail(&mut self, until: Duration, after_grant: bool) {
        match after_grant {
            true => self.failing_granted_until = until,
            false => self.failing_until = until,
        }
    }
}

#[derive(Default)]
pub(super) struct Workers {
    /// How long a load takes, in milliseconds.
    pub load_ms: Range<u64>,
    callback_faults: BTreeMap<Name, CallbackFaults>,
    /// How many of the next loads fail, wherever they are.
    pub failures: u32,
    /// How many of the next calls are slow, wherever they are.
    pub delays: u32,
    /// Whether a node whose last process has ended gets a new one.
    pub supervised: bool,
    /// For the processes that start from now on.
    pub release_timeout: Option<Duration>,
    pub restart_grace: Option<Duration>,
    pub state_dirs: StateDirs,
    pub want_readiness: bool,
    grants: Vec<Arc<Load>>,
    pub last_target: Option<ProcessId>,
    /// Of every process so far, by id.
    specs: Vec<NodeSpec>,
    runs: BTreeMap<Incarnation, ProcessId>,
    live: BTreeMap<ProcessId, Process>,
}

impl Workers {
    pub fn new() -> Self {
        Self {
            load_ms: 1..50,
            ..Self::default()
        }
    }

    /// Adds a process that starts when its own wall clock shows `wall_ms`.
    pub fn add(
        &mut self,
        spec: NodeSpec,
        wall_ms: u64,
        clock: Clock,
        limits: &Limits,
    ) -> ProcessId {
        let id = ProcessId(self.specs.len());
        let incarnation = Incarnation(wall_ms * 1000 + id.0 as u64 % 1000);
        let mut core = Core::new(spec.clone(), incarnation, Duration::ZERO);
        core = core
            .with_wall_origin(Duration::from_millis(wall_ms))
            .with_release_timeout(self.release_timeout)
            .with_restart_grace(self.restart_grace)
            .with_readiness(self.want_readiness);
        if let Some(reports) = limits.reports_per_message {
            core = core.with_reports_per_message(reports);
        }
        let process = Process {
            core,
            incarnation,
            welcome: None,
            verdicts: Vec::new(),
            clock,
            stream: None,
            stop_at: None,
            leaving: false,
            replaceable: Vec::new(),
            dead_stream: None,
        };
        self.specs.push(spec);
        self.runs.insert(incarnation, id);
        self.live.insert(id, process);
        id
    }

    pub fn get_mut(&mut self, id: ProcessId) -> Option<&mut Process> {
        self.live.get_mut(&id)
    }

    pub fn remove(&mut self, id: ProcessId) {
        self.live.remove(&id);
    }

    pub fn callbacks(&mut self, node: &Name) -> &mut CallbackFaults {
        self.callback_faults.entry(node.clone()).or_default()
    }

    /// The latest grants of ownership, newest first.
    pub fn grants(&self) -> &[Arc<Load>] {
        &self.grants
    }

    pub fn remember_grant(&mut self, load: Arc<Load>) {
        self.grants.truncate(REMEMBERED_GRANTS - 1);
        self.grants.insert(0, load);
    }

    /// The node's running processes, oldest first.
    pub fn live_on(&self, node: &str) -> Vec<ProcessId> {
        let ids = self.live.keys().copied();
        ids.filter(|&id| self.node_of(id).as_str() == node)
            .collect()
    }

    pub fn spec_of(&self, id: ProcessId) -> &NodeSpec {
        &self.specs[id.0]
    }

    pub fn node_of(&self, id: ProcessId) -> &Name {
        &self.spec_of(id).name
    }

    pub fn live(&self) -> Vec<ProcessId> {
        self.live.keys().copied().collect()
    }

    pub fn stream_of(&self, id: ProcessId) -> Option<StreamId> {
        self.live.get(&id)?.stream
    }

    pub fn streams(&self) -> impl Iterator<Item = StreamId> {
        self.live.values().filter_map(|process| process.stream)
    }

    pub fn has_other_than(&self, node: &Name, incarnation: Incarnation) -> bool {
        self.live
            .iter()
            .any(|(&id, process)| self.node_of(id) == node && process.incarnation != incarnation)
    }

    pub fn process_of(&self, incarnation: Incarnation) -> ProcessId {
        self.runs[&incarnation]
    }

    /// The process's run number in the history.
    pub fn run_of(&self, incarnation: Incarnation) -> u64 {
        self.process_of(incarnation).0 as u64
    }

    pub fn in_history(&self, id: ProcessId) -> history::Process {
        history::Process::new(self.node_of(id).as_str(), id.0 as u64)
    }
}

impl Process {
    pub fn was_welcomed(&self) -> bool {
        self.welcome.is_some()
    }

    /// Returns the core's effects. If the input makes it leave, also returns the channels that
    /// other nodes could have taken over.
    pub fn handle(&mut self, input: Input, now: Duration) -> (Vec<Effect>, Option<Vec<Channel>>) {
        let now = self.clock.reading(now);
        match input {
            Input::Stop(timeout) => _ = self.stop_at.get_or_insert(now + timeout),
            Input::Closed => self.stream = None,
            Input::Message(LeaderMessage::Readiness(ref verdict)) => {
                self.verdicts.push(verdict.is_ok())
            }
            Input::Message(LeaderMessage::Welcome(ref welcome)) => {
                self.welcome = Some((welcome.cluster_id.clone(), welcome.epoch));
            }
            _ => {}
        }
        let leaves = match input {
            _ if self.leaving => None,
            _ if self.stop_at.is_some_and(|at| at <= now) => Some(Vec::new()),
            Input::Message(LeaderMessage::Dismissed(_)) => Some(Vec::new()),
            Input::Message(LeaderMessage::Drained) => Some(self.replaceable.clone()),
            _ => None,
        };
        self.leaving |= leaves.is_some();
        self.core.handle(input, now);
        (self.core.take_effects(), leaves)
    }

    /// What its state directory records.
    pub fn identity(&self) -> (Incarnation, Option<(String, u64)>) {
        (self.incarnation, self.welcome.clone())
    }

    /// When it wants its next tick.
    pub fn deadline(&self) -> Option<Duration> {
        self.core.deadline().map(|at| self.clock.moment(at))
    }

    /// The losses of ownership that it has yet to report, because it is frozen.
    pub fn unreported_losses(&mut self, now: Duration) -> Vec<Effect> {
        self.core.handle(Input::Tick, self.clock.reading(now));
        let mut effects = self.core.take_effects();
        effects.retain(|e| matches!(e, Effect::Event { kind, .. } if *kind == EventKind::Lost));
        effects
    }
}
