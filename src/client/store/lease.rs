//! Granting, renewing and revoking leases.

use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout_at};

use super::handle::{Store, mismatch};
use crate::client::attempts::{Attempts, Mode};
use crate::client::rpc::store_rpc;
use crate::model::Error;
use crate::model::kv::{LeaseId, LeaseStatus, Refusal, limits};
use crate::wire::etcd::pb;
use crate::wire::etcd::store::{LeaseRequest, write_request::Write, write_response};

/// A lease that has been granted or renewed. Dropping it does nothing: the lease then runs out.
#[derive(Clone, Copy, Debug)]
pub struct Lease {
    id: LeaseId,
    ttl: Duration,
    /// When the request was first sent, which is before the leader began to count.
    requested_at: Instant,
}

impl Lease {
    /// Its id, to attach keys with.
    pub fn id(&self) -> LeaseId {
        self.id
    }

    /// How long it lasts from each renewal.
    pub fn ttl(&self) -> Duration {
        self.ttl
    }

    fn new(id: LeaseId, ttl_secs: i64, requested_at: Instant) -> Self {
        Self {
            id,
            ttl: seconds(ttl_secs),
            requested_at,
        }
    }
}

impl Store {
    /// Grants a lease. Its length is rounded up to whole seconds, and is 2 s at least.
    pub async fn grant(&self, ttl: Duration) -> Result<Lease, Error> {
        let ttl = i64::try_from(ttl.as_nanos().div_ceil(1_000_000_000)).unwrap_or(i64::MAX);
        self.grant_as(0, ttl).await
    }

    /// Grants a lease of `ttl` seconds under `id`, or under a new id if that is 0.
    pub(crate) async fn grant_as(&self, id: i64, ttl: i64) -> Result<Lease, Error> {
        let requested_at = Instant::now();
        let request = Write::Grant(pb::LeaseGrantRequest { ttl, id });
        let write_response::Result::Grant(granted) = self.write(request).await? else {
            return Err(mismatch());
        };
        let id = LeaseId::new(granted.id).ok_or_else(mismatch)?;
        Ok(Lease::new(id, granted.ttl, requested_at))
    }

    /// Renews a lease for its full TTL. It fails as [`NotFound`](crate::ErrorKind::NotFound) if it has ended.
    pub async fn renew(&self, id: LeaseId) -> Result<Lease, Error> {
        self.renew_by(id, self.client.attempts(Mode::Read)).await
    }

    async fn renew_by(&self, id: LeaseId, mut attempts: Attempts) -> Result<Lease, Error> {
        let request = LeaseRequest {
            id: id.get(),
            keys: false,
        };
        let (rpc, requested_at) = (store_rpc!(RenewLease, renew_lease), Instant::now());
        match self.client.call(rpc, request, &mut attempts).await? {
            renewed if renewed.ttl < 0 => Err(Refusal::LeaseNotFound.into()),
            renewed => Ok(Lease::new(id, renewed.granted_ttl, requested_at)),
        }
    }

    /// Renews a lease for as long as the future is polled. It resolves only when the lease is lost
    /// or can no longer be counted on, and at the latest when it would run out.
    pub async fn keep_alive(&self, mut lease: Lease) -> Error {
        loop {
            sleep_until(lease.requested_at + lease.ttl / 3).await;
            // Two thirds of the TTL are left, and one unresponsive member must not use them up.
            let attempts = Attempts::new(Mode::Read, lease.ttl).with_attempt_timeout(lease.ttl / 4);
            let renewal = self.renew_by(lease.id, attempts);
            lease = match timeout_at(lease.requested_at + lease.ttl, renewal).await {
                Ok(Ok(renewed)) => renewed,
                Ok(Err(error)) => return error,
                Err(_) => {
                    let id = lease.id;
                    return Error::unavailable(format!(
                        "lease {id} could not be renewed in time: take it as lost"
                    ));
                }
            };
        }
    }

    /// Ends a lease now, and deletes its keys.
    pub async fn revoke(&self, id: LeaseId) -> Result<(), Error> {
        self.write(Write::Revoke(pb::LeaseRevokeRequest { id: id.get() }))
            .await
            .map(drop)
    }

    /// Reads a lease without renewing it. `None` if it has ended.
    pub async fn lease_status(&self, id: LeaseId) -> Result<Option<LeaseStatus>, Error> {
        let request = LeaseRequest {
            id: id.get(),
            keys: true,
        };
        let rpc = store_rpc!(InspectLease, inspect_lease);
        let found = self.client.read(rpc, request).await?;
        Ok((found.ttl >= 0).then(|| LeaseStatus {
            ttl: seconds(found.granted_ttl),
            remaining: seconds(found.ttl),
            keys: found.keys,
        }))
    }
}

fn seconds(count: i64) -> Duration {
    Duration::from_secs(count.max(0).cast_unsigned().min(limits::MAX_LEASE_SECS))
}
