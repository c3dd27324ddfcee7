//! The Lock service: its queue, and callers that leave it.

use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::json::{Gateway, base64, wait_for_contenders};
use crate::harness::*;

/// Asks for the lock under the lease `id`, in the background.
async fn contend(gateway: &Gateway, id: i64) -> AbortOnDropHandle<(u16, Value)> {
    gateway
        .post("lease/grant", json!({"ID": id, "TTL": 600}))
        .await;
    let (gateway, lock) = (
        gateway.clone(),
        json!({"name": base64("name"), "lease": id}),
    );
    AbortOnDropHandle::new(tokio::spawn(async move {
        gateway.post("lock/lock", lock).await
    }))
}

#[tokio::test(flavor = "multi_thread")]
async fn waiters_get_the_lock_in_order_through_a_leader_kill_unless_they_have_left() {
    let cluster = Cluster::start(3);
    let gateway = &Gateway::at(cluster.address(&cluster.followers()[0]));
    let (_, held) = contend(gateway, 1).await.await.unwrap();
    let mut waiters = Vec::new();
    for id in 2..=5 {
        waiters.push(contend(gateway, id).await);
        wait_for_contenders(gateway, "name", id as usize).await;
    }
    let Ok([gone, expired, next, last]) = <[_; 4]>::try_from(waiters) else {
        unreachable!()
    };
    drop(gone);
    wait_for_contenders(gateway, "name", 4).await;
    gateway.call("lease/revoke", json!({"ID": 3})).await;
    assert_eq!(
        expired.await.unwrap().1["message"],
        "mutex: session is expired"
    );

    cluster.kill(&cluster.leader());
    cluster.leader();
    assert!(!next.is_finished());
    gateway
        .call("lock/unlock", json!({"key": held["key"]}))
        .await;
    assert_eq!(next.await.unwrap().1["key"], base64("name/4"));
    assert!(!last.is_finished());
    gateway.call("lease/revoke", json!({"ID": 4})).await;
    assert_eq!(last.await.unwrap().1["key"], base64("name/5"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_that_is_given_up_does_not_release_the_lock_that_its_repetition_won() {
    let cluster = Cluster::start(1);
    let (gateway, store) = (
        &Gateway::at(cluster.address("m1")),
        cluster.client().store(),
    );
    let (_, held) = contend(gateway, 1).await.await.unwrap();
    let first = contend(gateway, 2).await;
    wait_for_contenders(gateway, "name", 2).await;
    let repeated = contend(gateway, 2).await;
    let version = async || store.get("name/2").await.unwrap().unwrap().version;
    tokio::time::timeout(TIMEOUT, async { while version().await < 2 {} })
        .await
        .unwrap();

    let applied = async || {
        let status = gateway.call("maintenance/status", json!({})).await;
        status["raftAppliedIndex"].clone()
    };
    let before = applied().await;
    drop(first);
    let left = async { while applied().await == before {} };
    tokio::time::timeout(TIMEOUT, left).await.unwrap();
    gateway
        .call("lock/unlock", json!({"key": held["key"]}))
        .await;
    assert_eq!(repeated.await.unwrap().1["key"], base64("name/2"));
    assert_eq!(version().await, 2);
}
