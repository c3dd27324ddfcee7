//! The two calls about the cluster that etcd's clients need: MemberList and Status.

use tonic::{Request, Response};

use super::Keyspace;
use super::errors::{NO_LEADER, etcd_status};
use crate::api::errors::RpcResult;
use crate::wire::etcd::pb;

/// The etcd release that this API behaves like. Clients choose features by it.
const ETCD_VERSION: &str = "3.4.23";

#[tonic::async_trait]
impl pb::cluster_server::Cluster for Keyspace {
    async fn member_list(
        &self,
        request: Request<pb::MemberListRequest>,
    ) -> RpcResult<pb::MemberListResponse> {
        if request.get_ref().linearizable {
            self.barrier().await.map_err(etcd_status)?;
        }
        let scheme = if self.tls { "https" } else { "http" };
        let members = self.consensus.members().into_iter().map(|member| {
            let urls = vec![format!("{scheme}://{}", member.address)];
            pb::Member {
                id: member.raft_id,
                name: member.id,
                peer_ur_ls: urls.clone(),
                client_ur_ls: urls,
                is_learner: !member.voter,
            }
        });
        Ok(Response::new(pb::MemberListResponse {
            header: self.header(0),
            members: members.collect(),
        }))
    }
}

#[tonic::async_trait]
impl pb::maintenance_server::Maintenance for Keyspace {
    async fn status(&self, _: Request<pb::StatusRequest>) -> RpcResult<pb::StatusResponse> {
        let (store, metrics) = (self.store(), self.consensus.metrics());
        let leader = self.leadership.borrow().leader.as_ref().map(|l| l.raft_id);
        let members = self.consensus.members();
        let me = self.consensus.raft_id();
        Ok(Response::new(pb::StatusResponse {
            header: self.header(store.revision()),
            version: ETCD_VERSION.into(),
            db_size: (store.live_bytes() + store.history_bytes()).cast_signed(),
            db_size_in_use: store.live_bytes().cast_signed(),
            leader: leader.unwrap_or(0),
            raft_index: metrics.committed_index,
            raft_term: metrics.term,
            raft_applied_index: metrics.applied_index,
            errors: Vec::from_iter(leader.is_none().then(|| NO_LEADER.into())),
            is_learner: members.iter().any(|m| m.raft_id == me && !m.voter),
        }))
    }
}
