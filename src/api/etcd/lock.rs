//! etcd's Lock service, and the queue that it shares with elections.
//!
//! Each contender puts a key under the name, and the one with the oldest key wins. The keys are those of Go's
//! `concurrency` package, so callers of either exclude each other.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tonic::{Request, Response, Status};

use super::Keyspace;
use super::errors::{StoreError, etcd_status, wrong_reply};
use crate::api::errors::RpcResult;
use crate::api::security::scope_of;
use crate::model::kv::{
    Command, Comparison, Condition, Delete, Get, KeyRange, LeaseId, OpResult, Order, Put, Reply,
    Revision, SortBy, Txn, Watch,
};
use crate::model::{ErrorKind, Scope};
use crate::wire::etcd::lock;

/// The lease of a caller that names none.
const DEFAULT_LEASE_SECS: u64 = 60;
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// The key of a contender that has won.
pub(super) struct Winner {
    pub key: Bytes,
    pub created: Revision,
    pub lease: LeaseId,
    /// A revision at which it was the oldest.
    pub revision: Revision,
}

/// The keys of all contenders for `name`.
pub(super) fn contenders(name: &[u8]) -> KeyRange {
    KeyRange::prefix([name, b"/"].concat())
}

impl Keyspace {
    /// The lease `id`, or a new one if that is 0.
    pub(super) async fn session(
        &self,
        id: i64,
        scope: Option<Arc<Scope>>,
    ) -> Result<LeaseId, Status> {
        if let Some(id) = LeaseId::new(id) {
            return Ok(id);
        }
        let (id, ttl_secs) = (None, DEFAULT_LEASE_SECS);
        match self
            .etcd_write(Command::Grant { id, ttl_secs }, scope)
            .await?
        {
            Reply::Granted { id, .. } => Ok(id),
            _ => Err(wrong_reply().into_etcd()),
        }
    }

    /// Joins the queue for `name`, and returns at its head. A caller that goes away before then leaves the queue.
    pub(super) async fn contend(
        &self,
        name: &[u8],
        value: &[u8],
        lease: i64,
        scope: Option<Arc<Scope>>,
    ) -> Result<Winner, Status> {
        let queue = contenders(name);
        if let Some(scope) = &scope {
            scope.check_range(&queue).map_err(etcd_status)?;
        }
        let lease = self.session(lease, scope.clone()).await?;
        let sign = if lease.get() < 0 { "-" } else { "" };
        let suffix = format!("{sign}{:x}", lease.get().unsigned_abs());
        let key = Bytes::from([&queue.start[..], suffix.as_bytes()].concat());
        // A repeated call keeps its place, but writes the key again, so that the earlier call no longer removes it.
        let put = Command::Put(Put::new(&key, value).lease(lease).with_previous());
        let Reply::Put(written) = self.etcd_write(put, scope.clone()).await? else {
            return Err(wrong_reply().into_etcd());
        };
        let earlier = written.previous.map(|entry| entry.create_revision);
        let created = earlier.unwrap_or(written.revision);
        let mut place = QueuePlace {
            keyspace: self.clone(),
            key: key.clone(),
            written: written.revision,
            scope: scope.clone(),
            leave_on_drop: earlier.is_none(),
        };
        let mut ahead = Get::new(queue).keys_only().limit(1);
        ahead = ahead.sort(SortBy::CreateRevision, Order::Descending);
        ahead.created = (0, created - 1);
        let still_queued = Condition::create_revision(&key, Comparison::Equal, created);
        let look = Txn::new().when(still_queued).then(ahead);
        loop {
            let seen = self.read_txn(look.clone(), scope.as_deref(), |seen| seen);
            let seen = match seen.await {
                Err(StoreError::Failed(error))
                    if error.kind() == ErrorKind::Unavailable && !self.api.stop.is_cancelled() =>
                {
                    tokio::time::sleep(RETRY_PAUSE).await;
                    continue;
                }
                seen => seen.map_err(StoreError::into_etcd)?,
            };
            let [OpResult::Get(ahead)] = &seen.results[..] else {
                return Err(Status::unknown("mutex: session is expired"));
            };
            place.leave_on_drop = !ahead.entries.is_empty();
            let Some(ahead) = ahead.entries.first() else {
                return Ok(Winner {
                    key,
                    created,
                    lease,
                    revision: seen.revision,
                });
            };
            let deleted = self.await_deletion([&ahead.key, &key], seen.revision).await;
            deleted.map_err(StoreError::into_etcd)?;
        }
    }

    /// Returns once one of `keys` may have been deleted after `revision`.
    async fn await_deletion(
        &self,
        keys: [&Bytes; 2],
        revision: Revision,
    ) -> Result<(), StoreError> {
        let mut subscription = self.hub.subscribe(false);
        for key in keys {
            let deletion = Watch::new(key).without_puts().starting_at(revision + 1);
            if subscription.add(deletion)?.watcher.is_none() {
                return Ok(());
            }
        }
        subscription.next_events().await?;
        Ok(())
    }
}

/// A contender's key. It stays if the member stops, so that the caller keeps its place through another.
struct QueuePlace {
    keyspace: Keyspace,
    key: Bytes,
    written: Revision,
    scope: Option<Arc<Scope>>,
    leave_on_drop: bool,
}

impl Drop for QueuePlace {
    fn drop(&mut self) {
        let (keyspace, scope) = (self.keyspace.clone(), self.scope.take());
        if !self.leave_on_drop || keyspace.api.stop.is_cancelled() {
            return;
        }
        let unchanged = Condition::mod_revision(&self.key, Comparison::Equal, self.written);
        let leave = Txn::new().when(unchanged).then(Delete::new(&self.key));
        tokio::spawn(
            keyspace
                .api
                .stop
                .clone()
                .run_until_cancelled_owned(async move {
                    // It is safe to repeat. After a refusal, the key ends with its lease.
                    while let Err(StoreError::Failed(error)) = keyspace
                        .write(None, Command::Txn(leave.clone()), scope.as_deref())
                        .await
                        && matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Unknown)
                    {
                        tokio::time::sleep(RETRY_PAUSE).await;
                    }
                }),
        );
    }
}

#[tonic::async_trait]
impl lock::lock_server::Lock for Keyspace {
    async fn lock(&self, request: Request<lock::LockRequest>) -> RpcResult<lock::LockResponse> {
        let (scope, leaderless) = (scope_of(&request), self.leaderless(request.metadata()));
        let request = request.into_inner();
        let winner = tokio::select! {
            winner = self.contend(&request.name, &[], request.lease, scope) => winner?,
            status = leaderless => return Err(status),
        };
        Ok(Response::new(lock::LockResponse {
            header: self.header(winner.revision),
            key: winner.key,
        }))
    }

    async fn unlock(
        &self,
        request: Request<lock::UnlockRequest>,
    ) -> RpcResult<lock::UnlockResponse> {
        let scope = scope_of(&request);
        let delete = Command::Delete(Delete::new(request.into_inner().key));
        let Reply::Delete(deleted) = self.etcd_write(delete, scope).await? else {
            return Err(wrong_reply().into_etcd());
        };
        Ok(Response::new(lock::UnlockResponse {
            header: self.header(deleted.revision),
        }))
    }
}
