//! The same random calls go to a real etcd and to a cluster of ours, and all responses must agree.
//!
//! `ETCD_SEED` and `ETCD_CALLS` choose another run, or a longer one.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::time::Duration;

use futures::TryStreamExt;
use prost::Message;
use rand::Rng;
use rand::seq::IndexedRandom;
use tokio::time::timeout;
use tonic::transport::Channel;
use tonic::{Code, Response, Status};

use super::calls::{Call, CallGenerator};
use super::proto::channel;
use super::proto::pb::kv_client::KvClient;
use super::proto::pb::lease_client::LeaseClient;
use super::proto::pb::*;
use super::reference::Reference;
use super::streams::{Received, WatchStream, every_key};
use crate::harness::*;

/// A response as text, with its revision apart; or an error.
type Comparable = Result<(i64, String), (Code, String)>;

/// Makes a response comparable: of its header, only the revision is kept.
fn comparable<T: Debug>(
    outcome: Result<Response<T>, Status>,
    normalise: impl FnOnce(&mut T) -> Option<ResponseHeader>,
) -> Comparable {
    let mut response = outcome
        .map_err(|status| (status.code(), status.message().to_owned()))?
        .into_inner();
    let header = normalise(&mut response).expect("every response has a header");
    assert!(header.cluster_id != 0 && header.member_id != 0 && header.raft_term != 0);
    Ok((header.revision, format!("{response:?}")))
}

/// etcd leaves out the lease of most entries that are read without their values, and we do not.
fn without_leases(request: &RangeRequest, response: &mut RangeResponse) {
    if request.keys_only {
        response.kvs.iter_mut().for_each(|entry| entry.lease = 0);
    }
}

fn without_leases_in_txn(request: &TxnRequest, response: &mut TxnResponse) {
    use request_op::Request::{RequestRange, RequestTxn};
    use response_op::Response::{ResponseRange, ResponseTxn};
    let ops = match response.succeeded {
        true => &request.success,
        false => &request.failure,
    };
    for (op, result) in ops.iter().zip(&mut response.responses) {
        match (&op.request, &mut result.response) {
            (Some(RequestRange(op)), Some(ResponseRange(result))) => without_leases(op, result),
            (Some(RequestTxn(op)), Some(ResponseTxn(result))) => without_leases_in_txn(op, result),
            _ => {}
        }
    }
}

async fn send(channel: &Channel, call: Call) -> Comparable {
    let mut kv = KvClient::new(channel.clone());
    let mut lease = LeaseClient::new(channel.clone());
    match call {
        Call::Range(request) => comparable(kv.range(request.clone()).await, |r| {
            without_leases(&request, r);
            r.header.take()
        }),
        Call::RangeStream(request) => {
            let merged = async {
                let mut parts = kv.range_stream(request.clone()).await?.into_inner();
                let mut all = RangeStreamResponse::default();
                while let Some(part) = parts.try_next().await? {
                    all.merge(&part.encode_to_vec()[..]).unwrap();
                }
                Ok(Response::new(all.range_response.unwrap()))
            };
            comparable(merged.await, |r| {
                without_leases(&request, r);
                r.header.take()
            })
        }
        Call::Put(request) => comparable(kv.put(request).await, |r| r.header.take()),
        Call::Delete(request) => comparable(kv.delete_range(request).await, |r| r.header.take()),
        Call::Txn(request) => comparable(kv.txn(request.clone()).await, |r| {
            without_leases_in_txn(&request, r);
            r.header.take()
        }),
        Call::Compact(request) => comparable(kv.compact(request).await, |r| r.header.take()),
        Call::Grant(request) => comparable(lease.lease_grant(request).await, |r| r.header.take()),
        Call::Revoke(request) => comparable(lease.lease_revoke(request).await, |r| r.header.take()),
        Call::KeepAlive(request) => {
            let responses = lease
                .lease_keep_alive(tokio_stream::once(request))
                .await
                .unwrap();
            // The stream ends cleanly after the one response, since its sending side is closed.
            let all = responses.into_inner().try_collect::<Vec<_>>().await;
            let only = all.map(|all| <[_; 1]>::try_from(all).unwrap());
            comparable(only.map(|[only]| Response::new(only)), |r| r.header.take())
        }
        Call::TimeToLive(request) => comparable(lease.lease_time_to_live(request).await, |r| {
            assert!(r.ttl <= r.granted_ttl);
            r.ttl = r.ttl.signum();
            r.keys.sort();
            r.header.take()
        }),
        Call::Leases => comparable(lease.lease_leases(LeaseLeasesRequest {}).await, |r| {
            r.leases.sort_by_key(|lease| lease.id);
            r.header.take()
        }),
        Call::Watch(_) | Call::CancelWatch => unreachable!("these go on the stream"),
    }
}

/// The same watches, on etcd and on a member of ours. Watch 0 covers every key.
struct Watches {
    theirs: WatchStream,
    ours: WatchStream,
    open: Vec<i64>,
    compacted: i64,
    /// The latest revision at which a watch starts.
    last_start: i64,
}

impl Watches {
    async fn create(&mut self, mut request: WatchCreateRequest, calls: &mut CallGenerator) {
        self.compare_events().await;
        request.watch_id = match calls.rng.random_range(0..8) {
            0 => self.open.choose(&mut calls.rng).copied().unwrap_or(0),
            1 => calls.rng.random_range(1 << 20..1 << 40),
            _ => 0,
        };
        let theirs = self.theirs.create(request.clone()).await;
        let ours = self.ours.create(request.clone()).await;
        let id = ours.watch_id;
        if !ours.canceled && (1..self.compacted).contains(&request.start_revision) {
            // etcd answers no progress request until the client has cancelled a watch that was compacted.
            while !self.theirs.received.contains_key(&id) {
                self.theirs.next().await.unwrap();
            }
            self.theirs.cancel(id).await;
        } else if !ours.canceled {
            self.open.push(id);
            self.last_start = self.last_start.max(request.start_revision);
        }
        assert_eq!(
            Self::comparable(ours),
            Self::comparable(theirs),
            "{request:?}"
        );
    }

    async fn cancel(&mut self) {
        self.compare_events().await;
        if !self.open.is_empty() {
            let id = self.open.remove(0);
            let (theirs, ours) = (self.theirs.cancel(id).await, self.ours.cancel(id).await);
            assert_eq!(Self::comparable(ours), Self::comparable(theirs));
        }
    }

    fn comparable(response: WatchResponse) -> Comparable {
        comparable(Ok(Response::new(response)), |r| r.header.take())
    }

    /// Compares all that has been received, once both sides have caught up.
    async fn compare_events(&mut self) {
        let ours = self.ours.progress().await;
        // etcd ignores a progress request while a watch is behind. An earlier request may still be answered.
        let revision = |response: &WatchResponse| response.header.unwrap().revision;
        let extent = |watch: &Received| watch.events.len() + usize::from(watch.compacted.is_some());
        for (id, received) in &self.ours.received {
            while self.theirs.received.get(id).map_or(0, extent) < extent(received) {
                self.theirs.next().await.unwrap();
            }
        }
        let caught_up = async {
            loop {
                match timeout(Duration::from_millis(30), self.theirs.progress()).await {
                    Ok(theirs) if revision(&theirs) >= revision(&ours) => return theirs,
                    _ => {}
                }
            }
        };
        let theirs = timeout(TIMEOUT, caught_up).await.unwrap();
        assert_eq!(Self::comparable(ours), Self::comparable(theirs));
        for (id, theirs) in &self.theirs.received {
            assert_eq!(self.ours.received.get(id), Some(theirs), "watch {id}");
        }
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn responses_errors_and_events_agree_with_etcd() {
    let seed = setting("ETCD_SEED", 1);
    // An election, which a busy machine can cause, would fail a call that etcd serves.
    let cluster = Cluster::start_with(3, "--election-timeout 5s");
    let reference = Reference::start().await;
    let etcd = channel(&reference.address());
    let members = MEMBERS.map(|id| channel(&cluster.address(id)));
    let follower = channel(&cluster.address(&cluster.followers()[0]));
    let mut watches = Watches {
        theirs: WatchStream::open(etcd.clone(), every_key()).await,
        ours: WatchStream::open(follower, every_key()).await,
        open: Vec::new(),
        compacted: 0,
        last_start: 0,
    };

    let (mut calls, mut errors) = (CallGenerator::new(seed), BTreeSet::new());
    for step in 0..setting("ETCD_CALLS", 1500) {
        let mut call = calls.call();
        // Neither side reports progress while a watch starts in the future, so these calls wait until none does.
        while calls.revision < watches.last_start
            && matches!(call, Call::Watch(_) | Call::CancelWatch | Call::Compact(_))
        {
            call = calls.call();
        }
        match call {
            Call::Watch(request) => watches.create(request, &mut calls).await,
            Call::CancelWatch => watches.cancel().await,
            _ => {
                if let Call::Compact(_) = call {
                    watches.compare_events().await;
                }
                let member = members.choose(&mut calls.rng).unwrap();
                let (theirs, ours) =
                    tokio::join!(send(&etcd, call.clone()), send(member, call.clone()));
                assert_eq!(ours, theirs, "seed {seed}, step {step}: {call:?}");
                match (ours, call) {
                    (Ok(_), Call::Compact(request)) => watches.compacted = request.revision,
                    (Ok((revision, _)), _) => calls.revision = revision,
                    (Err((_, text)), _) => drop(errors.insert(text)),
                }
            }
        }
    }
    while calls.revision < watches.last_start {
        let put = Call::Put(PutRequest {
            key: "a".into(),
            ..Default::default()
        });
        send(&etcd, put.clone()).await.unwrap();
        calls.revision = send(&members[0], put).await.unwrap().0;
    }
    watches.compare_events().await;

    let received = watches.ours.received.values();
    let events: usize = received.clone().map(|watch| watch.events.len()).sum();
    let compacted = received.filter(|watch| watch.compacted.is_some()).count();
    println!(
        "agreed on {events} events, {compacted} compacted watches and these errors: {errors:#?}"
    );
    assert!(
        events > 500 && compacted > 0 && errors.len() >= 10,
        "the calls covered too little"
    );
}
