//! Deleting very many keys with one request.

use std::time::Instant;

use futures::{StreamExt, stream};
use shardwright::client::kv::{Delete, Get, KeyRange, LeaseId, Put, Txn};

use crate::bystanders::{Bystanders, TIMEOUT};

const PREFIX: &str = "many/";
const KEYS_PER_TRANSACTION: u32 = 125;

pub async fn delete(bench: &Bystanders, keys: u32) {
    fill(bench, keys, None).await;
    let store = bench.client.store();
    let delete = async {
        let delete = Txn::new().then(Delete::new(KeyRange::prefix(PREFIX)));
        store.txn(delete).await.unwrap();
    };
    measure(bench, &format!("A range delete of {keys} keys"), delete).await;
}

pub async fn revoke(bench: &Bystanders, keys: u32) {
    let store = bench.client.store();
    let lease = store.grant(TIMEOUT).await.unwrap().id();
    fill(bench, keys, Some(lease)).await;
    let revoke = async {
        store.revoke(lease).await.unwrap();
    };
    measure(bench, &format!("Revoking a lease on {keys} keys"), revoke).await;
}

async fn fill(bench: &Bystanders, keys: u32, lease: Option<LeaseId>) {
    let store = bench.client.store();
    let put = |n| {
        let put = Put::new(format!("{PREFIX}{n:08}"), "a value of 20 bytes.");
        lease.into_iter().fold(put, Put::lease)
    };
    let batch = async |first: u32| {
        let numbers = first..keys.min(first + KEYS_PER_TRANSACTION);
        let txn = numbers.map(put).fold(Txn::new(), Txn::then);
        store.txn(txn).await.unwrap();
    };
    stream::iter((0..keys).step_by(KEYS_PER_TRANSACTION as usize))
        .for_each_concurrent(4, batch)
        .await;
}

async fn measure(bench: &Bystanders, name: &str, request: impl Future<Output = ()>) {
    let work = async {
        let started = Instant::now();
        request.await;
        let took = started.elapsed();
        let store = bench.client.store();
        let left = store.range(Get::prefix(PREFIX).count_only()).await.unwrap();
        assert_eq!(left.count, 0);
        format!("answered in {took:.1?}")
    };
    bench.measure(name, work).await;
}
