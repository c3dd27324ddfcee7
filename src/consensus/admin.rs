//! Sends admin commands (membership changes, leader transfers, upgrades) to the leader, which runs one at a time.

use tokio::time::timeout;
use tonic::Status;

use super::core::Core;
use super::errors;
use super::leader_retry::LeaderRetry;
use super::leader_tracker::Target;
use super::peer::ConnectionKind;
use super::raft_view::raft_ids_of;
use crate::model::{ClusterVersion, Error, ErrorKind};
use crate::wire::peer as pb;
use crate::wire::peer::order::Order as AdminCommand;

impl Core {
    pub async fn transfer_leader(&self, id: &str) -> Result<(), Error> {
        self.run_admin(AdminCommand::MakeLeader(id.to_owned()))
            .await?;
        // Wait until this member sees the new leader, so that the caller's next request through it does too.
        let mut views = self.leadership.subscribe();
        let seen =
            views.wait_for(|view| view.leader.as_ref().is_some_and(|leader| leader.id == id));
        let _ = timeout(self.options.timing.quorum_timeout(), seen).await;
        Ok(())
    }

    /// Runs `command` on the leader, and retries through elections. Every command is safe to repeat.
    pub async fn run_admin(&self, command: AdminCommand) -> Result<(), Error> {
        let was_member = matches!(&command, AdminCommand::Remove(id) if !raft_ids_of(&self.membership(), id).is_empty());
        let (mut retry, mut unknown) = (LeaderRetry::new(self), None);
        loop {
            let target = match retry.next().await {
                Ok(target) => target,
                Err(error) => return Err(unknown.unwrap_or(error)),
            };
            let result = if target.is_self {
                self.execute_admin(&command).await
            } else {
                self.forward_admin(target, &command).await
            };
            let Err(error) = result else { return Ok(()) };
            match error.kind() {
                ErrorKind::NotFound if unknown.is_some() && was_member => return Ok(()),
                ErrorKind::Unknown => unknown = Some(error.clone()),
                ErrorKind::Unavailable => {}
                _ => return Err(error),
            }
            retry.failed(error);
        }
    }

    async fn forward_admin(&self, target: Target, command: &AdminCommand) -> Result<(), Error> {
        let call = async {
            let peer = self.peers.find(target.raft_id);
            let peer = peer.ok_or_else(|| errors::to_status(errors::not_leading()))?;
            let order = Some(command.clone());
            let request = self.peers.request(&peer, pb::Order { order });
            let mut client = self.peers.client(&peer, ConnectionKind::Control)?;
            let broken = peer.broken();
            let response = broken.run_until_cancelled(client.administer(request)).await;
            response.unwrap_or_else(|| Err(Status::cancelled("it has stopped answering")))
        };
        call.await
            .map(drop)
            .map_err(|status| match errors::refusal(&status) {
                Some(error) if error.kind() != ErrorKind::WrongCluster => error,
                Some(_) => errors::not_leading(),
                None => errors::outcome_unknown("the leader did not answer"),
            })
    }

    pub async fn execute_admin(&self, command: &AdminCommand) -> Result<(), Error> {
        let wait = self.options.timing.request_timeout();
        let guard = timeout(wait, self.lock_membership()).await;
        let _guard = guard.map_err(|_| {
            Error::unavailable("another change of the members is under way; try again")
        })?;
        let term = self.leadership.own_term()?;
        self.read_barrier_in_term(term).await?;
        let membership = self.settled_membership().await?;
        match command {
            AdminCommand::Admit(member) => self.add_learner(&membership, member).await,
            AdminCommand::Remove(id) => self.remove(&membership, id).await,
            AdminCommand::MakeLeader(id) => self.make_leader(&membership, id).await,
            AdminCommand::Upgrade(version) => {
                self.raise_version(&membership, ClusterVersion(*version))
                    .await
            }
        }
    }
}
