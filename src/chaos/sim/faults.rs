//! The kinds of fault, and how each is brought about.

use std::time::Duration;

use super::network::Way;
use super::workers::ProcessId;
use super::world::{World, ms};
use crate::chaos::history::Scope;

/// No fault lasts longer.
pub(super) const LONGEST: Duration = ms(40_000);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fault {
    KillWorker,
    /// SIGTERM.
    StopWorker,
    FreezeWorker,
    /// A second process starts under a node's id, perhaps with its clock set back.
    TwinWorker,
    /// Every worker and the leader are killed.
    KillAll,
    /// A node's stream breaks.
    Reset,
    /// A node's messages are held up, one way or both.
    Delay,
    /// A node's messages are lost, one way or both.
    Lose,
    KillLeader,
    /// If for long, a successor may be elected meanwhile.
    FreezeLeader,
    /// A successor is elected, while the leader still reaches workers and knows nothing of it.
    IsolateLeader,
    /// Nothing is committed for a while. The term may outlast that.
    LoseQuorum,
    /// The leader's proposals lose their answers, and are made again.
    RepeatProposals,
    SlowLoads,
    FailLoads,
    /// Clocks run up to 2% fast or slow.
    Drift,
}

impl Fault {
    pub(crate) const ALL: [Self; 16] = [
        Self::KillWorker,
        Self::StopWorker,
        Self::FreezeWorker,
        Self::TwinWorker,
        Self::KillAll,
        Self::Reset,
        Self::Delay,
        Self::Lose,
        Self::KillLeader,
        Self::FreezeLeader,
        Self::IsolateLeader,
        Self::LoseQuorum,
        Self::RepeatProposals,
        Self::SlowLoads,
        Self::FailLoads,
        Self::Drift,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::KillWorker => "kill-worker",
            Self::StopWorker => "stop-worker",
            Self::FreezeWorker => "freeze-worker",
            Self::TwinWorker => "twin-worker",
            Self::KillAll => "kill-all",
            Self::Reset => "reset",
            Self::Delay => "delay",
            Self::Lose => "lose",
            Self::KillLeader => "kill-leader",
            Self::FreezeLeader => "freeze-leader",
            Self::IsolateLeader => "isolate-leader",
            Self::LoseQuorum => "lose-quorum",
            Self::RepeatProposals => "repeat-proposals",
            Self::SlowLoads => "slow-loads",
            Self::FailLoads => "fail-loads",
            Self::Drift => "drift",
        }
    }
}

impl World {
    /// Returns `None` if there is nothing for the fault to strike just now. Those that only lie in
    /// wait are recorded when they take effect.
    pub fn inject(&mut self, fault: Fault) -> Option<()> {
        match fault {
            Fault::KillLeader
            | Fault::FreezeLeader
            | Fault::IsolateLeader
            | Fault::LoseQuorum
            | Fault::KillAll => {
                let term = self.leader()?;
                self.fired(fault, &format!("term {term}"));
                self.strike_leader(fault, term);
            }
            Fault::RepeatProposals => self.leaders.repeats += 5,
            Fault::Drift => self.drifting = true,
            _ => {
                let process = self.victim()?;
                self.strike_worker(fault, process)?;
            }
        }
        Some(())
    }

    /// Often the last one's node again, since the worst comes of faults that meet.
    fn victim(&mut self) -> Option<ProcessId> {
        let live = self.workers.live();
        let last = self.workers.last_victim.map(|id| self.workers.node_of(id));
        let again = live
            .iter()
            .copied()
            .find(|&id| Some(self.workers.node_of(id)) == last);
        self.workers.last_victim = again
            .filter(|_| self.chance(50))
            .or_else(|| self.pick(&live));
        self.workers.last_victim
    }

    /// Spans around one lease are the likeliest to find something.
    fn span(&mut self) -> Duration {
        let lease = self.placement().meta.settings.lease_ms;
        let ranges = [
            10..lease / 2,
            lease / 2..lease * 5 / 4,
            lease / 2..lease * 5 / 4,
            lease..lease * 4,
        ];
        let range = self.pick(&ranges).unwrap_or(0..1);
        self.millis(range).min(LONGEST)
    }

    pub fn kill_leader(&mut self, silently: bool) {
        self.end_reign(self.log.position.term, silently);
        let delay = self.millis(450..600);
        self.call_election(delay);
    }

    fn strike_leader(&mut self, fault: Fault, term: u64) {
        let (span, toss) = (self.span(), self.chance(50));
        match fault {
            Fault::FreezeLeader => {
                self.freeze_leader(term, span);
                if toss {
                    self.depose(term, span + ms(500));
                }
            }
            Fault::IsolateLeader => self.depose(term, span),
            Fault::LoseQuorum => {
                self.lose_quorum(span);
                self.after(span.min(ms(900)), move |world| world.cut_off(term));
                if toss {
                    self.depose(term, span);
                }
            }
            Fault::KillAll => {
                self.workers
                    .live()
                    .into_iter()
                    .for_each(|process| self.kill_worker(process, toss));
                self.kill_leader(toss);
            }
            _ => self.kill_leader(toss),
        }
    }

    pub fn lose_quorum(&mut self, span: Duration) {
        self.log.quorum_at = self.log.quorum_at.max(self.now + span);
        self.impaired(Fault::LoseQuorum, Scope::Leader, self.now..self.now + span);
    }

    /// Elects a successor, of whom the leader hears after `span`.
    pub fn depose(&mut self, term: u64, span: Duration) {
        let delay = self.millis(1..600);
        self.call_election(delay);
        self.after(span, move |world| world.end_reign(term, false));
    }

    fn strike_worker(&mut self, fault: Fault, process: ProcessId) -> Option<()> {
        let (span, toss) = (self.span(), self.chance(50));
        let (node, until) = (self.workers.node_of(process).clone(), self.now + span);
        match fault {
            Fault::KillWorker => self.kill_worker(process, toss),
            Fault::StopWorker => self.stop_worker(process),
            Fault::FreezeWorker => self.freeze_worker(process, span),
            Fault::TwinWorker => {
                let behind = if self.chance(25) {
                    ms(3_600_000)
                } else {
                    Duration::ZERO
                };
                self.start_worker_behind(self.workers.spec_of(process).clone(), behind);
            }
            Fault::Reset => self.reset(self.workers.stream_of(process)?),
            Fault::Delay | Fault::Lose => {
                // Long enough for a heartbeat to run into it.
                let until = until + ms(self.placement().meta.settings.lease_ms / 4);
                let ways: [&[Way]; 3] = [
                    &[Way::ToLeader],
                    &[Way::ToWorker],
                    &[Way::ToLeader, Way::ToWorker],
                ];
                for &way in self.pick(&ways)? {
                    let trouble = self.network.trouble(&node, way);
                    *(if fault == Fault::Lose {
                        &mut trouble.lost_until
                    } else {
                        &mut trouble.held_until
                    }) = until;
                }
                return Some(());
            }
            Fault::SlowLoads => {
                self.workers.delays += 3;
                self.workers.habits.entry(node).or_default().slow_until = until;
                return Some(());
            }
            _ => {
                self.workers.failures += 5;
                self.workers.habits.entry(node).or_default().failing_until = until;
                return Some(());
            }
        }
        self.fired(fault, node.as_str());
        Some(())
    }
}
