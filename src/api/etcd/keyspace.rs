//! The store as one member serves it: what etcd's services and our own have in common.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::sync::watch;

use super::errors::{Failure, wrong_reply};
use super::watches::Hub;
use crate::api::Api;
use crate::api::listener::Services;
use crate::api::memory::{Call, compute, reserve_answer};
use crate::consensus::{Consensus, Leadership};
use crate::leader::kv_leases::Lessor;
use crate::model::kv::{Command, Entry, Get, Page, Refusal, Reply, Revision, Txn, TxnResult};
use crate::model::{Error, RequestId, limits};
use crate::state::kv::{Budget, Store, check_fences, reads_of_command, reads_of_txn};
use crate::state::{self, Proposal};
use crate::wire::etcd::{pb, store};

/// Above the limit on requests, so that one a little too large gets the store's own refusal.
const MESSAGE_BYTES: usize = 2 << 20;

/// Serves the key-value store. Clones share their state.
#[derive(Clone)]
pub(crate) struct Keyspace(Arc<Shared>);

pub(crate) struct Shared {
    pub(super) api: Api,
    pub(super) consensus: Consensus,
    pub(super) leadership: watch::Receiver<Leadership>,
    pub(super) hub: Hub,
    pub(super) lessor: Lessor,
    /// Whether clients reach members over TLS.
    pub(super) tls: bool,
    /// The highest log index of a write answered here. A follower answers before it has applied.
    answered: AtomicU64,
}

impl Deref for Keyspace {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Keyspace {
    pub(crate) fn new(api: Api, tls: bool) -> Self {
        let consensus = api.consensus.clone();
        Self(Arc::new(Shared {
            hub: Hub::new(consensus.clone(), api.stop.clone()),
            lessor: Lessor::new(consensus.clone()),
            leadership: consensus.leadership(),
            answered: AtomicU64::new(0),
            api,
            consensus,
            tls,
        }))
    }

    /// Serves watches, and keeps leases while this member leads, until the member stops.
    pub(crate) async fn run(self) {
        tokio::select! {
            () = self.hub.run() => {}
            () = self.lessor.run() => {}
        }
    }

    pub(crate) fn mount(&self, services: Services) -> Services {
        services
            .add_service(
                pb::kv_server::KvServer::new(self.clone()).max_decoding_message_size(MESSAGE_BYTES),
            )
            .add_service(pb::watch_server::WatchServer::new(self.clone()))
            .add_service(pb::lease_server::LeaseServer::new(self.clone()))
            .add_service(pb::cluster_server::ClusterServer::new(self.clone()))
            .add_service(pb::maintenance_server::MaintenanceServer::new(self.clone()))
            .add_service(store::store_server::StoreServer::new(self.clone()))
    }

    /// How many watches are open on this member.
    pub(crate) fn watches(&self) -> usize {
        self.hub.watches()
    }

    pub(super) fn header(&self, revision: Revision) -> Option<pb::ResponseHeader> {
        Some(pb::ResponseHeader {
            cluster_id: self.consensus.cluster().map_or(0, |cluster| cluster.id),
            member_id: self.consensus.raft_id(),
            revision,
            raft_term: self.leadership.borrow().term,
        })
    }

    pub(super) fn store(&self) -> Store {
        self.consensus.read(|state, _| state.kv.clone())
    }

    pub(super) fn revision(&self) -> Revision {
        self.consensus.read(|state, _| state.kv.revision())
    }

    pub(super) async fn barrier(&self) -> Result<(), Error> {
        self.consensus.read_barrier().await.map(drop)
    }

    /// Commits a command, and returns its index in the log with its reply.
    pub(super) async fn write(
        &self,
        request: Option<RequestId>,
        command: Command,
    ) -> Result<(u64, Reply), Failure> {
        command.check()?;
        let answer_bytes = match reads_of_command(&command) {
            reads if reads.is_empty() => 0,
            reads => reserve(self.store(), reads).await?,
        };
        let proposal = Proposal {
            at_ms: crate::api::now_ms(),
            request,
            command: state::Command::Kv(command),
        };
        let (position, outcome) = match answer_bytes {
            ..=limits::SMALL_MESSAGE_BYTES => self.consensus.propose(proposal).await?,
            _ => self.consensus.propose_with_large_reply(proposal).await?,
        };
        self.answered.fetch_max(position.index, Relaxed);
        match outcome? {
            state::Reply::Kv(Reply::Refused(refusal)) => Err(refusal.into()),
            state::Reply::Kv(reply) => Ok((position.index, reply)),
            _ => Err(wrong_reply()),
        }
    }

    /// Answers a read. `shape` makes the message of it, on the thread that reads.
    pub(super) async fn get<A: Send + 'static>(
        &self,
        get: Get,
        shape: fn(Page) -> A,
    ) -> Result<A, Failure> {
        get.check()?;
        self.catch_up(get.stale).await?;
        if get.range.is_single() {
            let page = self
                .consensus
                .read(|state, _| state.kv.get(&get, &mut { Budget::FULL }))?;
            reserve_answer(page.entries.iter().map(Entry::size).sum()).await?;
            return Ok(shape(page));
        }
        let store = self.store();
        if Call::current().is_some() {
            reserve(store.clone(), vec![get.clone()]).await?;
        }
        read(move |mut budget| store.get(&get, &mut budget).map(shape)).await
    }

    /// Answers a transaction that only reads.
    pub(super) async fn read_txn<A: Send + 'static>(
        &self,
        txn: Txn,
        shape: fn(TxnResult) -> A,
    ) -> Result<A, Failure> {
        txn.check()?;
        self.catch_up(txn.accepts_stale()).await?;
        let store = self
            .consensus
            .read(|state, _| check_fences(&txn, &state.placement).map(|()| state.kv.clone()))?;
        if Call::current().is_some() {
            reserve(store.clone(), reads_of_txn(&txn)).await?;
        }
        read(move |budget| store.read_txn(&txn, budget).map(shape)).await
    }

    async fn catch_up(&self, stale: bool) -> Result<(), Error> {
        if !stale {
            return self.barrier().await;
        }
        // A client should see what it wrote through this member, but a stale read never fails for that.
        let _ = self
            .consensus
            .wait_applied(self.answered.load(Relaxed))
            .await;
        Ok(())
    }
}

/// Waits until there is memory for what `reads` find in `store`, and returns how much that is.
async fn reserve(store: Store, reads: Vec<Get>) -> Result<usize, Failure> {
    let bytes = read(move |budget| store.response_bytes(&reads, budget)).await?;
    reserve_answer(bytes).await?;
    Ok(bytes)
}

/// Runs a read here if it is brief, and otherwise on a thread where it holds nothing up.
pub(super) async fn read<T: Send + 'static>(
    read: impl Fn(Budget) -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Failure> {
    match read(Budget::BRIEF) {
        Err(Refusal::TooManyKeysRead) => Ok(compute(move || read(Budget::FULL)).await??),
        answer => Ok(answer?),
    }
}
