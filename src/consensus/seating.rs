//! The changes of the members that need no order: the end of a half-made change, a vote for a learner that has caught
//! up, and a member's new address or supported version.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use openraft::{LogIdOptionExt, RaftMetrics};
use tokio::time::sleep;

use super::convert;
use super::core::Core;
use super::membership::{Change, seats_of};
use super::succession::{ack_age, matched};
use crate::storage::types::{MemberRecord, Types};

const TICKS_PER_ELECTION_TIMEOUT: u32 = 4;

/// A learner has caught up when it has all that was committed this many ticks ago.
const LAG_TICKS: usize = 12;

pub(super) async fn run(core: Arc<Core>) {
    let mut commits = VecDeque::new();
    loop {
        sleep(core.options.timing.election_timeout / TICKS_PER_ELECTION_TIMEOUT).await;
        if core.leadership.borrow().leading().is_none() {
            commits.clear();
            continue;
        }
        let _turn = core.changing.lock().await;
        if commits.len() == LAG_TICKS {
            commits.pop_front();
        }
        commits.push_back(core.stores.log.bounds().committed.index().unwrap_or(0));
        if let Some(change) = due(&core, &core.raft_metrics(Clone::clone), commits[0]) {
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

fn due(core: &Core, metrics: &RaftMetrics<Types>, caught_up_at: u64) -> Option<Change> {
    let membership = &metrics.membership_config;
    if let [_, goal] = &membership.get_joint_config()[..] {
        return Some(Change::ReplaceAllVoters(goal.clone()));
    }
    let promotion = |learner: u64| {
        let seat =
            reported(core, learner).filter(|_| matched(metrics, learner) >= Some(caught_up_at))?;
        let replaced = seats_of(membership, &seat.id);
        let voters = membership
            .voter_ids()
            .filter(|voter| !replaced.contains(voter))
            .chain([learner])
            .collect();
        is_prompt(core, metrics, &voters).then_some(Change::ReplaceAllVoters(voters))
    };
    let update = |(raft_id, seat): (&u64, &MemberRecord)| {
        let now = reported(core, *raft_id).filter(|now| now != seat)?;
        Some(Change::SetNodes(BTreeMap::from([(*raft_id, now)])))
    };
    membership
        .membership()
        .learner_ids()
        .find_map(promotion)
        .or_else(|| membership.nodes().find_map(update))
}

/// Whether a majority of `voters` answers within a heartbeat's deadline. A leader that needed a slower one could take
/// no more writes, not even one to remove it.
fn is_prompt(core: &Core, metrics: &RaftMetrics<Types>, voters: &BTreeSet<u64>) -> bool {
    let deadline = core.options.timing.round_trip();
    let prompt = |voter: &&u64| {
        **voter == metrics.id || ack_age(metrics, **voter).is_some_and(|age| age < deadline)
    };
    voters.iter().filter(prompt).count() * 2 > voters.len()
}

/// What a member has lately said of itself.
fn reported(core: &Core, raft_id: u64) -> Option<MemberRecord> {
    if raft_id == core.peers.me.raft_id {
        return Some(convert::seat_in(&core.peers.me));
    }
    let peer = core
        .peers
        .find(raft_id)
        .filter(|peer| !peer.silent.load(Relaxed))?;
    let report = peer.report.lock();
    let (_, reply) = report
        .as_ref()
        .filter(|(at, _)| at.elapsed() < core.options.timing.touch())?;
    reply.seat.as_ref().map(convert::seat_in)
}
