//! Leases on keys while leaders change.

use std::time::{Duration, Instant};

use shardwright::client::kv::Put;

use crate::harness::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_lease_ends_although_no_leader_lasts_as_long_and_a_renewed_one_does_not() {
    const TTL: Duration = Duration::from_secs(4);
    let cluster = Cluster::start(3);
    let store = cluster.client().store();
    let kept = store.grant(TTL * 5).await.unwrap().id();
    let granted = Instant::now();
    let lease = store.grant(TTL).await.unwrap().id();
    store
        .put_with(Put::new("k", "v").lease(lease))
        .await
        .unwrap();
    while store.get("k").await.unwrap().is_some() {
        assert!(granted.elapsed() < TIMEOUT, "the lease never ends");
        cluster.attempt(format!("member transfer-leader {}", cluster.followers()[0]));
        tokio::time::sleep(TTL / 4).await;
        store.renew(kept).await.unwrap();
    }
    assert!(granted.elapsed() >= TTL);
    let status = store.lease_status(kept).await.unwrap().unwrap();
    assert!(status.remaining > TTL * 4, "{status:?}");
}
