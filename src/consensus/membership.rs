//! Adds and removes members. These run on the leader, under the membership lock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use openraft::ChangeMembers;
use openraft::errors::RaftError;
use tokio::time::timeout;

use super::convert;
use super::core::Core;
use super::errors::{self, no_such_member};
use super::options::{check_address, check_member_id};
use super::raft_view::{learners_among, raft_ids_of};
use crate::model::{Error, ErrorKind};
use crate::storage::types::{MemberRecord, StoredMembership};
use crate::wire::peer as pb;

const MAX_MEMBERS: usize = 15;

pub(super) type Change = ChangeMembers<u64, MemberRecord>;

impl Core {
    /// The membership, after completing any joint configuration that an earlier leader or call left behind.
    pub async fn settled_membership(&self) -> Result<Arc<StoredMembership>, Error> {
        let current = async || {
            let wait = self.options.timing.request_timeout();
            let latest = timeout(wait, self.latest_membership()).await;
            latest.ok().flatten().ok_or_else(errors::not_leading)
        };
        let membership = current().await?;
        let [_, goal] = &membership.get_joint_config()[..] else {
            return Ok(membership);
        };
        self.change(Change::ReplaceAllVoters(goal.clone())).await?;
        current().await
    }

    pub async fn change(&self, change: Change) -> Result<(), Error> {
        let is_joint = matches!(change, Change::ReplaceAllVoters(_));
        let changed = self.raft.change_membership(change, false);
        match timeout(self.options.timing.request_timeout() * 2, changed).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(RaftError::APIError(error))) if !is_joint => Err(errors::from_write(error)),
            _ => Err(errors::outcome_unknown(
                "the change of members was interrupted",
            )),
        }
    }

    pub async fn add_learner(
        &self,
        membership: &StoredMembership,
        member: &pb::Seat,
    ) -> Result<(), Error> {
        if membership.get_node(&member.raft_id).is_some() {
            return Ok(());
        }
        let (id, address) = (&member.id, &member.address);
        check_member_id(id)?;
        check_address(address)?;
        if member.raft_id == 0 {
            return Err(Error::invalid("a member's Raft id cannot be 0"));
        }
        let in_force = self.version();
        if member.level < in_force.0 {
            return Err(Error::conflict(format!(
                "cluster version {in_force} is in force, and this member supports up to {}; upgrade it first",
                member.level
            )));
        }
        let earlier = raft_ids_of(membership, id);
        if earlier.is_empty() && self.members().len() >= MAX_MEMBERS {
            return Err(Error::limit(format!(
                "the cluster has {MAX_MEMBERS} members, which is the limit; remove one first"
            )));
        }
        if !self.healthy_members(membership, &earlier).await.is_empty() {
            let message = format!(
                "a member with the id {id} is running; give this one another id, or stop that one"
            );
            return Err(Error::new(ErrorKind::AlreadyExists, message));
        }
        // An earlier voter with this id stays in the membership until the new learner has caught up.
        self.drop_learners(membership, &earlier).await?;
        tracing::info!(member = id, address, "adding a learner");
        let learner = BTreeMap::from([(member.raft_id, convert::member_in(member))]);
        self.change(Change::AddNodes(learner)).await
    }

    async fn drop_learners(
        &self,
        membership: &StoredMembership,
        among: &BTreeSet<u64>,
    ) -> Result<(), Error> {
        let learners = learners_among(membership, among);
        if learners.is_empty() {
            return Ok(());
        }
        self.change(Change::RemoveNodes(learners)).await
    }

    pub async fn remove(&self, membership: &StoredMembership, id: &str) -> Result<(), Error> {
        let leaving = raft_ids_of(membership, id);
        if leaving.is_empty() {
            return Err(no_such_member(id));
        }
        let voters: BTreeSet<u64> = membership.voter_ids().collect();
        let staying = &voters - &leaving;
        if staying.is_empty() {
            return Err(Error::conflict(format!(
                "{id} is the only voter; add another member before removing it"
            )));
        }
        if staying != voters {
            let answering = self.healthy_members(membership, &staying).await.len();
            if answering * 2 <= staying.len() {
                return Err(Error::conflict(format!(
                    "removing {id} would lose the quorum, since only {answering} of the other {} voters answer; bring \
                     those back, or remove them first",
                    staying.len()
                )));
            }
        }
        if leaving.contains(&self.peers.me.raft_id) {
            self.step_down().await;
            return Err(errors::not_leading());
        }
        tracing::info!(member = id, "removing a member");
        self.drop_learners(membership, &leaving).await?;
        if staying == voters {
            return Ok(());
        }
        self.change(Change::ReplaceAllVoters(staying)).await
    }
}
