//! The same random calls go to a real etcd and to a cluster of ours, and all answers must agree.
//!
//! `ETCD_SEED` and `ETCD_CALLS` choose another run, or a longer one.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::process::Command;

use rand::Rng;
use rand::seq::IndexedRandom;
use tonic::transport::Channel;
use tonic::{Code, Response, Status};

use super::calls::{Call, Dice};
use super::channel;
use super::pb::kv_client::KvClient;
use super::pb::lease_client::LeaseClient;
use super::pb::*;
use super::streams::{Heard, WatchStream, every_key};
use crate::harness::{Cluster, PATIENCE, Port};

/// A response as text, with its revision apart; or an error.
type Answer = Result<(i64, String), (Code, String)>;

/// Makes a response comparable: of its header, only the revision is kept.
fn answer<T: Debug>(
    outcome: Result<Response<T>, Status>,
    tidy: impl FnOnce(&mut T) -> Option<ResponseHeader>,
) -> Answer {
    let mut response = outcome
        .map_err(|status| (status.code(), status.message().to_owned()))?
        .into_inner();
    let header = tidy(&mut response).expect("every response has a header");
    assert!(header.cluster_id != 0 && header.member_id != 0 && header.raft_term != 0);
    Ok((header.revision, format!("{response:?}")))
}

async fn send(channel: &Channel, call: Call) -> Answer {
    let (mut kv, mut lease) = (
        KvClient::new(channel.clone()),
        LeaseClient::new(channel.clone()),
    );
    match call {
        Call::Range(request) => answer(kv.range(request).await, |r| r.header.take()),
        Call::Put(request) => answer(kv.put(request).await, |r| r.header.take()),
        Call::Delete(request) => answer(kv.delete_range(request).await, |r| r.header.take()),
        Call::Txn(request) => answer(kv.txn(request).await, |r| r.header.take()),
        Call::Compact(request) => answer(kv.compact(request).await, |r| r.header.take()),
        Call::Grant(request) => answer(lease.lease_grant(request).await, |r| r.header.take()),
        Call::Revoke(request) => answer(lease.lease_revoke(request).await, |r| r.header.take()),
        Call::KeepAlive(request) => {
            let responses = lease
                .lease_keep_alive(tokio_stream::once(request))
                .await
                .unwrap();
            let first = responses.into_inner().message().await;
            answer(
                first.map(|response| Response::new(response.unwrap())),
                |r| r.header.take(),
            )
        }
        Call::TimeToLive(request) => answer(lease.lease_time_to_live(request).await, |r| {
            assert!(r.ttl <= r.granted_ttl);
            r.ttl = r.ttl.signum();
            r.keys.sort();
            r.header.take()
        }),
        Call::Leases => answer(lease.lease_leases(LeaseLeasesRequest {}).await, |r| {
            r.leases.sort_by_key(|lease| lease.id);
            r.header.take()
        }),
        Call::Watch(_) | Call::CancelWatch => unreachable!("these go on the stream"),
    }
}

/// The same watches, on etcd and on a member of ours. Watch 0 hears everything.
struct Watches {
    theirs: WatchStream,
    ours: WatchStream,
    open: Vec<i64>,
    compacted: i64,
}

impl Watches {
    async fn create(&mut self, mut request: WatchCreateRequest, dice: &mut Dice) {
        self.settle().await;
        // etcd 3.4 loses the deletions of the very revision that it has compacted to.
        let mut everything = self
            .ours
            .heard
            .get(&0)
            .into_iter()
            .flat_map(|heard| &heard.events);
        if request.start_revision == self.compacted
            && everything
                .any(|e| e.r#type == 1 && e.kv.as_ref().unwrap().mod_revision == self.compacted)
        {
            request.start_revision += 1;
        }
        request.watch_id = match dice.rng.random_range(0..8) {
            0 => self.open.choose(&mut dice.rng).copied().unwrap_or(0),
            1 => dice.rng.random_range(1 << 20..1 << 40),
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
        self.settle().await;
        if !self.open.is_empty() {
            let id = self.open.remove(0);
            let (theirs, ours) = (self.theirs.cancel(id).await, self.ours.cancel(id).await);
            assert_eq!(Self::comparable(ours), Self::comparable(theirs));
        }
    }

    fn comparable(response: WatchResponse) -> Answer {
        answer(Ok(Response::new(response)), |r| r.header.take())
    }

    /// etcd catches up on history in rounds, and a compaction ends any watch whose round is still
    /// to come. So this waits for a round, by means of a watch that needs one.
    async fn prepare_for_compaction(&mut self, etcd: &Channel, revision: i64) {
        self.settle().await;
        if revision > 1 {
            let from_the_first = WatchCreateRequest {
                start_revision: 1,
                ..every_key()
            };
            WatchStream::open(etcd.clone(), from_the_first)
                .await
                .next()
                .await
                .unwrap();
        }
    }

    /// Compares all that has been heard, once both sides have caught up.
    async fn settle(&mut self) {
        let ours = self.ours.progress().await;
        // etcd 3.4 answers a progress request without waiting for its watches.
        let extent = |heard: &Heard| heard.events.len() + usize::from(heard.compacted.is_some());
        for (id, heard) in &self.ours.heard {
            while self.theirs.heard.get(id).map_or(0, extent) < extent(heard) {
                self.theirs.next().await.unwrap();
            }
        }
        let theirs = self.theirs.progress().await;
        assert_eq!(Self::comparable(ours), Self::comparable(theirs));
        for (id, theirs) in &self.theirs.heard {
            assert_eq!(self.ours.heard.get(id), Some(theirs), "watch {id}");
        }
    }
}

async fn start_etcd(cluster: &Cluster, clients: &Port, peers: &Port) -> Channel {
    let (client_url, peer_url) = (
        format!("http://{}", clients.address()),
        format!("http://{}", peers.address()),
    );
    let mut command = Command::new("etcd");
    command.arg("--data-dir").arg(cluster.path("etcd"));
    command.args([
        "--listen-client-urls",
        &client_url,
        "--advertise-client-urls",
        &client_url,
    ]);
    command.args([
        "--listen-peer-urls",
        &peer_url,
        "--initial-advertise-peer-urls",
        &peer_url,
    ]);
    command.arg(format!("--initial-cluster=default={peer_url}"));
    cluster.spawn("etcd", command);

    let etcd = channel(&clients.address().to_string());
    let probe = Call::Range(RangeRequest {
        key: "k".into(),
        ..Default::default()
    });
    let answers = async {
        while send(&etcd, probe.clone()).await.is_err() {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(PATIENCE, answers)
        .await
        .expect("etcd did not start");
    etcd
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn answers_errors_and_events_agree_with_etcd() {
    let seed = setting("ETCD_SEED", 1);
    let cluster = Cluster::start(3);
    let ports = (Port::reserve().unwrap(), Port::reserve().unwrap());
    let etcd = start_etcd(&cluster, &ports.0, &ports.1).await;
    let members: Vec<_> = cluster
        .endpoints()
        .iter()
        .map(|address| channel(address))
        .collect();
    let mut watches = Watches {
        theirs: WatchStream::open(etcd.clone(), every_key()).await,
        ours: WatchStream::open(
            channel(&cluster.address(&cluster.followers()[0])),
            every_key(),
        )
        .await,
        open: Vec::new(),
        compacted: 0,
    };

    let (mut dice, mut errors) = (Dice::new(seed), BTreeSet::new());
    for step in 0..setting("ETCD_CALLS", 1500) {
        let call = dice.call();
        match call {
            Call::Watch(request) => watches.create(request, &mut dice).await,
            Call::CancelWatch => watches.cancel().await,
            _ => {
                if let Call::Compact(_) = call {
                    watches.prepare_for_compaction(&etcd, dice.revision).await;
                }
                let member = members.choose(&mut dice.rng).unwrap();
                let (theirs, ours) =
                    tokio::join!(send(&etcd, call.clone()), send(member, call.clone()));
                assert_eq!(ours, theirs, "seed {seed}, step {step}: {call:?}");
                match (ours, call) {
                    (Ok(_), Call::Compact(request)) => watches.compacted = request.revision,
                    (Ok((revision, _)), _) => dice.revision = revision,
                    (Err((_, text)), _) => drop(errors.insert(text)),
                }
            }
        }
    }
    watches.settle().await;

    let heard = watches.ours.heard.values();
    let events: usize = heard.clone().map(|heard| heard.events.len()).sum();
    let compacted = heard.filter(|heard| heard.compacted.is_some()).count();
    println!(
        "agreed on {events} events, {compacted} compacted watches and these errors: {errors:#?}"
    );
    assert!(
        events > 500 && compacted > 0 && errors.len() >= 10,
        "the calls were too tame"
    );
}
