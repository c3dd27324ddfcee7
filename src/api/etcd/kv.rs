//! etcd's KV service.

use std::sync::Arc;

use futures::FutureExt;
use tonic::{Request, Response, Status};

use super::Keyspace;
use super::errors::{StoreError, etcd_status, refused, wrong_reply};
use super::keyspace::read;
use crate::api::errors::RpcResult;
use crate::api::memory::Pool;
use crate::api::security::{may_write, scope_of};
use crate::model::Scope;
use crate::model::kv::{Command, Get, Order, Page, Reply, SortBy, Txn, TxnResult};
use crate::state::kv::Store;
use crate::wire::Pages;
use crate::wire::etcd::pb;

/// The memory reserved for the parts of a streamed range that have not been encoded. Values are shared with the store.
const RANGE_STREAM_BYTES: usize = 1 << 20;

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

    /// The state that a streamed range reads from first to last, and the range's size in it.
    async fn count_range(
        &self,
        get: &Get,
        scope: Option<&Scope>,
    ) -> Result<(Store, Page), StoreError> {
        get.check()?;
        scope.map_or(Ok(()), |scope| scope.check_range(&get.range))?;
        self.catch_up(get.stale).await?;
        let (store, count) = (self.store(), get.clone().count_only());
        let counted = store.clone();
        let page = read(move |mut budget| counted.get(&count, &mut budget)).await?;
        Ok((store, page))
    }
}

#[tonic::async_trait]
impl pb::kv_server::Kv for Keyspace {
    type RangeStreamStream = Pages<pb::RangeStreamResponse>;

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

    async fn range_stream(
        &self,
        request: Request<pb::RangeRequest>,
    ) -> RpcResult<Self::RangeStreamStream> {
        let scope = scope_of(&request);
        let mut get = Get::try_from(request.into_inner()).map_err(refused)?;
        get.check().map_err(refused)?;
        if get.order.is_some() && (get.sort_by, get.order) != (SortBy::Key, Some(Order::Ascending))
        {
            let text = "RangeStream does not support custom sort orders";
            return Err(Status::unimplemented(text));
        }
        if get.modified != (0, 0) || get.created != (0, 0) {
            let text = "RangeStream does not support revision filters";
            return Err(Status::unimplemented(text));
        }
        let counted = self.count_range(&get, scope.as_deref()).await;
        let (store, Page { count, .. }) = counted.map_err(StoreError::into_etcd)?;
        let mut left = match get.count_only {
            true => 0,
            false => count.min(get.limit.unwrap_or(u64::MAX)),
        };
        let last = pb::RangeResponse {
            header: self.header(store.revision()),
            kvs: Vec::new(),
            more: !get.count_only && left < count,
            count: count.cast_signed(),
        };
        let part = |response| pb::RangeStreamResponse {
            range_response: Some(response),
        };
        Ok(Response::new(self.api.stream(move |_, out| {
            async move {
                let mut charge = None;
                loop {
                    let (store, rest) = (store.clone(), get.clone());
                    let entries = read(move |mut budget| store.chunk(&rest, left, &mut budget));
                    let entries = entries.await.map_err(StoreError::into_native)?;
                    left -= entries.len() as u64;
                    let next = entries.iter().map(|entry| &entry.key).max();
                    let next = next
                        .filter(|_| left > 0)
                        .map(|key| [&key[..], &[0]].concat());
                    let kvs = entries.into_iter().map(Into::into).collect();
                    let Some(next) = next else {
                        return out.send(part(pb::RangeResponse { kvs, ..last })).await;
                    };
                    if charge.is_none() {
                        charge = out.reserve(Pool::Listings, RANGE_STREAM_BYTES).await?;
                    }
                    get.range.start = next.into();
                    let response = pb::RangeResponse {
                        kvs,
                        ..Default::default()
                    };
                    out.send(part(response)).await?;
                    tokio::task::yield_now().await;
                }
            }
            .boxed()
        })))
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
