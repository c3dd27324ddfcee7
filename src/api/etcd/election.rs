//! etcd's Election service: a lock whose holder publishes a value.

use std::sync::Arc;

use futures::FutureExt;
use tonic::{Request, Response, Status};

use super::Keyspace;
use super::errors::{StoreError, etcd_status, refused, wrong_reply};
use super::keyspace::read;
use super::lock::contenders;
use crate::api::errors::RpcResult;
use crate::api::security::scope_of;
use crate::api::streams::ResponseSender;
use crate::model::kv::{
    Command, Comparison, Condition, Delete, Entry, Get, KeyRange, Op, Order, Put, Reply, Revision,
    SortBy, Txn, TxnResult, Watch,
};
use crate::model::{Error, Scope};
use crate::wire::Pages;
use crate::wire::etcd::election::{self as pb, election_server::Election};

fn oldest(contenders: KeyRange) -> Get {
    let first = Get::new(contenders).limit(1);
    first.sort(SortBy::CreateRevision, Order::Ascending)
}

fn missing_leader() -> Status {
    Status::unknown("\"leader\" field must be provided")
}

impl Keyspace {
    /// Runs `op` if `leader` is still in the election.
    async fn as_leader(
        &self,
        leader: &pb::LeaderKey,
        op: Op,
        scope: Option<Arc<Scope>>,
    ) -> Result<TxnResult, Status> {
        let leads = Condition::create_revision(&leader.key, Comparison::Equal, leader.rev);
        let txn = Command::Txn(Txn::new().when(leads).then(op));
        match self.etcd_write(txn, scope).await? {
            Reply::Txn(result) => Ok(result),
            _ => Err(wrong_reply().into_etcd()),
        }
    }

    fn leader_response(&self, revision: Revision, leader: Entry) -> pb::LeaderResponse {
        pb::LeaderResponse {
            header: self.header(revision),
            kv: Some(leader.into()),
        }
    }

    /// Sends the leader, and each value that it proclaims. Returns when the leader may have changed.
    async fn follow_leader(
        &self,
        contenders: &KeyRange,
        out: &ResponseSender<pb::LeaderResponse>,
    ) -> Result<(), Error> {
        let (store, get) = (self.store(), oldest(contenders.clone()));
        let page = read(move |mut budget| store.get(&get, &mut budget)).await;
        let mut page = page.map_err(StoreError::into_native)?;
        let mut leader = page.entries.pop();
        let watched = match &leader {
            Some(leader) => KeyRange::key(&leader.key),
            None => contenders.clone(),
        };
        let mut subscription = self.hub.subscribe(false);
        let added = subscription.add(Watch::new(watched).starting_at(page.revision + 1))?;
        if let Some(leader) = leader.clone() {
            out.send(self.leader_response(page.revision, leader))
                .await?;
        }
        while added.watcher.is_some()
            && let Some(events) = subscription.next_events().await?
        {
            for event in events {
                // With no leader, the first to arrive leads.
                if leader.get_or_insert_with(|| event.entry.clone()).key != event.entry.key {
                    continue;
                }
                if event.is_delete() {
                    return Ok(());
                }
                out.send(self.leader_response(event.revision(), event.entry))
                    .await?;
            }
        }
        Ok(())
    }
}

#[tonic::async_trait]
impl Election for Keyspace {
    type ObserveStream = Pages<pb::LeaderResponse>;

    async fn campaign(
        &self,
        request: Request<pb::CampaignRequest>,
    ) -> RpcResult<pb::CampaignResponse> {
        let (scope, leaderless) = (scope_of(&request), self.leaderless(request.metadata()));
        let pb::CampaignRequest { name, lease, value } = request.into_inner();
        let winner = tokio::select! {
            winner = self.contend(&name, &value, lease, scope) => winner?,
            status = leaderless => return Err(status),
        };
        Ok(Response::new(pb::CampaignResponse {
            header: self.header(winner.revision),
            leader: Some(pb::LeaderKey {
                name,
                key: winner.key,
                rev: winner.created,
                lease: winner.lease.get(),
            }),
        }))
    }

    async fn proclaim(
        &self,
        request: Request<pb::ProclaimRequest>,
    ) -> RpcResult<pb::ProclaimResponse> {
        let (scope, request) = (scope_of(&request), request.into_inner());
        let leader = request.leader.ok_or_else(missing_leader)?;
        let lease = self.session(leader.lease, scope.clone()).await?;
        let put = Put::new(&leader.key, request.value).lease(lease);
        let result = self.as_leader(&leader, put.into(), scope).await?;
        if !result.succeeded {
            return Err(Status::unknown("election: not leader"));
        }
        Ok(Response::new(pb::ProclaimResponse {
            header: self.header(result.revision),
        }))
    }

    async fn leader(&self, request: Request<pb::LeaderRequest>) -> RpcResult<pb::LeaderResponse> {
        let (scope, get) = (
            scope_of(&request),
            oldest(contenders(&request.get_ref().name)),
        );
        let page = self.get(get, scope.as_deref(), |page| page).await;
        let mut page = page.map_err(StoreError::into_etcd)?;
        let leader = page.entries.pop();
        let leader = leader.ok_or_else(|| Status::unknown("election: no leader"))?;
        Ok(Response::new(self.leader_response(page.revision, leader)))
    }

    async fn observe(&self, request: Request<pb::LeaderRequest>) -> RpcResult<Self::ObserveStream> {
        let (scope, leaderless) = (scope_of(&request), self.leaderless(request.metadata()));
        let contenders = contenders(&request.get_ref().name);
        Watch::new(contenders.clone()).check().map_err(refused)?;
        if let Some(scope) = scope {
            scope.check_range(&contenders).map_err(etcd_status)?;
        }
        self.barrier().await.map_err(etcd_status)?;
        let keyspace = self.clone();
        Ok(Response::new(self.api.stream(move |_, out| {
            let follow = async move {
                loop {
                    if let Err(error) = keyspace.follow_leader(&contenders, &out).await {
                        return error;
                    }
                }
            };
            async move {
                tokio::select! {
                    error = follow => Err(error),
                    status = leaderless => Err(Error::unavailable(status.message())),
                }
            }
            .boxed()
        })))
    }

    async fn resign(&self, request: Request<pb::ResignRequest>) -> RpcResult<pb::ResignResponse> {
        let scope = scope_of(&request);
        let leader = request.into_inner().leader.ok_or_else(missing_leader)?;
        let delete = Delete::new(&leader.key);
        let result = self.as_leader(&leader, delete.into(), scope).await?;
        Ok(Response::new(pb::ResignResponse {
            header: self.header(result.revision),
        }))
    }
}
