//! The simulator's shell around the leader's core. Several may run at once: a deposed leader goes on
//! until it hears of it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::clock::Clock;
use super::faults::Fault;
use super::world::{Mailbox, World, ms};
use crate::chaos::history::store::StoreEvent;
use crate::chaos::history::{Event, Scope};
use crate::leader::core::{Core, Effect, Input, LeaderView, StreamId, ViewId};
use crate::leader::kv_leases::Timers;
use crate::model::ClusterVersion;
use crate::model::protocol::LeaderMessage;
use crate::state::{Command, Placement};

const MEMBERS: u64 = 3;
/// How long a call to consensus takes to fail.
const PATIENCE: Duration = ms(400);
/// How many quorum checks in a hundred end before the leader has applied all that is committed.
const APPLY_BEHIND_PERCENT: u32 = 25;

/// The state at a log index.
pub(super) type Applied = (u64, Box<Placement>);

struct Reign {
    core: Core,
    timers: Timers,
    clock: Clock,
    mailbox: Mailbox,
    applied_index: u64,
    /// The state that it was last shown, and the one that it last planned on.
    shown: Placement,
    planned_on: Placement,
}

#[derive(Default)]
pub(super) struct Leaders {
    reigns: BTreeMap<u64, Reign>,
    /// Counts the elections that were called, so that only the latest is held.
    calls: u64,
    /// How many new streams in a hundred may reach a deposed leader.
    pub lure_percent: u32,
    /// How many more proposals lose their answer, and so are made twice.
    pub repeats: u32,
    /// For each survey in flight, `Meta::topology` when it was asked for.
    asked: BTreeMap<ViewId, u64>,
    last_survey: u64,
    answer: Option<(ViewId, Option<Arc<LeaderView>>)>,
    pub loads_sent: usize,
    pub releases_sent: usize,
}

impl World {
    /// The present term, if its leader lives.
    pub fn leader(&self) -> Option<u64> {
        Some(self.log.position.term).filter(|term| self.leaders.reigns.contains_key(term))
    }

    /// The term of the leader that a new stream reaches, if any.
    pub fn find_leader(&mut self) -> Option<u64> {
        let terms: Vec<_> = self.leaders.reigns.keys().copied().collect();
        if self.chance(self.leaders.lure_percent) {
            self.pick(&terms)
        } else {
            self.leader()
        }
    }

    pub fn elect(&mut self) {
        self.log.position.term += 1;
        let term = self.log.position.term;
        let member = format!("m{}", term % MEMBERS + 1);
        self.record(Event::Elected {
            member: member.as_str().into(),
            term,
        });
        if self.log.state.version() == ClusterVersion::V1 {
            let leader = member.as_str().into();
            self.record(Event::Store(StoreEvent::LeasesRestarted { leader }));
        }
        self.compare_members();
        let core = Core::new(
            term,
            "simulated".to_owned(),
            1 + self.log.restores,
            self.placement().clone(),
            Duration::ZERO,
        )
        .with_limits(self.limits.leader);
        let (clock, applied_index) = (self.new_clock(&member), self.log.position.index);
        self.leaders.reigns.insert(
            term,
            Reign {
                core,
                timers: Timers::new(term, Duration::ZERO, &self.log.state),
                clock,
                mailbox: Mailbox::default(),
                applied_index,
                shown: self.placement().clone(),
                planned_on: self.placement().clone(),
            },
        );
        self.tell_leader(term, Input::Tick);
        self.keep_leases(term);
        self.take_steps(term);
    }

    /// Until then, what the last leader proposed may still be committed.
    pub fn call_election(&mut self, delay: Duration) {
        self.leaders.calls += 1;
        let call = self.leaders.calls;
        self.at((self.now + delay).max(self.log.quorum_at), move |world| {
            if world.leaders.calls == call {
                world.elect();
            }
        });
    }

    /// Ends a leader. If it goes `silently`, its streams just stop.
    pub fn end_reign(&mut self, term: u64, silently: bool) {
        if self.leaders.reigns.remove(&term).is_some() && !silently {
            self.streams_to(term)
                .into_iter()
                .for_each(|stream| self.send_to_worker(stream, None));
        }
    }

    /// The leader notices that it has no quorum, and sends its nodes away.
    pub fn cut_off(&mut self, term: u64) {
        self.streams_to(term)
            .into_iter()
            .for_each(|stream| self.reset(stream));
        self.tell_leader(term, Input::QuorumLost);
    }

    pub fn freeze_leader(&mut self, term: u64, span: Duration) {
        let Some(reign) = self.leaders.reigns.get_mut(&term) else {
            return;
        };
        reign.mailbox.freeze(self.now + span);
        self.impaired(
            Fault::FreezeLeader,
            Scope::Leader,
            self.now..self.now + span,
        );
        self.after(span, move |world| {
            let held = world
                .leaders
                .reigns
                .get_mut(&term)
                .map(|reign| reign.mailbox.thaw(world.now));
            held.into_iter().flatten().for_each(|action| action(world));
        });
    }

    /// Asks the leader, and goes on without the answer.
    pub fn ask(&mut self) -> Option<ViewId> {
        let term = self.leader()?;
        self.leaders.last_survey += 1;
        let id = ViewId(self.leaders.last_survey);
        self.leaders
            .asked
            .insert(id, self.placement().meta.topology);
        self.tell_leader(term, Input::ViewRequested(id));
        Some(id)
    }

    /// Asks the leader, and runs until it answers.
    pub fn survey(&mut self) -> Option<Arc<LeaderView>> {
        let id = self.ask()?;
        self.run_until(ms(2000), |world| {
            world
                .leaders
                .answer
                .as_ref()
                .is_some_and(|(answered, _)| *answered == id)
        });
        self.leaders
            .answer
            .take()
            .filter(|(answered, _)| *answered == id)?
            .1
    }

    pub fn applied(&self) -> Applied {
        (self.log.position.index, Box::new(self.placement().clone()))
    }

    /// Shows a leader the state, unless it has seen a later one, and then hands it `input`.
    pub fn show_leader(&mut self, term: u64, (index, placement): Applied, input: Option<Input>) {
        let Some(reign) = self.leaders.reigns.get_mut(&term) else {
            return;
        };
        if index > reign.applied_index && !reign.core.knows(&placement) {
            reign.applied_index = index;
            self.tell_leader(term, Input::Applied(placement));
        } else {
            reign.applied_index = reign.applied_index.max(index);
        }
        input
            .into_iter()
            .for_each(|input| self.tell_leader(term, input));
    }

    pub fn tell_leader(&mut self, term: u64, input: Input) {
        let Some(reign) = self.leaders.reigns.get_mut(&term) else {
            if let Input::Opened(stream, _) = input {
                self.send_to_worker(stream, None);
            }
            return;
        };
        if reign.mailbox.is_frozen(self.now) {
            return reign
                .mailbox
                .hold(move |world| world.tell_leader(term, input));
        }
        let now = reign.clock.reading(self.now);
        if let Input::Applied(placement) = &input {
            reign.shown.clone_from(placement);
        }
        reign.core.handle(input, now);
        let effects = reign.core.take_effects(now);
        let moment = reign.clock.moment(reign.core.deadline());
        if reign.mailbox.set_timer(moment) {
            self.at(moment, move |world| {
                if world
                    .leaders
                    .reigns
                    .get_mut(&term)
                    .is_some_and(|reign| reign.mailbox.ring(moment))
                {
                    world.tell_leader(term, Input::Tick);
                }
            });
        }
        effects
            .into_iter()
            .for_each(|effect| self.carry_out_for_leader(term, effect));
    }

    pub fn carry_out_for_leader(&mut self, term: u64, effect: Effect) {
        match effect {
            Effect::Send(stream, LeaderMessage::Drained) => {
                if let Some(reign) = self.leaders.reigns.get(&term) {
                    let known = reign.planned_on.clone();
                    self.note_relievable(self.network.process_of(stream), &known);
                }
                self.send_to_worker(stream, Some(LeaderMessage::Drained));
            }
            Effect::Send(stream, message) => {
                if let LeaderMessage::Commands(commands) = &message {
                    self.leaders.loads_sent += commands.loads.len();
                    self.leaders.releases_sent += commands.releases.len();
                }
                self.send_to_worker(stream, Some(message));
            }
            Effect::Close(stream, _) => self.send_to_worker(stream, None),
            Effect::CheckQuorum => self.check_quorum(term),
            Effect::Record(facts) => self.propose(term, Command::Observe(facts), move |world| {
                world.reply(term, Input::Recorded)
            }),
            Effect::Decide(decision) => {
                self.propose(term, Command::Decide(decision), move |world| {
                    world.reply(term, Input::Decided)
                })
            }
            Effect::Plan(job) => {
                if let Some(reign) = self.leaders.reigns.get_mut(&term) {
                    reign.planned_on.clone_from(&reign.shown);
                }
                let (planned, delay) = (job.run(self.wall_ms()), self.latency());
                self.after(delay, move |world| {
                    world.tell_leader(term, Input::Planned(Some(planned)))
                });
            }
            Effect::View(id, answer) => self.take_answer(id, answer.ok()),
        }
    }

    fn check_quorum(&mut self, term: u64) {
        let delay = self.latency();
        self.after(delay, move |world| {
            if world.has_quorum(term) && world.chance(APPLY_BEHIND_PERCENT) {
                let index = world.log.position.index;
                world.tell_leader(term, Input::QuorumConfirmed(index));
                world.reply(term, Input::CaughtUp(index, true));
            } else if world.has_quorum(term) {
                world.reply(term, Input::QuorumChecked(true));
            } else {
                world.after(PATIENCE, move |world| {
                    world.tell_leader(term, Input::QuorumChecked(false))
                });
            }
        });
    }

    /// One of the leader's own commands, which it repeats if the answer is lost.
    pub fn propose(&mut self, term: u64, command: Command, then: impl FnOnce(&mut Self) + 'static) {
        let again = (self.leaders.repeats > 0).then(|| command.clone());
        self.append(term, command, move |world, outcome| {
            outcome.expect("a leader's proposal is good in its own term");
            let Some(command) = again.filter(|_| world.leaders.repeats > 0) else {
                return then(world);
            };
            world.leaders.repeats -= 1;
            world.fired(Fault::RepeatProposals, "leader");
            let delay = world.millis(50..1000);
            let span = world.now..world.now + delay;
            world.impaired(Fault::RepeatProposals, Scope::Leader, span);
            world.after(delay, move |world| {
                if world.leader() == Some(term) {
                    world.propose(term, command, then);
                }
            });
        });
    }

    /// Runs `action` in the leader of `term` after `delay`, or when it thaws, unless it has ended.
    pub fn on_leader(
        &mut self,
        term: u64,
        delay: Duration,
        action: impl FnOnce(&mut Self) + 'static,
    ) {
        self.after(delay, move |world| {
            let Some(reign) = world.leaders.reigns.get_mut(&term) else {
                return;
            };
            if reign.mailbox.is_frozen(world.now) {
                return reign
                    .mailbox
                    .hold(move |world| world.on_leader(term, Duration::ZERO, action));
            }
            action(world);
        });
    }

    /// Brings a leader's timers of the store's leases up to the present, and then uses them.
    pub fn with_timers<T>(&mut self, term: u64, act: impl FnOnce(&mut Timers) -> T) -> Option<T> {
        let reign = self.leaders.reigns.get_mut(&term)?;
        reign
            .timers
            .advance(reign.clock.reading(self.now), &self.log.state);
        Some(act(&mut reign.timers))
    }

    fn reply(&mut self, term: u64, input: Input) {
        let (applied, delay) = (self.applied(), self.latency());
        self.after(delay, move |world| {
            world.show_leader(term, applied, Some(input))
        });
    }

    fn take_answer(&mut self, id: ViewId, survey: Option<Arc<LeaderView>>) {
        // An answer is as of some moment since the question. It holds now if no node has changed.
        let unchanged = self.leaders.asked.remove(&id) == Some(self.placement().meta.topology);
        if let Some(survey) = survey.as_ref().filter(|_| unchanged) {
            for node in survey
                .placement()
                .nodes
                .values()
                .filter(|node| survey.safe_to_stop(node.id))
            {
                if !self.workers.has_other_than(node.name(), node.incarnation) {
                    self.record(Event::SafeToStop {
                        node: node.name().as_str().into(),
                    });
                }
            }
        }
        self.leaders.answer = Some((id, survey));
    }

    fn streams_to(&self, term: u64) -> Vec<StreamId> {
        self.workers
            .streams()
            .filter(|&stream| self.network.term_of(stream) == term)
            .collect()
    }
}
