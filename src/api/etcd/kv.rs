//! etcd's KV service.

use std::sync::Arc;

use tonic::{Request, Response, Status};

use super::Keyspace;
use super::errors::{StoreError, etcd_status, refused, wrong_reply};
use crate::api::errors::RpcResult;
use crate::api::security::{may_write, scope_of};
use crate::model::Scope;
use crate::model::kv::{Command, Get, Reply, Txn, TxnResult};
use crate::wire::etcd::pb;

impl Keyspace {
    /// A write through etcd's API, which has no request ids.
    pub(super) async fn etcd_write(
        &self,
        command: Command,
        scope: Option<Arc<Scope>>,
    ) -> Result<Reply, Status> {
        Ok(self
            .write(None, command, scope.as_deref())
            .await
            .map_err(StoreError::into_etcd)?
            .1)
    }
}

#[tonic::async_trait]
impl pb::kv_server::Kv for Keyspace {
    async fn range(&self, request: Request<pb::RangeRequest>) -> RpcResult<pb::RangeResponse> {
        let scope = scope_of(&request);
        let get = Get::try_from(request.into_inner()).map_err(refused)?;
        let page = self.get(get, scope.as_deref(), |page| (page.revision, page.into()));
        let (revision, page) = page.await.map_err(StoreError::into_etcd)?;
        Ok(Response::new(pb::RangeResponse {
            header: self.header(revision),
            ..page
        }))
    }

    async fn put(&self, request: Request<pb::PutRequest>) -> RpcResult<pb::PutResponse> {
        let scope = scope_of(&request);
        let command = Command::Put(request.into_inner().into());
        let Reply::Put(written) = self.etcd_write(command, scope).await? else {
            return Err(wrong_reply().into_etcd());
        };
        Ok(Response::new(pb::PutResponse {
            header: self.header(written.revision),
            ..written.into()
        }))
    }

    async fn delete_range(
        &self,
        request: Request<pb::DeleteRangeRequest>,
    ) -> RpcResult<pb::DeleteRangeResponse> {
        let scope = scope_of(&request);
        let command = Command::Delete(request.into_inner().into());
        let Reply::Delete(deleted) = self.etcd_write(command, scope).await? else {
            return Err(wrong_reply().into_etcd());
        };
        Ok(Response::new(pb::DeleteRangeResponse {
            header: self.header(deleted.revision),
            ..deleted.into()
        }))
    }

    async fn txn(&self, request: Request<pb::TxnRequest>) -> RpcResult<pb::TxnResponse> {
        let (scope, may_write) = (scope_of(&request), may_write(&request));
        let txn = Txn::try_from(request.into_inner()).map_err(refused)?;
        let encode = |result: TxnResult| (result.revision, result.into());
        let (revision, result) = if txn.is_read_only() {
            self.read_txn(txn, scope.as_deref(), encode)
                .await
                .map_err(StoreError::into_etcd)?
        } else {
            may_write.map_err(etcd_status)?;
            let command = Command::Txn(txn);
            let Reply::Txn(result) = self.etcd_write(command, scope).await? else {
                return Err(wrong_reply().into_etcd());
            };
            encode(result)
        };
        Ok(Response::new(pb::TxnResponse {
            header: self.header(revision),
            ..result
        }))
    }

    async fn compact(
        &self,
        request: Request<pb::CompactionRequest>,
    ) -> RpcResult<pb::CompactionResponse> {
        let scope = scope_of(&request);
        let command = Command::Compact(request.get_ref().revision);
        let Reply::Done(revision) = self.etcd_write(command, scope).await? else {
            return Err(wrong_reply().into_etcd());
        };
        Ok(Response::new(pb::CompactionResponse {
            header: self.header(revision),
        }))
    }
}
