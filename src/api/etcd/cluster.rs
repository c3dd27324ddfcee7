//! etcd's Cluster service, of which only `MemberList` is served.

use tonic::{Request, Response};

use super::Keyspace;
use super::errors::etcd_status;
use crate::api::errors::RpcResult;
use crate::wire::etcd::pb;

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
