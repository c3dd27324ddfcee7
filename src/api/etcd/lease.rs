//! etcd's Lease service. Renewals and look-ups are forwarded to the leader, which keeps the timers.

use std::time::Duration;

use futures::TryStreamExt;
use futures::stream::BoxStream;
use tokio::time::{Instant, sleep};
use tonic::metadata::MetadataMap;
use tonic::{Request, Response, Status, Streaming};

use super::Keyspace;
use super::errors::{StoreError, etcd_status, refused, wrong_reply};
use super::keyspace::read;
use super::require_leader::end_with;
use crate::api::errors::RpcResult;
use crate::api::memory::reserve_response;
use crate::api::security::scope_of;
use crate::model::kv::{Command, LeaseId, Refusal, Reply, Revision};
use crate::model::{Error, ErrorKind, Scope};
use crate::wire::etcd::store::LeaseRequest;
use crate::wire::etcd::{self, pb};

/// Concurrent renewals on one stream, so that one quorum check serves many.
const RENEWALS_AT_ONCE: usize = 256;
const RETRY_PAUSE: Duration = Duration::from_millis(25);
/// The memory needed to build and encode one entry of a list of leases.
const LISTED_LEASE_BYTES: usize = 32;
const RENEW: &str = "/shardwright.store.v1.Store/RenewLease";
const INSPECT: &str = "/shardwright.store.v1.Store/InspectLease";

pub(super) fn grant(request: pb::LeaseGrantRequest) -> Command {
    Command::Grant {
        id: LeaseId::new(request.id),
        ttl_secs: request.ttl.max(0).cast_unsigned(),
    }
}

pub(super) fn revoke(request: pb::LeaseRevokeRequest) -> Result<Command, Refusal> {
    LeaseId::new(request.id)
        .map(Command::Revoke)
        .ok_or(Refusal::LeaseNotFound)
}

impl Keyspace {
    pub(super) fn granted(&self, reply: Reply) -> Result<pb::LeaseGrantResponse, StoreError> {
        let Reply::Granted {
            revision,
            id,
            ttl_secs,
        } = reply
        else {
            return Err(wrong_reply());
        };
        let (id, ttl) = (id.get(), ttl_secs.cast_signed());
        Ok(pb::LeaseGrantResponse {
            header: self.header(revision),
            id,
            ttl,
            error: String::new(),
        })
    }

    /// Inspects or renews a lease. The caller's limits are applied here, since the leader sees only this member's
    /// credential.
    pub(super) async fn lease(
        &self,
        metadata: &MetadataMap,
        request: LeaseRequest,
        renew: bool,
        scope: Option<&Scope>,
    ) -> Result<pb::LeaseTimeToLiveResponse, Error> {
        let scope = scope.filter(|scope| scope.prefix.is_some());
        let Some((scope, id)) = scope.zip(LeaseId::new(request.id)) else {
            return self.lease_on_leader(metadata, request, renew).await;
        };
        let authorize = || {
            self.consensus
                .read(|state, _| state.kv.authorize_lease(scope, id))
        };
        if authorize() != Ok(true) {
            // This member may not have applied the grant yet.
            self.barrier().await?;
            if !authorize()? {
                return Ok(self.ended(request.id, self.revision()));
            }
        }
        let mut lease = self.lease_on_leader(metadata, request, renew).await?;
        lease.keys.retain(|key| scope.has_key(key));
        Ok(lease)
    }

    fn ended(&self, id: i64, revision: Revision) -> pb::LeaseTimeToLiveResponse {
        pb::LeaseTimeToLiveResponse {
            header: self.header(revision),
            id,
            ttl: -1,
            ..Default::default()
        }
    }

    async fn lease_on_leader(
        &self,
        metadata: &MetadataMap,
        request: LeaseRequest,
        renew: bool,
    ) -> Result<pb::LeaseTimeToLiveResponse, Error> {
        if let Some(id) = LeaseId::new(request.id).filter(|_| request.keys) {
            let store = self.store();
            let bytes = read(move |mut budget| store.lease_keys_bytes(id, &mut budget)).await;
            reserve_response(bytes.map_err(StoreError::into_native)?).await?;
        }
        let path = if renew { RENEW } else { INSPECT };
        if let Some(response) = self.api.forward(path, metadata, &request).await? {
            return Ok(response);
        }
        let term = self.leadership.borrow().term;
        self.lease_as_leader(term, request, renew).await
    }

    async fn lease_as_leader(
        &self,
        term: u64,
        request: LeaseRequest,
        renew: bool,
    ) -> Result<pb::LeaseTimeToLiveResponse, Error> {
        let revision_before = self.revision();
        let timer = match LeaseId::new(request.id) {
            Some(id) => self
                .lessor
                .look_up(term, id, renew)
                .await?
                .map(|timer| (id, timer)),
            None => None,
        };
        let store = self.store();
        // A renewal must not seem to have succeeded at a revision after the lease's end.
        let header = self.header(if renew {
            revision_before
        } else {
            store.revision()
        });
        let Some((id, timer)) = timer else {
            return Ok(self.ended(request.id, store.revision()));
        };
        let mut keys = Vec::new();
        if request.keys {
            let listed = read(move |mut budget| store.lease_keys(id, &mut budget)).await;
            keys = listed.map_err(StoreError::into_native)?;
        }
        Ok(pb::LeaseTimeToLiveResponse {
            header,
            id: request.id,
            ttl: timer.remaining.as_secs().cast_signed(),
            granted_ttl: timer.ttl.as_secs().cast_signed(),
            keys,
        })
    }

    /// Retries during a leader election, because etcd's clients expect the server to.
    async fn lease_for_etcd(
        &self,
        id: i64,
        keys: bool,
        renew: bool,
        scope: Option<&Scope>,
    ) -> Result<pb::LeaseTimeToLiveResponse, Status> {
        let deadline = Instant::now() + self.consensus.timing().election_timeout * 4;
        let lease = loop {
            let request = LeaseRequest { id, keys };
            match self.lease(&MetadataMap::new(), request, renew, scope).await {
                Err(error)
                    if error.kind() == ErrorKind::Unavailable && Instant::now() < deadline =>
                {
                    sleep(RETRY_PAUSE).await
                }
                lease => break lease.map_err(etcd_status)?,
            }
        };
        Ok(pb::LeaseTimeToLiveResponse {
            header: self.header(etcd::revision(lease.header)),
            ..lease
        })
    }
}

#[tonic::async_trait]
impl pb::lease_server::Lease for Keyspace {
    type LeaseKeepAliveStream = BoxStream<'static, Result<pb::LeaseKeepAliveResponse, Status>>;

    async fn lease_grant(
        &self,
        request: Request<pb::LeaseGrantRequest>,
    ) -> RpcResult<pb::LeaseGrantResponse> {
        let scope = scope_of(&request);
        let reply = self.etcd_write(grant(request.into_inner()), scope).await?;
        self.granted(reply)
            .map(Response::new)
            .map_err(StoreError::into_etcd)
    }

    async fn lease_revoke(
        &self,
        request: Request<pb::LeaseRevokeRequest>,
    ) -> RpcResult<pb::LeaseRevokeResponse> {
        let scope = scope_of(&request);
        let command = revoke(request.into_inner()).map_err(refused)?;
        let Reply::Done(revision) = self.etcd_write(command, scope).await? else {
            return Err(wrong_reply().into_etcd());
        };
        Ok(Response::new(pb::LeaseRevokeResponse {
            header: self.header(revision),
        }))
    }

    async fn lease_keep_alive(
        &self,
        request: Request<Streaming<pb::LeaseKeepAliveRequest>>,
    ) -> RpcResult<Self::LeaseKeepAliveStream> {
        let scope = scope_of(&request);
        let (keyspace, leaderless) = (self.clone(), self.leaderless(request.metadata()));
        let renewals = request.into_inner().map_ok(move |request| {
            let (keyspace, scope) = (keyspace.clone(), scope.clone());
            async move {
                let lease = keyspace
                    .lease_for_etcd(request.id, false, true, scope.as_deref())
                    .await?;
                Ok(pb::LeaseKeepAliveResponse {
                    header: lease.header,
                    id: lease.id,
                    ttl: lease.granted_ttl,
                })
            }
        });
        let stopped = self.api.stop.clone().cancelled_owned();
        let ended = async move {
            tokio::select! {
                () = stopped => crate::api::shutting_down().into(),
                status = leaderless => status,
            }
        };
        let responses = renewals.try_buffered(RENEWALS_AT_ONCE);
        Ok(Response::new(end_with(responses, ended)))
    }

    async fn lease_time_to_live(
        &self,
        request: Request<pb::LeaseTimeToLiveRequest>,
    ) -> RpcResult<pb::LeaseTimeToLiveResponse> {
        let (scope, request) = (scope_of(&request), request.into_inner());
        self.lease_for_etcd(request.id, request.keys, false, scope.as_deref())
            .await
            .map(Response::new)
    }

    async fn lease_leases(
        &self,
        request: Request<pb::LeaseLeasesRequest>,
    ) -> RpcResult<pb::LeaseLeasesResponse> {
        let scope = scope_of(&request).unwrap_or_default();
        self.barrier().await.map_err(etcd_status)?;
        let store = self.store();
        let header = self.header(store.revision());
        reserve_response(store.lease_ids().len() * LISTED_LEASE_BYTES)
            .await
            .map_err(etcd_status)?;
        let leases = read(move |mut budget| {
            budget.visit(store.lease_ids().len())?;
            Ok(store
                .lease_ids_in(&scope)
                .map(|id| pb::LeaseStatus { id: id.get() })
                .collect())
        });
        Ok(Response::new(pb::LeaseLeasesResponse {
            header,
            leases: leases.await.map_err(StoreError::into_etcd)?,
        }))
    }
}
