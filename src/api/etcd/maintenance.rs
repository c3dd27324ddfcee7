//! etcd's Maintenance service.

use bytes::Bytes;
use futures::{StreamExt, stream};
use tokio::sync::mpsc;
use tonic::{Request, Response, Status};

use super::Keyspace;
use super::errors::{NO_LEADER, etcd_status, refused};
use crate::api::errors::RpcResult;
use crate::api::memory::{compute, metered};
use crate::model::kv::Refusal;
use crate::state::kv::Store;
use crate::storage::snapshot;
use crate::wire::Pages;
use crate::wire::etcd::pb;

/// The version of etcd that this API is tested against, in `tests/etcd/go.mod`. Clients choose features by it.
pub(super) const ETCD_VERSION: &str = "3.7.5";
/// The same as a version of the cluster or its storage, which has no patch level.
pub(super) const ETCD_RELEASE: &str = "3.7.0";
/// `etcdctl` takes a snapshot for whole only if its size is this much more than a multiple of 512.
const SNAPSHOT_REMAINDER: u64 = 32;

#[tonic::async_trait]
impl pb::maintenance_server::Maintenance for Keyspace {
    type SnapshotStream = Pages<pb::SnapshotResponse>;

    async fn status(&self, _: Request<pb::StatusRequest>) -> RpcResult<pb::StatusResponse> {
        let (state, metrics) = (self.consensus.state().0, self.consensus.metrics());
        let leader = self.leadership.borrow().leader.as_ref().map(|l| l.raft_id);
        let members = self.consensus.members();
        let me = self.consensus.raft_id();
        // An empty store has a size too. Clients divide by it.
        let in_use = size_of::<Store>() as u64 + state.kv.live_bytes();
        let alarms = self.alarms().into_iter().map(|raised| {
            let (id, alarm) = (raised.member_id, raised.alarm().as_str_name());
            format!("memberID:{id} alarm:{alarm}")
        });
        let no_leader = leader.is_none().then(|| NO_LEADER.to_owned());
        Ok(Response::new(pb::StatusResponse {
            header: self.header(state.kv.revision()),
            version: ETCD_VERSION.into(),
            db_size: (in_use + state.kv.history_bytes()).cast_signed(),
            db_size_in_use: in_use.cast_signed(),
            db_size_quota: state.placement.meta.settings.kv_quota.cast_signed(),
            leader: leader.unwrap_or(0),
            raft_index: metrics.committed_index,
            raft_term: metrics.term,
            raft_applied_index: metrics.applied_index,
            errors: no_leader.into_iter().chain(alarms).collect(),
            is_learner: members.iter().any(|m| m.raft_id == me && !m.voter),
            storage_version: ETCD_RELEASE.into(),
            downgrade_info: Some(pb::DowngradeInfo::default()),
        }))
    }

    async fn alarm(&self, request: Request<pb::AlarmRequest>) -> RpcResult<pb::AlarmResponse> {
        self.barrier().await.map_err(etcd_status)?;
        Ok(Response::new(pb::AlarmResponse {
            header: self.header(self.revision()),
            alarms: self.serve_alarm(request.into_inner())?,
        }))
    }

    /// The leader frees compacted revisions by itself, in steps. This waits for the steps that are due now.
    async fn defragment(
        &self,
        _: Request<pb::DefragmentRequest>,
    ) -> RpcResult<pb::DefragmentResponse> {
        let mut next = self.consensus.read_barrier().await.map_err(etcd_status)?;
        let compacted = self.store().compacted();
        loop {
            let (state, position) = self.consensus.state();
            let due = state.kv.needs_sweep(&state.placement.meta.settings);
            if !due || !state.kv.holds_changes_from(compacted - 1) {
                let header = self.header(state.kv.revision());
                return Ok(Response::new(pb::DefragmentResponse { header }));
            }
            next = next.max(position.index) + 1;
            let applied = self.consensus.wait_applied(next).await;
            applied.map_err(etcd_status)?;
        }
    }

    async fn hash(&self, _: Request<pb::HashRequest>) -> RpcResult<pb::HashResponse> {
        let store = self.store_to_hash().await;
        Ok(Response::new(pb::HashResponse {
            header: self.header(store.revision()),
            hash: hashed(move || store.hash()).await?,
        }))
    }

    async fn hash_kv(&self, request: Request<pb::HashKvRequest>) -> RpcResult<pb::HashKvResponse> {
        let store = self.store_to_hash().await;
        let revision = match request.get_ref().revision {
            ..=0 => store.revision(),
            given => given,
        };
        Ok(Response::new(pb::HashKvResponse {
            header: self.header(store.revision()),
            compact_revision: store.compacted(),
            hash_revision: revision,
            hash: hashed(move || store.hash_keys(revision)).await?,
        }))
    }

    async fn snapshot(&self, _: Request<pb::SnapshotRequest>) -> RpcResult<Self::SnapshotStream> {
        let mut frames = self.consensus.backup().await.map_err(etcd_status)?;
        let first = frames.recv().await;
        let first = first.ok_or_else(|| Status::internal("the backup could not be started"))?;
        let responses = stream::unfold(Some((frames, first, 0)), next_blob);
        Ok(Response::new(metered(responses.map(Ok).boxed())))
    }

    async fn move_leader(
        &self,
        request: Request<pb::MoveLeaderRequest>,
    ) -> RpcResult<pb::MoveLeaderResponse> {
        if self.leadership.borrow().leading().is_none() {
            return Err(Status::failed_precondition("etcdserver: not leader"));
        }
        let (target, mut members) = (request.get_ref().target_id, self.consensus.members());
        members.retain(|member| member.raft_id == target && member.voter);
        let bad = || Status::failed_precondition("etcdserver: bad leader transferee");
        let id = members.pop().ok_or_else(bad)?.id;
        let moved = self.consensus.transfer_leader(&id).await;
        moved.map_err(etcd_status)?;
        Ok(Response::new(pb::MoveLeaderResponse {
            header: self.header(self.revision()),
        }))
    }
}

impl Keyspace {
    /// This member's own state, caught up if it can be, so that the hashes of an idle cluster agree.
    async fn store_to_hash(&self) -> Store {
        let _ = self.api.barrier().await;
        self.store()
    }
}

/// etcd's hashes have 32 bits.
async fn hashed(
    hash: impl FnOnce() -> Result<u64, Refusal> + Send + 'static,
) -> Result<u32, Status> {
    Ok(compute(hash).await.map_err(etcd_status)?.map_err(refused)? as u32)
}

/// The rest of a backup, the frame to send next, and the bytes sent so far.
type BackupProgress = Option<(mpsc::Receiver<Bytes>, Bytes, u64)>;

/// Reads one frame ahead, because padding must go before the last.
async fn next_blob(progress: BackupProgress) -> Option<(pb::SnapshotResponse, BackupProgress)> {
    let (mut frames, mut blob, sent) = progress?;
    let (sent, next) = (sent + blob.len() as u64, frames.recv().await);
    if next.is_none() {
        let padding = snapshot::padding(sent, SNAPSHOT_REMAINDER);
        blob = [&padding[..], &blob[..]].concat().into();
    }
    let response = pb::SnapshotResponse {
        header: None,
        remaining_bytes: next.as_ref().map_or(0, |next| next.len() as u64),
        blob,
        version: ETCD_RELEASE.into(),
    };
    Some((response, next.map(|next| (frames, next, sent))))
}
