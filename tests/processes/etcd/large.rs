//! Deletions that are torn down in steps, as clients see them.

use std::time::Duration;

use shardwright::client::kv::{Get, Put, Txn, Watch};

use super::proto::channel;
use super::proto::pb::kv_client::KvClient;
use super::proto::pb::*;
use super::streams::{WatchStream, every_key};
use crate::harness::*;

/// More than one batch of events, and many steps.
const KEYS: usize = 6000;

#[tokio::test(flavor = "multi_thread")]
async fn a_large_deletion_is_one_revision_to_every_kind_of_watch_and_survives_a_restart() {
    let cluster = Cluster::start(1);
    let member = channel(&cluster.address("m1"));
    let store = cluster.client().store();
    let lease = store.grant(Duration::from_secs(600)).await.unwrap().id();
    for by_lease in [false, true] {
        let keys = Vec::from_iter((0..KEYS).map(|n| format!("k/{n:05}")));
        for chunk in keys.chunks(128) {
            let puts = chunk.iter().map(|key| Put::new(key, [0; 400]).lease(lease));
            store.txn(puts.fold(Txn::new(), Txn::then)).await.unwrap();
        }
        assert_eq!(store.lease_status(lease).await.unwrap().unwrap().keys, keys);
        let mut own = store.watch(Watch::prefix("k/")).await.unwrap();
        let mut one = store.watch(Watch::new("k/05999")).await.unwrap();
        let request = WatchCreateRequest {
            prev_kv: true,
            ..every_key()
        };
        let mut unfragmented = WatchStream::open(member.clone(), request).await;

        if by_lease {
            store.revoke(lease).await.unwrap();
        } else {
            let all = DeleteRangeRequest {
                key: "k/".into(),
                range_end: "k0".into(),
                prev_kv: false,
            };
            let deleted = KvClient::new(member.clone())
                .delete_range(all)
                .await
                .unwrap();
            assert_eq!(deleted.get_ref().deleted, KEYS as i64);
        }
        let revision = store.put("k/05999", "again").await.unwrap() - 1;
        let count = async |at| {
            let count = Get::prefix("k/").at(at).count_only();
            store.range(count).await.unwrap().count
        };
        assert_eq!(count(0).await, 1);

        let events = own.next().await.unwrap();
        let deleted = events.iter().filter(|event| event.revision() == revision);
        assert!(deleted.map(|event| &event.entry.key).eq(&keys));
        assert!(one.next().await.unwrap()[0].is_delete());
        let events = unfragmented.next().await.unwrap().events;
        assert!(
            events[..KEYS]
                .iter()
                .map(|event| &event.prev_kv.as_ref().unwrap().key)
                .eq(&keys)
        );

        if by_lease {
            cluster.restart("m1");
        }
        let counts = [
            count(revision - 1).await,
            count(revision).await,
            count(0).await,
        ];
        assert_eq!(counts, [KEYS as u64, 0, 1]);
    }
}
