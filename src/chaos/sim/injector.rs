//! Injects each kind of fault into the simulated cluster.

use std::time::Duration;

use super::fault::Fault;
use super::network::Direction;
use super::workers::ProcessId;
use super::world::{World, ms};
use crate::chaos::history::Scope;

/// No fault lasts longer.
pub(super) const LONGEST_FAULT: Duration = ms(40_000);

impl World {
    /// Returns `None` if the fault has no target right now. A fault that waits for a later event,
    /// such as a load, is recorded when it takes effect.
    pub fn inject(&mut self, fault: Fault) -> Option<()> {
        match fault {
            Fault::KillLeader
            | Fault::FreezeLeader
            | Fault::IsolateLeader
            | Fault::LoseQuorum
            | Fault::KillAll => {
                let term = self.leader()?;
                self.fired(fault, &format!("term {term}"));
                self.inject_into_leader(fault, term);
            }
            Fault::RepeatProposals => self.leaders.repeats += 5,
            Fault::Drift => self.drifting = true,
            Fault::KillZone | Fault::PartitionZone => {
                let (process, span) = (self.pick_target()?, self.span());
                self.inject_into_zone(fault, process, span);
            }
            _ => {
                let process = self.pick_target()?;
                self.inject_into_worker(fault, process)?;
            }
        }
        Some(())
    }

    /// Often picks the previous target's node again, since overlapping faults find the most bugs.
    fn pick_target(&mut self) -> Option<ProcessId> {
        let live = self.workers.live();
        let last = self.workers.last_target.map(|id| self.workers.node_of(id));
        let same_node = |id: &ProcessId| Some(self.workers.node_of(*id)) == last;
        let again = live.iter().copied().find(same_node);
        let again = again.filter(|_| self.chance(50));
        self.workers.last_target = again.or_else(|| self.pick(&live));
        self.workers.last_target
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
        self.millis(range).min(LONGEST_FAULT)
    }

    pub fn kill_leader(&mut self, silently: bool) {
        self.end_leader(self.log.term(), silently);
        let delay = self.millis(450..600);
        self.call_election(delay);
    }

    fn inject_into_leader(&mut self, fault: Fault, term: u64) {
        let (span, coin) = (self.span(), self.chance(50));
        match fault {
            Fault::FreezeLeader => {
                self.freeze_leader(term, span);
                if coin {
                    self.depose(term, span + ms(500));
                }
            }
            Fault::IsolateLeader => self.depose(term, span),
            Fault::LoseQuorum => {
                self.lose_quorum(span);
                self.after(span.min(ms(900)), move |world| {
                    world.notice_quorum_loss(term)
                });
                if coin {
                    self.depose(term, span);
                }
            }
            Fault::KillAll => {
                for process in self.workers.live() {
                    self.kill_worker(process, coin);
                }
                self.kill_leader(coin);
            }
            _ => self.kill_leader(coin),
        }
    }

    pub fn lose_quorum(&mut self, span: Duration) {
        self.log.quorum_at = self.log.quorum_at.max(self.now() + span);
        let span = self.now()..self.now() + span;
        self.impaired(Fault::LoseQuorum, Scope::Leader, span);
    }

    /// Elects a successor. The old leader learns of it after `span`.
    pub fn depose(&mut self, term: u64, span: Duration) {
        let delay = self.millis(1..600);
        self.call_election(delay);
        self.after(span, move |world| world.end_leader(term, false));
    }

    fn inject_into_worker(&mut self, fault: Fault, process: ProcessId) -> Option<()> {
        let (span, coin) = (self.span(), self.chance(50));
        let (node, until) = (self.workers.node_of(process).clone(), self.now() + span);
        match fault {
            Fault::KillWorker => self.kill_worker(process, coin),
            Fault::StopWorker => self.stop_worker(process),
            Fault::FreezeWorker => self.freeze_worker(process, span),
            Fault::TwinWorker if coin && self.workers.state_dirs.enabled => {
                self.start_worker_beside(process);
            }
            Fault::TwinWorker => {
                let behind = ms(if self.chance(25) { 3_600_000 } else { 0 });
                self.start_worker_behind(self.workers.spec_of(process).clone(), behind);
            }
            Fault::Reset => self.reset(self.workers.stream_of(process)?),
            Fault::Delay | Fault::Lose => {
                // Long enough for a heartbeat to run into it.
                let until = until + ms(self.placement().meta.settings.lease_ms / 4);
                let directions: [&[Direction]; 3] = [
                    &[Direction::ToLeader],
                    &[Direction::ToWorker],
                    &[Direction::ToLeader, Direction::ToWorker],
                ];
                for &direction in self.pick(&directions)? {
                    let link = self.network.link(&node, direction);
                    match fault {
                        Fault::Lose => link.lost_until = until,
                        _ => link.delayed_until = until,
                    }
                }
                return Some(());
            }
            Fault::SlowLoads => {
                self.workers.delays += 3;
                self.workers.callbacks(&node).slow_until = until;
                return Some(());
            }
            _ => {
                self.workers.failures += 5;
                self.workers.callbacks(&node).fail(until, coin);
                return Some(());
            }
        }
        self.fired(fault, node.as_str());
        Some(())
    }
}
