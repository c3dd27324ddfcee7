//! Orders to add and remove members, and to upgrade the cluster. The leader obeys them, one at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::join_all;
use openraft::ChangeMembers;
use openraft::errors::RaftError;
use tokio::time::timeout;
use tonic::Status;

use super::core::Core;
use super::monitor::Target;
use super::options::{check_address, check_member_id};
use super::peers::Lane;
use super::{convert, errors};
use crate::model::{ClusterVersion, Error, ErrorKind};
use crate::storage::types::{MemberRecord, StoredMembership};
use crate::wire::peer as pb;
use crate::wire::peer::order::Order;

const MOST_MEMBERS: usize = 15;

pub(super) type Change = ChangeMembers<u64, MemberRecord>;

/// The Raft ids under the id of a member: two while it is being rebuilt after losing its disk.
pub(super) fn seats_of(membership: &StoredMembership, id: &str) -> BTreeSet<u64> {
    membership
        .nodes()
        .filter(|(_, seat)| seat.id == id)
        .map(|(raft_id, _)| *raft_id)
        .collect()
}

pub(super) fn no_such_member(id: &str) -> Error {
    Error::not_found(format!(
        "there is no member {id:?}; `shardwright member list` shows them"
    ))
}

impl Core {
    pub async fn remove_member(&self, id: &str) -> Result<(), Error> {
        self.order(Order::Remove(id.to_owned())).await
    }

    pub async fn transfer_leader(&self, id: &str) -> Result<(), Error> {
        self.order(Order::MakeLeader(id.to_owned())).await?;
        // So that the caller's next look through this member agrees.
        let mut views = self.leadership.subscribe();
        let seen =
            views.wait_for(|view| view.leader.as_ref().is_some_and(|leader| leader.id == id));
        let _ = timeout(self.options.timing.touch(), seen).await;
        Ok(())
    }

    /// Has the leader obey an order. Each is safe to repeat.
    pub async fn order(&self, order: Order) -> Result<(), Error> {
        let was_member =
            matches!(&order, Order::Remove(id) if !seats_of(&self.membership(), id).is_empty());
        let (mut search, mut undecided) = (self.search(), None);
        loop {
            let target = match search.next().await {
                Ok(target) => target,
                Err(error) => return Err(undecided.unwrap_or(error)),
            };
            let result = if target.is_self {
                self.obey(&order).await
            } else {
                self.pass_on(target, &order).await
            };
            let Err(error) = result else { return Ok(()) };
            match error.kind() {
                ErrorKind::NotFound if undecided.is_some() && was_member => return Ok(()),
                ErrorKind::Unknown => undecided = Some(error.clone()),
                ErrorKind::Unavailable => {}
                _ => return Err(error),
            }
            search.refused(error);
        }
    }

    async fn pass_on(&self, target: Target, order: &Order) -> Result<(), Error> {
        let call = async {
            let peer = self
                .peers
                .find(target.raft_id)
                .ok_or_else(|| errors::to_status(errors::not_leading()))?;
            let request = self.peers.request(
                &peer,
                pb::Order {
                    order: Some(order.clone()),
                },
            );
            let mut client = self.peers.client(&peer, Lane::Control)?;
            let answer = peer
                .broken()
                .run_until_cancelled(client.administer(request))
                .await;
            answer.unwrap_or_else(|| Err(Status::cancelled("it has stopped answering")))
        };
        call.await
            .map(drop)
            .map_err(|status| match errors::refusal(&status) {
                Some(error) if error.kind() != ErrorKind::WrongCluster => error,
                Some(_) => errors::not_leading(),
                None => errors::undecided("the leader did not answer"),
            })
    }

    pub async fn obey(&self, order: &Order) -> Result<(), Error> {
        let turn = timeout(self.options.timing.patience(), self.changing.lock()).await;
        let _turn = turn.map_err(|_| {
            Error::unavailable("another change of the members is under way; try again")
        })?;
        let term = self
            .leadership
            .borrow()
            .leading()
            .ok_or_else(errors::not_leading)?;
        self.read_barrier_in_term(term).await?;
        let membership = self.settled_membership().await?;
        match order {
            Order::Admit(seat) => self.admit(&membership, seat).await,
            Order::Remove(id) => self.remove(&membership, id).await,
            Order::MakeLeader(id) => self.make_leader(&membership, id).await,
            Order::Upgrade(version) => {
                self.raise_version(&membership, ClusterVersion(*version))
                    .await
            }
        }
    }

    /// The membership, after finishing a change of voters that an earlier leader or call left half made.
    async fn settled_membership(&self) -> Result<Arc<StoredMembership>, Error> {
        let current = async || {
            let asked = self
                .raft
                .with_raft_state(|state| state.membership_state.effective().clone());
            timeout(self.options.timing.patience(), asked)
                .await
                .ok()
                .and_then(Result::ok)
                .ok_or_else(errors::not_leading)
        };
        let membership = current().await?;
        let [_, goal] = &membership.get_joint_config()[..] else {
            return Ok(membership);
        };
        self.change(Change::ReplaceAllVoters(goal.clone())).await?;
        current().await
    }

    pub async fn change(&self, change: Change) -> Result<(), Error> {
        let in_two_steps = matches!(change, Change::ReplaceAllVoters(_));
        match timeout(
            self.options.timing.patience() * 2,
            self.raft.change_membership(change, false),
        )
        .await
        {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(RaftError::APIError(error))) if !in_two_steps => Err(errors::from_write(error)),
            _ => Err(errors::undecided("the change of members was interrupted")),
        }
    }

    async fn admit(&self, membership: &StoredMembership, seat: &pb::Seat) -> Result<(), Error> {
        if membership.get_node(&seat.raft_id).is_some() {
            return Ok(());
        }
        check_member_id(&seat.id)?;
        check_address(&seat.address)?;
        if seat.raft_id == 0 {
            return Err(Error::invalid("a member's Raft id cannot be 0"));
        }
        let in_force = self.version();
        if seat.level < in_force.0 {
            return Err(Error::conflict(format!(
                "cluster version {in_force} is in force, and this member supports up to {}; upgrade it first",
                seat.level
            )));
        }
        let earlier = seats_of(membership, &seat.id);
        if earlier.is_empty() && self.members().len() >= MOST_MEMBERS {
            return Err(Error::limit(format!(
                "the cluster has {MOST_MEMBERS} members, which is the limit; remove one first"
            )));
        }
        if !self.answering(membership, &earlier).await.is_empty() {
            let message = format!(
                "a member with the id {} is running; give this one another id, or stop that one",
                seat.id
            );
            return Err(Error::new(ErrorKind::AlreadyExists, message));
        }
        // An earlier voter of this id keeps its seat until this one has caught up.
        self.drop_learners(membership, &earlier).await?;
        tracing::info!(member = seat.id, address = seat.address, "adding a learner");
        self.change(Change::AddNodes(BTreeMap::from([(
            seat.raft_id,
            convert::seat_in(seat),
        )])))
        .await
    }

    async fn drop_learners(
        &self,
        membership: &StoredMembership,
        among: &BTreeSet<u64>,
    ) -> Result<(), Error> {
        let learners: BTreeSet<u64> = membership
            .membership()
            .learner_ids()
            .filter(|id| among.contains(id))
            .collect();
        if learners.is_empty() {
            Ok(())
        } else {
            self.change(Change::RemoveNodes(learners)).await
        }
    }

    async fn remove(&self, membership: &StoredMembership, id: &str) -> Result<(), Error> {
        let leaving = seats_of(membership, id);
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
            let answering = self.answering(membership, &staying).await.len();
            if answering * 2 <= staying.len() {
                return Err(Error::conflict(format!(
                    "removing {id} would lose the quorum, since only {answering} of the other {} voters answer; bring \
                     those back, or remove them first",
                    staying.len()
                )));
            }
        }
        if leaving.contains(&self.peers.me.raft_id) {
            self.hand_over().await;
            return Err(errors::not_leading());
        }
        tracing::info!(member = id, "removing a member");
        self.drop_learners(membership, &leaving).await?;
        if staying == voters {
            Ok(())
        } else {
            self.change(Change::ReplaceAllVoters(staying)).await
        }
    }

    /// Those of `among` that answer now, and whose disks work.
    pub async fn answering(
        &self,
        membership: &StoredMembership,
        among: &BTreeSet<u64>,
    ) -> BTreeSet<u64> {
        let asked = membership
            .nodes()
            .filter(|(raft_id, _)| among.contains(raft_id))
            .map(|(raft_id, seat)| async move {
                self.ask(*raft_id, seat)
                    .await
                    .filter(|reply| !reply.disk_stalled)
                    .map(|_| *raft_id)
            });
        join_all(asked.collect::<Vec<_>>())
            .await
            .into_iter()
            .flatten()
            .collect()
    }
}
