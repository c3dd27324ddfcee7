//! Triggers heartbeats, and works out who leads and whether this member can reach a quorum.
//!
//! openraft's own view is not enough: a leader that is cut off still reports itself as leader, and so do its followers.

use std::sync::Arc;

use futures::FutureExt;
use openraft::async_runtime::watch::WatchReceiver;
use openraft::{Instant as _, LogIdOptionExt, RaftMetrics, ServerState};
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::core::Core;
use super::views::{Leader, Leadership};
use crate::storage::types::Types;

pub(super) async fn run(core: Arc<Core>) {
    let mut changes = core.raft.server_metrics();
    let mut ticks = interval(core.options.timing.heartbeat_interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut monitor = Monitor {
        core: &core,
        leader_term: None,
        quorum_at: None,
    };
    loop {
        tokio::select! {
            _ = ticks.tick() => if monitor.leader_term.is_some() {
                // Skipped if Raft's queue is full: a leader that is so busy, or stuck, should not look alive.
                let _ = core.raft.trigger().heartbeat().now_or_never();
            },
            () = core.leadership.new_contact() => {}
            changed = changes.changed() => if changed.is_err() {
                let cause = core.raft_metrics(|metrics| metrics.running_state.clone().err());
                core.fail_on_disk(&cause.map_or_else(|| "Raft has panicked".to_owned(), |fatal| fatal.to_string()));
                return;
            },
        }
        let view = core.raft_metrics(|metrics| monitor.observe(metrics));
        core.leadership.publish(view);
    }
}

struct Monitor<'a> {
    core: &'a Core,
    /// The term in which openraft reports this member as leader.
    leader_term: Option<u64>,
    /// When this member, as leader, last heard from a quorum.
    quorum_at: Option<Instant>,
}

impl Monitor<'_> {
    fn observe(&mut self, metrics: &RaftMetrics<Types>) -> Leadership {
        let (core, now, term) = (self.core, Instant::now(), metrics.current_term);
        let (me, membership) = (core.peers.me.raft_id, &metrics.membership_config);
        // The initial membership is the first entry of every log, so it can be treated as committed.
        let committed = match membership.log_id().index() {
            Some(0) => membership,
            _ => &metrics.committed_membership_config,
        };
        if committed.get_node(&me).is_some() {
            core.peers
                .confirm_own_membership(committed.log_id().next_index());
        }

        let leads = metrics.state == ServerState::Leader;
        if leads {
            // Winning an election counts as an acknowledgement from a quorum.
            let fresh = self.leader_term != Some(term) || membership.voter_ids().eq([me]);
            let age = metrics
                .last_quorum_acked
                .map(|at| at.into_inner().elapsed());
            let acked = age.and_then(|age| now.checked_sub(age));
            self.quorum_at = self.quorum_at.max(if fresh { Some(now) } else { acked });
        }
        self.leader_term = leads.then_some(term);

        let recent =
            |at: Instant| now.saturating_duration_since(at) < core.options.timing.quorum_timeout();
        let quorum_acked = self.quorum_at.is_some_and(recent);
        let contact_term = core.leadership.recent_contact_term();
        core.peers.set_quorum_lost(leads && !quorum_acked);

        let leader = metrics.current_leader.filter(|leader| match *leader == me {
            true => leads && quorum_acked,
            false => contact_term == Some(term),
        });
        let leader = leader.and_then(|raft_id| {
            let member = membership.get_node(&raft_id)?;
            let is_self = raft_id == me;
            let address = match is_self {
                true => core.options.address.clone(),
                false => core.peers.get(raft_id, member).address(),
            };
            Some(Leader {
                id: member.id.clone(),
                address,
                raft_id,
                is_self,
            })
        });
        Leadership {
            term,
            leader,
            has_quorum: quorum_acked || contact_term.is_some(),
        }
    }
}
