//! Deleting very many keys with one request.

use std::time::Instant;

use futures::{StreamExt, stream};
use shardwright::client::kv::{Delete, Get, KeyRange, LeaseId, Put, Txn};

use crate::cluster::{Cluster, PATIENCE};

const PREFIX: &str = "many/";
const KEYS_A_TRANSACTION: u32 = 125;

pub async fn delete(cluster: &Cluster, keys: u32) {
    fill(cluster, keys, None).await;
    let store = cluster.client.store();
    let delete = async {
        let delete = Txn::new().then(Delete::new(KeyRange::prefix(PREFIX)));
        store.txn(delete).await.unwrap();
    };
    measure(cluster, &format!("A range delete of {keys} keys"), delete).await;
}

pub async fn revoke(cluster: &Cluster, keys: u32) {
    let store = cluster.client.store();
    let lease = store.grant(PATIENCE).await.unwrap().id();
    fill(cluster, keys, Some(lease)).await;
    let revoke = async {
        store.revoke(lease).await.unwrap();
    };
    measure(cluster, &format!("Revoking a lease on {keys} keys"), revoke).await;
}

async fn fill(cluster: &Cluster, keys: u32, lease: Option<LeaseId>) {
    let store = cluster.client.store();
    let put = |n| {
        let put = Put::new(format!("{PREFIX}{n:08}"), "a value of 20 bytes.");
        lease.into_iter().fold(put, Put::lease)
    };
    let batch = async |first: u32| {
        let numbers = first..keys.min(first + KEYS_A_TRANSACTION);
        let txn = numbers.map(put).fold(Txn::new(), Txn::then);
        store.txn(txn).await.unwrap();
    };
    stream::iter((0..keys).step_by(KEYS_A_TRANSACTION as usize))
        .for_each_concurrent(4, batch)
        .await;
}

async fn measure(cluster: &Cluster, name: &str, request: impl Future<Output = ()>) {
    let work = async {
        let started = Instant::now();
        request.await;
        let took = started.elapsed();
        let store = cluster.client.store();
        let left = store.range(Get::prefix(PREFIX).count_only()).await.unwrap();
        assert_eq!(left.count, 0);
        format!("answered in {took:.1?}")
    };
    cluster.measure(name, work).await;
}
