//! A client of the etcd API. Like etcd's own it never repeats a write, since those carry no id.

use std::cell::Cell;
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::timeout;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Response, Status, Streaming};

use crate::Error;
use crate::client::kv::{Delete, Deleted, Get, LeaseId, Page, Put, Txn, TxnResult, Watch, Written};
use crate::wire::etcd::pb::kv_client::KvClient;
use crate::wire::etcd::pb::lease_client::LeaseClient;
use crate::wire::etcd::pb::watch_client::WatchClient;
use crate::wire::etcd::pb::{self, watch_request::RequestUnion};

/// Calls one member, and moves on to the next after a failure.
pub(super) struct Etcd {
    members: Vec<Channel>,
    failures: Cell<usize>,
    timeout: Duration,
}

impl Etcd {
    pub fn new(endpoints: &[String], timeout: Duration) -> anyhow::Result<Self> {
        let connect = |address| Endpoint::from_shared(format!("http://{address}"));
        let members = endpoints.iter().map(|at| Ok(connect(at)?.connect_lazy()));
        Ok(Self {
            members: members.collect::<anyhow::Result<_>>()?,
            failures: Cell::new(0),
            timeout,
        })
    }

    fn member(&self) -> Channel {
        self.members[self.failures.get() % self.members.len()].clone()
    }

    pub fn try_next_member(&self) {
        self.failures.set(self.failures.get() + 1);
    }

    async fn response<T>(
        &self,
        call: impl Future<Output = Result<Response<T>, Status>>,
    ) -> Result<T, Error> {
        let status = match timeout(self.timeout, call).await {
            Ok(Ok(response)) => return Ok(response.into_inner()),
            Ok(Err(status)) => status,
            Err(_) => Status::deadline_exceeded("no answer"),
        };
        self.try_next_member();
        // etcd's clients tell errors apart by their text.
        Err(match (status.code(), status.message()) {
            (Code::NotFound, text) => Error::not_found(text),
            (Code::Unavailable, text @ "etcdserver: no leader") => Error::unavailable(text),
            (_, text) => Error::unknown(text),
        })
    }

    pub async fn range(&self, get: Get) -> Result<Page, Error> {
        let (mut kv, request) = (KvClient::new(self.member()), pb::RangeRequest::from(get));
        self.response(kv.range(request)).await.map(Into::into)
    }

    pub async fn put_with(&self, put: Put) -> Result<Written, Error> {
        let (mut kv, request) = (KvClient::new(self.member()), pb::PutRequest::from(put));
        self.response(kv.put(request)).await.map(Into::into)
    }

    pub async fn txn(&self, txn: Txn) -> Result<TxnResult, Error> {
        let (mut kv, request) = (KvClient::new(self.member()), pb::TxnRequest::from(txn));
        self.response(kv.txn(request)).await.map(Into::into)
    }

    pub async fn delete_with(&self, delete: Delete) -> Result<Deleted, Error> {
        let request = pb::DeleteRangeRequest::from(delete);
        let mut kv = KvClient::new(self.member());
        self.response(kv.delete_range(request))
            .await
            .map(Into::into)
    }

    pub async fn grant(&self, ttl: Duration) -> Result<LeaseId, Error> {
        let (mut leases, ttl) = (LeaseClient::new(self.member()), ttl.as_secs().cast_signed());
        let granted = self.response(leases.lease_grant(pb::LeaseGrantRequest { ttl, id: 0 }));
        LeaseId::new(granted.await?.id).ok_or_else(|| Error::unknown("a lease without an id"))
    }

    pub async fn renew(&self, id: LeaseId) -> Result<(), Error> {
        let mut leases = LeaseClient::new(self.member());
        let renewal = async {
            let requests = stream::iter([pb::LeaseKeepAliveRequest { id: id.get() }]);
            let mut responses = leases.lease_keep_alive(requests).await?.into_inner();
            match responses.message().await? {
                Some(response) if response.ttl > 0 => Ok(Response::new(())),
                Some(_) => Err(Status::not_found("the lease has ended")),
                None => Err(Status::unknown("no answer")),
            }
        };
        self.response(renewal).await
    }

    pub async fn revoke(&self, id: LeaseId) -> Result<(), Error> {
        let mut leases = LeaseClient::new(self.member());
        let revoked = self.response(leases.lease_revoke(pb::LeaseRevokeRequest { id: id.get() }));
        revoked.await.map(drop)
    }

    pub async fn watch(&self, watch: Watch) -> Result<Streaming<pb::WatchResponse>, Error> {
        let whole_revisions = pb::WatchCreateRequest {
            fragment: false,
            ..watch.into()
        };
        let request = pb::WatchRequest {
            request_union: Some(RequestUnion::CreateRequest(whole_revisions)),
        };
        let requests = stream::iter([request]).chain(stream::pending());
        let mut watches = WatchClient::new(self.member()).max_decoding_message_size(usize::MAX);
        self.response(watches.watch(requests)).await
    }
}
