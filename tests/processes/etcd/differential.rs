//! The same random calls go to a real etcd and to a cluster of ours, and all responses must agree.
//!
//! `ETCD_SEED` and `ETCD_CALLS` choose another run, or a longer one.

use std::collections::BTreeSet;
use std::fmt::Debug;

use rand::Rng;
use rand::seq::IndexedRandom;
use shardwright::testbed::start_etcd;
use tonic::transport::Channel;
use tonic::{Code, Response, Status};

use super::calls::{Call, CallGenerator};
use super::proto::channel;
use super::proto::pb::kv_client::KvClient;
use super::proto::pb::lease_client::LeaseClient;
use super::proto::pb::*;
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

async fn send(channel: &Channel, call: Call) -> Comparable {
    let mut kv = KvClient::new(channel.clone());
    let mut lease = LeaseClient::new(channel.clone());
    match call {
        Call::Range(request) => comparable(kv.range(request).await, |r| r.header.take()),
        Call::Put(request) => comparable(kv.put(request).await, |r| r.header.take()),
        Call::Delete(request) => comparable(kv.delete_range(request).await, |r| r.header.take()),
        Call::Txn(request) => comparable(kv.txn(request).await, |r| r.header.take()),
        Call::Compact(request) => comparable(kv.compact(request).await, |r| r.header.take()),
        Call::Grant(request) => comparable(lease.lease_grant(request).await, |r| r.header.take()),
        Call::Revoke(request) => comparable(lease.lease_revoke(request).await, |r| r.header.take()),
        Call::KeepAlive(request) => {
            let responses = lease
                .lease_keep_alive(tokio_stream::once(request))
                .await
                .unwrap();
            let first = responses.into_inner().message().await;
            comparable(
                first.map(|response| Response::new(response.unwrap())),
                |r| r.header.take(),
            )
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
}

impl Watches {
    async fn create(&mut self, mut request: WatchCreateRequest, calls: &mut CallGenerator) {
        self.compare_events().await;
        // etcd 3.4 loses the deletions of the very revision that it has compacted to.
        let mut everything = self
            .ours
            .received
            .get(&0)
            .into_iter()
            .flat_map(|received| &received.events);
        if request.start_revision == self.compacted
            && everything
                .any(|e| e.r#type == 1 && e.kv.as_ref().unwrap().mod_revision == self.compacted)
        {
            request.start_revision += 1;
        }
        request.watch_id = match calls.rng.random_range(0..8) {
            0 => self.open.choose(&mut calls.rng).copied().unwrap_or(0),
            1 => calls.rng.random_range(1 << 20..1 << 40),
            _ => 0,
        };
        let theirs = self.theirs.create(request.clone()).await;
        let ours = self.ours.create(request.clone()).await;
        if !ours.canceled && !(1..self.compacted).contains(&request.start_revision) {
            self.open.push(ours.watch_id);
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

    /// etcd catches up on history in rounds, and a compaction ends any watch whose round is still
    /// to come. So this waits for a round, by means of a watch that needs one.
    async fn prepare_for_compaction(&mut self, etcd: &Channel, revision: i64) {
        self.compare_events().await;
        if revision > 1 {
            let from_the_first = WatchCreateRequest {
                start_revision: 1,
                ..every_key()
            };
            let mut stream = WatchStream::open(etcd.clone(), from_the_first).await;
            stream.next().await.unwrap();
        }
    }

    /// Compares all that has been received, once both sides have caught up.
    async fn compare_events(&mut self) {
        let ours = self.ours.progress().await;
        // etcd 3.4 answers a progress request without waiting for its watches.
        let extent = |watch: &Received| watch.events.len() + usize::from(watch.compacted.is_some());
        for (id, received) in &self.ours.received {
            while self.theirs.received.get(id).map_or(0, extent) < extent(received) {
                self.theirs.next().await.unwrap();
            }
        }
        let theirs = self.theirs.progress().await;
        assert_eq!(Self::comparable(ours), Self::comparable(theirs));
        for (id, theirs) in &self.theirs.received {
            assert_eq!(self.ours.received.get(id), Some(theirs), "watch {id}");
        }
    }
}

async fn connect_to_etcd(address: &str) -> Channel {
    let etcd = channel(address);
    let probe = Call::Range(RangeRequest {
        key: "k".into(),
        ..Default::default()
    });
    let responds = async {
        while send(&etcd, probe.clone()).await.is_err() {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(TIMEOUT, responds)
        .await
        .expect("etcd did not start");
    etcd
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn responses_errors_and_events_agree_with_etcd() {
    let seed = setting("ETCD_SEED", 1);
    let cluster = Cluster::start(3);
    let reference = Cluster::new(1);
    let _peer_ports = start_etcd(&reference, &[]).unwrap();
    let etcd = connect_to_etcd(&reference.address("m1")).await;
    let members = MEMBERS.map(|id| channel(&cluster.address(id)));
    let follower = channel(&cluster.address(&cluster.followers()[0]));
    let mut watches = Watches {
        theirs: WatchStream::open(etcd.clone(), every_key()).await,
        ours: WatchStream::open(follower, every_key()).await,
        open: Vec::new(),
        compacted: 0,
    };

    let (mut calls, mut errors) = (CallGenerator::new(seed), BTreeSet::new());
    for step in 0..setting("ETCD_CALLS", 1500) {
        let call = calls.call();
        match call {
            Call::Watch(request) => watches.create(request, &mut calls).await,
            Call::CancelWatch => watches.cancel().await,
            _ => {
                if let Call::Compact(_) = call {
                    watches.prepare_for_compaction(&etcd, calls.revision).await;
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
