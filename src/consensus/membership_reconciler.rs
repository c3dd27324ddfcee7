//! Membership changes that the leader makes by itself: completing a joint configuration, promoting a learner that has
//! caught up, and recording a member's new address or supported version.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use openraft::{LogIdOptionExt, RaftMetrics};
use tokio::time::sleep;

use super::convert;
use super::core::Core;
use super::membership::Change;
use super::raft_view::{ack_age, matched, raft_ids_of};
use crate::storage::types::{MemberRecord, Types};

const TICKS_PER_ELECTION_TIMEOUT: u32 = 4;

/// A learner has caught up when it has all that was committed this many ticks ago.
const LAG_TICKS: usize = 12;

pub(super) async fn run(core: Arc<Core>) {
    let mut commits = VecDeque::new();
    loop {
        sleep(core.options.timing.election_timeout / TICKS_PER_ELECTION_TIMEOUT).await;
        if core.leadership.own_term().is_err() {
            commits.clear();
            continue;
        }
        let _guard = core.lock_membership().await;
        if commits.len() == LAG_TICKS {
            commits.pop_front();
        }
        commits.push_back(core.stores.log.bounds().committed.index().unwrap_or(0));
        if let Some(change) = next_change(&core, &core.raft_metrics(Clone::clone), commits[0]) {
            let what = format!("{change:?}");
            match core.change(change).await {
                Ok(()) => tracing::info!(change = what, "the members have changed"),
                Err(error) => {
                    tracing::debug!(change = what, %error, "the members cannot be changed yet")
                }
            }
        }
    }
}

fn next_change(core: &Core, metrics: &RaftMetrics<Types>, caught_up_at: u64) -> Option<Change> {
    let membership = &metrics.membership_config;
    if let [_, goal] = &membership.get_joint_config()[..] {
        return Some(Change::ReplaceAllVoters(goal.clone()));
    }
    let promotion = |learner: u64| {
        let member =
            reported(core, learner).filter(|_| matched(metrics, learner) >= Some(caught_up_at))?;
        let replaced = raft_ids_of(membership, &member.id);
        let voters = membership
            .voter_ids()
            .filter(|voter| !replaced.contains(voter))
            .chain([learner])
            .collect();
        is_responsive(core, metrics, &voters).then_some(Change::ReplaceAllVoters(voters))
    };
    let update = |(raft_id, member): (&u64, &MemberRecord)| {
        let now = reported(core, *raft_id).filter(|now| now != member)?;
        Some(Change::SetNodes(BTreeMap::from([(*raft_id, now)])))
    };
    let promoted = membership.membership().learner_ids().find_map(promotion);
    promoted.or_else(|| membership.nodes().find_map(update))
}

/// Whether a majority of `voters` responds within the heartbeat timeout. A leader whose quorum needed a slower voter
/// could commit nothing more, not even that voter's removal.
fn is_responsive(core: &Core, metrics: &RaftMetrics<Types>, voters: &BTreeSet<u64>) -> bool {
    let deadline = core.options.timing.heartbeat_timeout();
    let responsive = |voter: &&u64| {
        **voter == metrics.id || ack_age(metrics, **voter).is_some_and(|age| age < deadline)
    };
    voters.iter().filter(responsive).count() * 2 > voters.len()
}

/// The address and supported version that a member has recently reported.
fn reported(core: &Core, raft_id: u64) -> Option<MemberRecord> {
    if raft_id == core.peers.me.raft_id {
        return Some(convert::member_in(&core.peers.me));
    }
    let peer = core.peers.find(raft_id)?;
    let (at, reply) = peer.last_reply()?;
    let recent = !peer.is_unreachable() && at.elapsed() < core.options.timing.quorum_timeout();
    recent.then_some(convert::member_in(&reply.seat?))
}
