//! Raises the cluster version, once every member supports the new one.

use std::time::{SystemTime, UNIX_EPOCH};

use futures::future::join_all;

use super::core::Core;
use super::{Upgrade, errors};
use crate::model::{ClusterVersion, Error};
use crate::state::Proposal;
use crate::storage::types::StoredMembership;
use crate::wire::peer::order::Order;

impl Core {
    /// The cluster version in force, as far as this member has applied the log.
    pub fn version(&self) -> ClusterVersion {
        self.stores.applied.read(|state, _| state.version())
    }

    pub async fn upgrade(&self, dry_run: bool) -> Result<Upgrade, Error> {
        self.read_barrier().await?;
        let from = self.version();
        let supported = self.ask_versions(&self.membership()).await?;
        let versions = || supported.iter().map(|&(_, version)| version);
        let to = versions().min().unwrap_or(from).max(from);
        let highest = versions().max().unwrap_or(to);
        if to == from && highest > from {
            return Err(behind(&supported, highest));
        }
        if to > from && !dry_run {
            self.order(Order::Upgrade(to.0)).await?;
        }
        Ok(Upgrade { from, to })
    }

    /// On the leader, while no change of the members can begin.
    pub async fn raise_version(
        &self,
        membership: &StoredMembership,
        version: ClusterVersion,
    ) -> Result<(), Error> {
        if version <= self.version() {
            return Ok(());
        }
        let supported = self.ask_versions(membership).await?;
        if supported.iter().any(|&(_, theirs)| theirs < version) {
            return Err(behind(&supported, version));
        }
        let term = self.leadership.borrow().leading();
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        let proposal = Proposal::upgrade(now.unwrap_or_default().as_millis() as u64, version);
        let term = term.ok_or_else(errors::not_leading)?;
        self.propose_in_term(term, &proposal).await?.1?;
        tracing::info!(%version, "the cluster version has been raised");
        Ok(())
    }

    /// What each member, learners too, supports now. The membership's record will not do: a member that is down may
    /// come back as an older build.
    async fn ask_versions(
        &self,
        membership: &StoredMembership,
    ) -> Result<Vec<(String, ClusterVersion)>, Error> {
        let asked = membership.nodes().map(|(raft_id, seat)| async move {
            let answer = self.ask(*raft_id, seat).await.and_then(|reply| reply.seat);
            let answer = answer.ok_or_else(|| {
                Error::conflict(format!(
                    "member {0} does not answer, and might come back as an older build: start it, or take it out \
                     with `shardwright member remove {0}`",
                    seat.id
                ))
            })?;
            Ok((seat.id.clone(), ClusterVersion(answer.level)))
        });
        join_all(asked.collect::<Vec<_>>())
            .await
            .into_iter()
            .collect()
    }
}

fn behind(supported: &[(String, ClusterVersion)], wanted: ClusterVersion) -> Error {
    let older = supported.iter().filter(|&&(_, version)| version < wanted);
    let mut older: Vec<&str> = older.map(|(id, _)| id.as_str()).collect();
    older.sort_unstable();
    Error::conflict(format!(
        "not every member supports cluster version {wanted}: first restart {} on the new build",
        older.join(", ")
    ))
}
