//! etcd's Lease service, and the way to the leader's timers.

use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::time::{Instant, sleep};
use tonic::metadata::MetadataMap;
use tonic::{Request, Response, Status, Streaming};

use super::Keyspace;
use super::errors::{Failure, refused, wrong_reply};
use super::keyspace::read;
use crate::api::errors::RpcResult;
use crate::api::memory::reserve_answer;
use crate::model::kv::{Command, LeaseId, Refusal, Reply};
use crate::model::{Error, ErrorKind};
use crate::wire::etcd::store::LeaseRequest;
use crate::wire::etcd::{self, pb};

/// Renewals of one stream in flight together, so that one quorum check serves many.
const RENEWALS_AT_ONCE: usize = 256;
const RETRY_PAUSE: Duration = Duration::from_millis(25);
/// One lease of a list, built and encoded.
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
    pub(super) fn granted(&self, reply: Reply) -> Result<pb::LeaseGrantResponse, Failure> {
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

    /// Looks at a lease, or renews it, on whichever member leads.
    pub(super) async fn lease(
        &self,
        metadata: &MetadataMap,
        request: LeaseRequest,
        renew: bool,
    ) -> Result<pb::LeaseTimeToLiveResponse, Error> {
        if let Some(id) = LeaseId::new(request.id).filter(|_| request.keys) {
            let store = self.store();
            let bytes = read(move |mut budget| store.lease_keys_bytes(id, &mut budget)).await;
            reserve_answer(bytes.map_err(Failure::own)?).await?;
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
        let ended = pb::LeaseTimeToLiveResponse {
            id: request.id,
            ttl: -1,
            ..Default::default()
        };
        let standing = match LeaseId::new(request.id) {
            Some(id) => self
                .lessor
                .look_up(term, id, renew)
                .await?
                .map(|standing| (id, standing)),
            None => None,
        };
        let store = self.store();
        let header = self.header(store.revision());
        let Some((id, standing)) = standing else {
            return Ok(pb::LeaseTimeToLiveResponse { header, ..ended });
        };
        let mut keys = Vec::new();
        if request.keys {
            let listed = read(move |mut budget| store.lease_keys(id, &mut budget)).await;
            keys = listed.map_err(Failure::own)?;
        }
        Ok(pb::LeaseTimeToLiveResponse {
            header,
            id: request.id,
            ttl: standing.remaining.as_secs().cast_signed(),
            granted_ttl: standing.ttl.as_secs().cast_signed(),
            keys,
        })
    }

    /// Rides out a change of leader, as etcd's clients expect of the server.
    async fn lease_for_etcd(
        &self,
        id: i64,
        keys: bool,
        renew: bool,
    ) -> Result<pb::LeaseTimeToLiveResponse, Status> {
        let deadline = Instant::now() + self.consensus.timing().election_timeout * 4;
        let found = loop {
            let request = LeaseRequest { id, keys };
            match self.lease(&MetadataMap::new(), request, renew).await {
                Err(error)
                    if error.kind() == ErrorKind::Unavailable && Instant::now() < deadline =>
                {
                    sleep(RETRY_PAUSE).await
                }
                found => break found.map_err(|error| Failure::from(error).etcd())?,
            }
        };
        Ok(pb::LeaseTimeToLiveResponse {
            header: self.header(etcd::revision(found.header)),
            ..found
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
        let reply = self.write_once(grant(request.into_inner())).await?;
        self.granted(reply)
            .map(Response::new)
            .map_err(Failure::etcd)
    }

    async fn lease_revoke(
        &self,
        request: Request<pb::LeaseRevokeRequest>,
    ) -> RpcResult<pb::LeaseRevokeResponse> {
        let command = revoke(request.into_inner()).map_err(refused)?;
        let Reply::Done(revision) = self.write_once(command).await? else {
            return Err(wrong_reply().etcd());
        };
        Ok(Response::new(pb::LeaseRevokeResponse {
            header: self.header(revision),
        }))
    }

    async fn lease_keep_alive(
        &self,
        request: Request<Streaming<pb::LeaseKeepAliveRequest>>,
    ) -> RpcResult<Self::LeaseKeepAliveStream> {
        let keyspace = self.clone();
        let renewals = request.into_inner().map_ok(move |request| {
            let keyspace = keyspace.clone();
            async move {
                let found = keyspace.lease_for_etcd(request.id, false, true).await?;
                Ok(pb::LeaseKeepAliveResponse {
                    header: found.header,
                    id: found.id,
                    ttl: found.granted_ttl,
                })
            }
        });
        let stop = self.api.stop.clone();
        let responses = renewals
            .try_buffered(RENEWALS_AT_ONCE)
            .take_until(stop.clone().cancelled_owned());
        let farewell = stream::once(async move {
            stop.is_cancelled()
                .then(|| Err(crate::api::shutting_down().into()))
        });
        let farewell = farewell.filter_map(std::future::ready);
        Ok(Response::new(responses.chain(farewell).boxed()))
    }

    async fn lease_time_to_live(
        &self,
        request: Request<pb::LeaseTimeToLiveRequest>,
    ) -> RpcResult<pb::LeaseTimeToLiveResponse> {
        let request = request.into_inner();
        self.lease_for_etcd(request.id, request.keys, false)
            .await
            .map(Response::new)
    }

    async fn lease_leases(
        &self,
        _: Request<pb::LeaseLeasesRequest>,
    ) -> RpcResult<pb::LeaseLeasesResponse> {
        self.barrier()
            .await
            .map_err(|error| Failure::from(error).etcd())?;
        let store = self.store();
        let header = self.header(store.revision());
        reserve_answer(store.lease_ids().len() * LISTED_LEASE_BYTES)
            .await
            .map_err(|error| Failure::from(error).etcd())?;
        let leases = read(move |mut budget| {
            budget.visit(store.lease_ids().len())?;
            Ok(store
                .lease_ids()
                .map(|id| pb::LeaseStatus { id: id.get() })
                .collect())
        });
        Ok(Response::new(pb::LeaseLeasesResponse {
            header,
            leases: leases.await.map_err(Failure::etcd)?,
        }))
    }
}
