//! Sends heartbeats, and works out who leads and whether this member is in touch with a quorum.
//!
//! openraft's own view is not enough: a leader that is cut off goes on calling itself leader, and a follower goes on
//! naming it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::FutureExt;
use openraft::async_runtime::watch::WatchReceiver;
use openraft::raft::AppendEntriesRequest;
use openraft::{Instant as _, LogIdOptionExt, RaftMetrics, ServerState};
use tokio::time::{Instant, MissedTickBehavior, interval, timeout};

use super::core::Core;
use super::{Leader, Leadership, errors};
use crate::model::Error;
use crate::storage::types::Types;

/// The pause between two tries at a leader that has not changed.
const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// The last word from a leader that had a quorum.
#[derive(Clone, Copy)]
pub(super) struct Heard {
    at: Instant,
    term: u64,
    pub committed: u64,
    /// What was committed when this member first heard from a leader, after its start or a silence.
    pub catch_up_to: u64,
}

pub(super) async fn run(core: Arc<Core>) {
    let mut changes = core.raft.server_metrics();
    let mut ticks = interval(core.options.timing.heartbeat_interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut monitor = Monitor {
        core: &core,
        led: None,
        quorum_at: None,
    };
    loop {
        tokio::select! {
            _ = ticks.tick() => if monitor.led.is_some() {
                // If Raft's queue is full, it is too busy or stuck to claim that it lives.
                let _ = core.raft.trigger().heartbeat().now_or_never();
            },
            () = core.news.notified() => {}
            changed = changes.changed() => if changed.is_err() {
                let cause = core.raft_metrics(|metrics| metrics.running_state.clone().err());
                core.fail_on_disk(&cause.map_or_else(|| "Raft has panicked".to_owned(), |fatal| fatal.to_string()));
                return;
            },
        }
        let view = core.raft_metrics(|metrics| monitor.observe(metrics));
        monitor.publish(view);
    }
}

struct Monitor<'a> {
    core: &'a Core,
    /// The term in which openraft has this member leading.
    led: Option<u64>,
    /// When this member, as leader, last heard from a quorum.
    quorum_at: Option<Instant>,
}

impl Monitor<'_> {
    fn observe(&mut self, metrics: &RaftMetrics<Types>) -> Leadership {
        let (core, now, term) = (self.core, Instant::now(), metrics.current_term);
        let (me, membership) = (core.peers.me.raft_id, &metrics.membership_config);
        // The founders' own entry is the first in every log, so it is as good as committed.
        let founding = membership.log_id().index() == Some(0);
        let committed = if founding {
            membership
        } else {
            &metrics.committed_membership_config
        };
        if committed.get_node(&me).is_some() {
            core.seated_at
                .fetch_max(committed.log_id().next_index(), Relaxed);
        }

        let leads = metrics.state == ServerState::Leader;
        if leads {
            // Winning the election is itself word from a quorum.
            let fresh = self.led != Some(term) || membership.voter_ids().eq([me]);
            let acked = metrics
                .last_quorum_acked
                .and_then(|at| now.checked_sub(at.into_inner().elapsed()));
            self.quorum_at = if fresh {
                Some(now)
            } else {
                self.quorum_at.max(acked)
            };
        }
        self.led = leads.then_some(term);

        let recent = |at: Instant| now.saturating_duration_since(at) < core.options.timing.touch();
        let quorate = self.quorum_at.is_some_and(recent);
        let heard = (*core.heard.lock()).filter(|heard| recent(heard.at));
        core.peers.adrift.store(leads && !quorate, Relaxed);

        let leader = metrics.current_leader.filter(|leader| match *leader == me {
            true => leads && quorate,
            false => heard.is_some_and(|heard| heard.term == term),
        });
        let leader = leader.and_then(|raft_id| {
            let seat = membership.get_node(&raft_id)?;
            let is_self = raft_id == me;
            let address = if is_self {
                core.options.address.clone()
            } else {
                core.peers.get(raft_id, seat).address()
            };
            Some(Leader {
                id: seat.id.clone(),
                address,
                raft_id,
                is_self,
            })
        });
        Leadership {
            term,
            leader,
            has_quorum: quorate || heard.is_some(),
        }
    }

    fn publish(&self, view: Leadership) {
        self.core.leadership.send_if_modified(|known| {
            if *known == view {
                return false;
            }
            match &view.leader {
                Some(leader) if known.leader.is_none() || known.term != view.term => {
                    self.core.counters.leader_changes.fetch_add(1, Relaxed);
                    tracing::info!(
                        leader = leader.id,
                        term = view.term,
                        "the cluster has a leader"
                    );
                }
                None if known.has_quorum && !view.has_quorum => {
                    tracing::warn!("this member has lost touch with a quorum")
                }
                _ => {}
            }
            *known = view;
            true
        });
    }
}

/// The leader to send a call to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Target {
    pub term: u64,
    pub raft_id: u64,
    pub is_self: bool,
}

impl Target {
    fn of(view: &Leadership) -> Option<Self> {
        view.leader.as_ref().map(|leader| Self {
            term: view.term,
            raft_id: leader.raft_id,
            is_self: leader.is_self,
        })
    }
}

impl Core {
    pub fn hear_leader(&self, request: &AppendEntriesRequest<Types>) {
        let (now, term) = (Instant::now(), request.vote.leader_id.term);
        if self
            .stores
            .log
            .bounds()
            .vote
            .is_some_and(|vote| vote.leader_id.term > term)
        {
            return;
        }
        let committed = request.leader_commit.index().unwrap_or(0);
        let mut heard = self.heard.lock();
        let before = heard
            .filter(|heard| now.saturating_duration_since(heard.at) < self.options.timing.touch());
        *heard = Some(Heard {
            at: now,
            term,
            committed,
            catch_up_to: before.map_or(committed, |heard| heard.catch_up_to),
        });
        if before.is_none_or(|heard| heard.term != term) {
            self.news.notify_one();
        }
    }

    pub fn target(&self) -> Option<Target> {
        Target::of(&self.leadership.borrow())
    }

    /// Resolves once `target` is no longer known to lead.
    pub async fn deposed(&self, target: Target) {
        let _ = self
            .leadership
            .subscribe()
            .wait_for(|view| Target::of(view) != Some(target))
            .await;
    }

    pub fn search(&self) -> Search<'_> {
        Search {
            core: self,
            deadline: None,
            refusal: None,
        }
    }
}

/// One call's tries at the leader, through an election.
pub(super) struct Search<'a> {
    core: &'a Core,
    deadline: Option<Instant>,
    refusal: Option<Error>,
}

impl Search<'_> {
    /// The leader to try next, or the error to give up with.
    pub async fn next(&mut self) -> Result<Target, Error> {
        let core = self.core;
        if let (None, Some(target)) = (&self.refusal, core.target()) {
            return Ok(target);
        }
        let deadline = *self
            .deadline
            .get_or_insert_with(|| Instant::now() + core.options.timing.patience());
        let mut views = core.leadership.subscribe();
        loop {
            if core.halted.is_cancelled() {
                return Err(errors::stopped());
            }
            let _ = timeout(RETRY_PAUSE, views.changed()).await;
            match (core.target(), Instant::now() < deadline) {
                (Some(target), true) => return Ok(target),
                (None, true) => {}
                (Some(_), false) => {
                    return Err(self.refusal.take().unwrap_or_else(errors::not_leading));
                }
                (None, false) => return Err(core.no_leader()),
            }
        }
    }

    /// Notes that the last try was not applied.
    pub fn refused(&mut self, error: Error) {
        self.refusal = Some(error);
    }
}
