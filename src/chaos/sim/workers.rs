//! The simulator's shell around the worker's core, with user code that only takes time, or fails.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::clock::Clock;
use super::faults::Fault;
use super::relief;
use super::world::{Mailbox, World, ms};
use crate::chaos::history::{self, Channel, Event, Item, Scope};
use crate::leader::core::StreamId;
use crate::model::protocol::{LeaderMessage, Load};
use crate::model::{Incarnation, Name, NodeSpec};
use crate::state::Placement;
use crate::worker::core::{Call, Core, Effect, EventKind, Input, Step};

const DRAIN_TIMEOUT: Duration = ms(30_000);
/// Owners, past and present, that may still try to commit.
const REMEMBERED_GRANTS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ProcessId(usize);

struct Process {
    core: Core,
    incarnation: Incarnation,
    clock: Clock,
    mailbox: Mailbox,
    stream: Option<StreamId>,
    /// On its own clock, when its drain ends at the latest.
    stop_at: Option<Duration>,
    leaving: bool,
    /// The channels that others could have taken over, when a leader last called it drained.
    relievable: Vec<Channel>,
    /// The fault that has made its present stream useless, and when.
    dead_stream: Option<(Fault, Duration)>,
}

/// How user code behaves on one node.
#[derive(Clone, Copy, Default)]
pub(super) struct Habits {
    pub failing_until: Duration,
    pub slow_until: Duration,
}

pub(super) struct Workers {
    /// How long a load takes, in milliseconds.
    pub load_ms: Range<u64>,
    pub habits: BTreeMap<Name, Habits>,
    /// How many of the next loads fail, wherever they are.
    pub failures: u32,
    /// How many of the next calls are slow, wherever they are.
    pub delays: u32,
    /// Whether a node whose last process has ended gets a new one.
    pub supervised: bool,
    pub grants: Vec<Arc<Load>>,
    pub last_victim: Option<ProcessId>,
    /// Of every process there has been.
    specs: Vec<NodeSpec>,
    runs: BTreeMap<Incarnation, ProcessId>,
    live: BTreeMap<ProcessId, Process>,
}

impl Default for Workers {
    fn default() -> Self {
        Self {
            load_ms: 1..50,
            habits: BTreeMap::new(),
            failures: 0,
            delays: 0,
            supervised: false,
            grants: Vec::new(),
            last_victim: None,
            specs: Vec::new(),
            runs: BTreeMap::new(),
            live: BTreeMap::new(),
        }
    }
}

impl Workers {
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

    /// What the history calls the process.
    pub fn run_of(&self, incarnation: Incarnation) -> u64 {
        self.process_of(incarnation).0 as u64
    }

    fn in_history(&self, id: ProcessId) -> history::Process {
        history::Process {
            node: self.node_of(id).as_str().into(),
            run: id.0 as u64,
        }
    }
}

impl World {
    pub fn start_worker(&mut self, spec: NodeSpec) -> ProcessId {
        self.start_worker_behind(spec, Duration::ZERO)
    }

    /// Starts one whose wall clock is `behind`.
    pub fn start_worker_behind(&mut self, spec: NodeSpec, behind: Duration) -> ProcessId {
        let id = ProcessId(self.workers.specs.len());
        let incarnation =
            Incarnation((self.wall_ms() - behind.as_millis() as u64) * 1000 + id.0 as u64 % 1000);
        let mut core = Core::new(spec.clone(), incarnation, Duration::ZERO);
        if let Some(reports) = self.limits.reports_per_message {
            core = core.with_reports_per_message(reports);
        }
        let process = Process {
            core,
            incarnation,
            clock: self.new_clock(spec.name.as_str()),
            mailbox: Mailbox::default(),
            stream: None,
            stop_at: None,
            leaving: false,
            relievable: Vec::new(),
            dead_stream: None,
        };
        self.workers.specs.push(spec);
        self.workers.runs.insert(incarnation, id);
        self.workers.live.insert(id, process);
        self.tell_worker(id, None, Input::Tick);
        id
    }

    /// As by SIGTERM.
    pub fn stop_worker(&mut self, id: ProcessId) {
        self.tell_worker(id, None, Input::Stop(DRAIN_TIMEOUT));
    }

    /// A leader that planned on `known` is calling the worker drained.
    pub fn note_relievable(&mut self, id: ProcessId, known: &Placement) {
        let channels = relief::channels(self.workers.node_of(id), [known, self.placement()]);
        if let Some(process) = self.workers.live.get_mut(&id) {
            process.relievable = channels;
        }
    }

    /// The fault impairs the stream's node until its worker opens another.
    pub fn note_dead_stream(&mut self, stream: StreamId, fault: Fault) {
        if let Some(process) = self.workers.live.get_mut(&self.network.process_of(stream))
            && process.stream == Some(stream)
        {
            process.dead_stream.get_or_insert((fault, self.now));
        }
    }

    fn leave_stream(&mut self, id: ProcessId) {
        let process = self.workers.live.get_mut(&id);
        if let Some((fault, since)) = process.and_then(|process| process.dead_stream.take()) {
            let scope = Scope::Node(self.workers.node_of(id).as_str().into());
            self.impaired(fault, scope, since..self.now);
        }
    }

    /// If it goes `silently`, as with its machine, its stream just stops.
    pub fn kill_worker(&mut self, id: ProcessId, silently: bool) {
        let Some(process) = self.workers.live.get_mut(&id) else {
            return;
        };
        // A frozen process has yet to say when its lease ended.
        process
            .core
            .handle(Input::Tick, process.clock.reading(self.now));
        let (effects, stream) = (process.core.take_effects(), process.stream);
        let losses = effects.into_iter().filter(|effect| {
            matches!(
                effect,
                Effect::Event {
                    kind: EventKind::Lost,
                    ..
                }
            )
        });
        losses.for_each(|loss| self.carry_out_for_worker(id, loss));
        if let Some(stream) = stream.filter(|_| !silently) {
            self.send_to_leader(stream, None);
        }
        self.bury(id);
    }

    pub fn freeze_worker(&mut self, id: ProcessId, span: Duration) {
        let Some(process) = self.workers.live.get_mut(&id) else {
            return;
        };
        process.mailbox.freeze(self.now + span);
        let scope = Scope::Node(self.workers.node_of(id).as_str().into());
        self.impaired(Fault::FreezeWorker, scope, self.now..self.now + span);
        self.after(span, move |world| {
            let held = world
                .workers
                .live
                .get_mut(&id)
                .map(|process| process.mailbox.thaw(world.now));
            held.into_iter().flatten().for_each(|action| action(world));
        });
    }

    /// An input `from` a stream that the worker has dropped is lost.
    pub fn tell_worker(&mut self, id: ProcessId, from: Option<StreamId>, input: Input) {
        let Some(process) = self.workers.live.get_mut(&id) else {
            return;
        };
        if process.mailbox.is_frozen(self.now) {
            return process
                .mailbox
                .hold(move |world| world.tell_worker(id, from, input));
        }
        if from.is_some() && from != process.stream {
            return;
        }
        let now = process.clock.reading(self.now);
        match input {
            Input::Stop(timeout) => _ = process.stop_at.get_or_insert(now + timeout),
            Input::Closed => process.stream = None,
            _ => {}
        }
        // If it leaves now, the channels for which that is no excuse.
        let leaves = match input {
            _ if process.leaving => None,
            _ if process.stop_at.is_some_and(|at| at <= now) => Some(Vec::new()),
            Input::Message(LeaderMessage::Dismissed(_)) => Some(Vec::new()),
            Input::Message(LeaderMessage::Drained) => Some(process.relievable.clone()),
            _ => None,
        };
        process.leaving |= leaves.is_some();
        process.core.handle(input, now);
        let effects = process.core.take_effects();
        let moment = process
            .core
            .deadline()
            .map(|deadline| process.clock.moment(deadline));
        if let Some(moment) = moment.filter(|&moment| process.mailbox.set_timer(moment)) {
            self.at(moment, move |world| {
                if world
                    .workers
                    .live
                    .get_mut(&id)
                    .is_some_and(|process| process.mailbox.ring(moment))
                {
                    world.tell_worker(id, None, Input::Tick);
                }
            });
        }
        if let Some(relievable) = leaves {
            let process = self.workers.in_history(id);
            for channel in relievable {
                let process = process.clone();
                self.record(Event::Relievable { process, channel });
            }
            self.record(Event::Leaving { process });
        }
        effects
            .into_iter()
            .for_each(|effect| self.carry_out_for_worker(id, effect));
    }

    fn carry_out_for_worker(&mut self, id: ProcessId, effect: Effect) {
        let Some(process) = self.workers.live.get_mut(&id) else {
            return;
        };
        match effect {
            Effect::Connect => {
                self.leave_stream(id);
                // A member that knows no leader refuses the stream, as does one that has stopped leading.
                let term = self.find_leader().unwrap_or(0);
                let stream = self.network.open(id, term);
                self.workers
                    .live
                    .entry(id)
                    .and_modify(|process| process.stream = Some(stream));
                if (1..self.log.position.term).contains(&term) {
                    self.note_dead_stream(stream, Fault::IsolateLeader);
                }
            }
            Effect::Disconnect => process
                .stream
                .take()
                .into_iter()
                .for_each(|stream| self.send_to_leader(stream, None)),
            Effect::Send(message) => {
                if let Some(stream) = process.stream {
                    self.send_to_leader(stream, Some(message));
                }
            }
            Effect::Call(call) => self.run_user_code(id, &call),
            Effect::Event { kind, at, load } => {
                let at_ms = process.clock.moment(at).min(self.now).as_millis() as u64;
                // Only a loss is told late. A slow clock reads the same for several true moments.
                let at_ms = if kind == EventKind::Lost {
                    at_ms
                } else {
                    self.now.as_millis() as u64
                };
                self.history
                    .record(at_ms, event(self.workers.in_history(id), kind, &load));
                if kind == EventKind::Acquired && load.token.is_some() {
                    self.workers.grants.truncate(REMEMBERED_GRANTS - 1);
                    self.workers.grants.insert(0, load);
                }
            }
            Effect::Exit(_) => self.bury(id),
            Effect::Cancel(_) | Effect::Renewed(_) | Effect::EndOwnership { .. } => {}
        }
    }

    fn run_user_code(&mut self, id: ProcessId, call: &Call) {
        let node = self.workers.node_of(id).clone();
        let habits = self.workers.habits.get(&node).copied().unwrap_or_default();
        // An owner that has been prepared is quick to start.
        let warms =
            call.step == Step::Prepare || (call.step == Step::Load && call.load.token.is_none());
        let mut delay = if warms {
            self.millis(self.workers.load_ms.clone())
        } else {
            self.latency()
        };
        if self.now < habits.slow_until || count_down(&mut self.workers.delays) {
            self.fired(Fault::SlowLoads, node.as_str());
            delay += self.millis(500..12_000);
        }
        let mut result = Ok(());
        if matches!(call.step, Step::Prepare | Step::Load)
            && (self.now < habits.failing_until
                || (self.chance(50) && count_down(&mut self.workers.failures)))
        {
            self.fired(Fault::FailLoads, node.as_str());
            result = Err("the simulator failed this load".to_owned());
        }
        let ticket = call.ticket;
        self.after(delay, move |world| {
            world.tell_worker(id, None, Input::Done(ticket, result))
        });
    }

    fn bury(&mut self, id: ProcessId) {
        self.leave_stream(id);
        self.workers.live.remove(&id);
        self.record(Event::Ended {
            process: self.workers.in_history(id),
        });
        if self.workers.supervised {
            let delay = if self.chance(50) {
                self.millis(10..2000)
            } else {
                self.millis(2000..20_000)
            };
            self.after(delay, move |world| {
                let workers = &world.workers;
                if !workers
                    .live
                    .keys()
                    .any(|&other| workers.node_of(other) == workers.node_of(id))
                {
                    world.start_worker(workers.spec_of(id).clone());
                }
            });
        }
    }
}

fn count_down(counter: &mut u32) -> bool {
    counter.checked_sub(1).map(|rest| *counter = rest).is_some()
}

fn event(process: history::Process, kind: EventKind, load: &Load) -> Event {
    let item = Item {
        kind: load.kind,
        channel: Channel {
            collection: load.collection.to_string().into(),
            number: load.channel,
        },
        segment: load.segment.as_ref().map(|segment| segment.as_str().into()),
    };
    match kind {
        EventKind::Acquired => {
            let checkpoint = <[u8; 8]>::try_from(&*load.checkpoint)
                .ok()
                .map(u64::from_be_bytes);
            Event::Acquired {
                process,
                item,
                token: load.token,
                checkpoint,
            }
        }
        EventKind::Released => Event::Released { process, item },
        EventKind::Lost => Event::Lost { process, item },
    }
}
